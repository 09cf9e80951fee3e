"""Writes documents for tests and benchmarks."""

import io
import textwrap
import zipfile

SCAN = b"q 595 0 0 842 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI Q "
PASSWORD = b"/ID [<%s> <%s>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <%s> /U <%s> >>" % (
    *[b"ab" * 16] * 2,
    *[b"cd" * 32] * 2,
)


def typeset(text):
    """A page's content stream."""
    lines = (line for paragraph in text.split("\n") for line in textwrap.wrap(paragraph, 95))
    shown = (b"<%s> '" % line.encode("cp1252", "replace").hex().encode() for line in lines)
    return b"BT /F 10 Tf 12 TL 50 800 Td %s ET" % b" ".join(shown)


def pdf(*pages, trailer=b"", field=None):
    """Each page is its text, or its content stream as bytes. `field` is what a form on the first page says."""

    def stream(content, more=b""):
        return b"<< %s /Length %d >>\nstream\n%s\nendstream" % (more, len(content), content)

    fonts = (
        b"/Resources << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>"
        b" >> >>"
    )
    kids = b" ".join(b"%d 0 R" % (5 + 2 * index) for index in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R %s >>" % (b"/AcroForm << /Fields [3 0 R] >>" if field else b""),
        b"<< /Type /Pages /Kids [%s] /Count %d >>" % (kids, len(pages)),
        b"<< /Type /Annot /Subtype /Widget /FT /Tx /T (a) /F 4 /Rect [50 500 250 520] /AP << /N 4 0 R >> >>",
        stream(b"BT /F 10 Tf 2 5 Td (%s) Tj ET" % (field or "").encode(), b"/Subtype /Form /BBox [0 0 200 20]" + fonts),
    ]
    for page in pages:
        form = b"/Annots [3 0 R]" if field and len(objects) == 4 else b""
        described = b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] %s %s /Contents %d 0 R >>"
        objects += [
            described % (fonts, form, len(objects) + 2),
            stream(page if isinstance(page, bytes) else typeset(page)),
        ]
    data, table = bytearray(b"%PDF-1.4\n"), b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    ending = b"trailer\n<< /Size %d /Root 1 0 R %s >>\nstartxref\n%d\n%%%%EOF\n"
    return bytes(data) + table + ending % (len(objects) + 1, trailer, len(data))


def handbook(facts, pages=40):
    """A PDF of dull pages, with each of `facts` in the middle of the page that is its key."""
    dull = "Shelf {0} holds {1} crates of spare bolts. Aisle {0} was last painted in {2}. "
    return pdf(
        *(
            dull.format(page, page * 7, 1950 + page) + f"{facts.get(page, '')} " + dull.format(page + 500, 3, 1900)
            for page in range(1, pages + 1)
        )
    )


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, content in files.items():
            bundle.writestr(name, content)
    return buffer.getvalue()
