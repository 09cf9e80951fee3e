"""Each format, as its own libraries write it, and the files that must be refused."""

import datetime
import io
from datetime import date

import docx
import pptx
import pytest
import xlsxwriter
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from fireside.chat.documents import reading
from fireside.chat.errors import FormatError, TooLargeError
from tests.support.documents import PASSWORD, SCAN, pdf, typeset, zipped

read = reading._read_document  # without a process for each


def saved(document):
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def epub(**more):
    package = """<package xmlns="http://www.idpf.org/2007/opf"><manifest><item id="a" href="text/one%20a.xhtml"/>
        <item id="b" href="../two.xhtml"/></manifest>
        <spine><itemref idref="b"/><itemref idref="a"/></spine></package>"""
    page = '<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml"><head><title/></head><body>%s</body></html>'
    files = {
        "META-INF/container.xml": '<container><rootfiles><rootfile full-path="b/p.opf"/></rootfiles></container>',
        "b/p.opf": package,
        "b/text/one a.xhtml": page % "<p>The end.</p>",
        "two.xhtml": page % "<h1>Café</h1><p>It began.</p>",
    }
    return zipped(files | {f"META-INF/{name}.xml": content for name, content in more.items()})


def encryption(path):
    return f'<encryption xmlns:e="http://www.w3.org/2001/04/xmlenc#"><e:CipherReference URI="{path}"/></encryption>'


def test_a_pdf_keeps_its_page_numbers_and_says_which_pages_are_pictures():
    data = pdf("Café for 3 €,\nwith a hyphen-\nated word", "", SCAN, "The end")
    assert reading.document_text("any name", data) == (
        "[Page 1]\nCafé for 3 €,\nwith a hyphenated word\n\n"
        "[Page 3]\n(This page is a picture, which was not read.)\n\n[Page 4]\nThe end"
    )


def test_what_is_filled_into_a_form_is_read():
    assert read("a.pdf", pdf("Name:", field="Ada")).split() == ["[Page", "1]", "Name:", "Ada"]


def test_a_scan_with_recognised_text_is_read():
    words = "These words were recognised, and lie over the picture."
    assert read("a.pdf", pdf(SCAN + typeset(words))) == f"[Page 1]\n{words}"


def test_word_keeps_headings_and_tables_and_accepts_tracked_changes():
    document = docx.Document()
    document.add_heading("Łódź")
    paragraph = document.add_paragraph("Pay_by ")
    namespace = docx.oxml.ns.nsdecls("w")
    paragraph._p.append(docx.oxml.parse_xml(f"<w:del {namespace}><w:r><w:delText>May</w:delText></w:r></w:del>"))
    paragraph._p.append(docx.oxml.parse_xml(f"<w:ins {namespace}><w:r><w:t>June</w:t></w:r></w:ins>"))
    for cell, text in zip(document.add_table(2, 2)._cells, ["Item", "Price", "Tea", "3"], strict=True):
        cell.text = text
    assert read("a.docx", saved(document)) == "# Łódź\n\nPay_by June\n\n| Item | Price |\n| --- | --- |\n| Tea | 3 |"


def test_slides_keep_groups_tables_charts_and_notes():
    deck = pptx.Presentation()
    first, _, third = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(3))
    first.shapes.title.text = "Plan\vB"
    first.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
    first.notes_slide.notes_text_frame.text = "Smile"
    table = third.shapes.add_table(1, 2, 0, 0, 9, 9).table
    table.cell(0, 0).text, table.cell(0, 1).text = "Tea", "3"
    figures = CategoryChartData()
    figures.categories = [date(2024, 5, 1), date(2024, 6, 1)]
    figures.add_series("Sales", (4, 5.5))
    (plot,) = third.shapes.add_chart(XL_CHART_TYPE.AREA, 0, 0, 9, 9, figures).chart.element.xpath(".//c:areaChart")
    plot.tag = plot.tag.replace("areaChart", "area3DChart")  # a kind that the library can neither write nor read
    assert read("a.pptx", saved(deck)) == (
        "[Slide 1]\nPlan\nB\nGrouped\nNotes: Smile\n\n"
        "[Slide 3]\nTea | 3\nChart | 2024-05-01 | 2024-06-01\nSales | 4 | 5.5"
    )


def test_a_workbook_gives_each_sheets_values():
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        sheet = book.add_worksheet("Bills")
        sheet.write_row("B2", ["Tea, green", "007", 1234567890123, 0.1 + 0.2])
        sheet.write_formula("B4", "=1+2", None, 3)
        sheet.write_datetime("C4", datetime.date(2024, 2, 1), book.add_format({"num_format": "dd/mm/yyyy"}))
        book.add_worksheet("Empty")
        (chart := book.add_chart({"type": "pie"})).add_series({"values": "=Empty!$A$1:$A$2"})
        book.add_chartsheet().set_chart(chart)
    assert read("a.xlsx", buffer.getvalue()) == '[Sheet Bills]\n"Tea, green",007,1234567890123,0.3\n3,2024-02-01,,'


def test_an_opendocument_spreadsheet_is_read():
    content = """<office:document-content><office:body><office:spreadsheet><table:table table:name="A"><table:table-row
        ><table:table-cell office:value-type="float" office:value="3"></table:table-cell></table:table-row></table:table
        ></office:spreadsheet></office:body></office:document-content>"""
    files = {"mimetype": reading._OPEN_DOCUMENT_SHEETS, "META-INF/manifest.xml": "<a/>", "content.xml": content}
    assert read("a.ods", zipped(files)) == "[Sheet A]\n3"


@pytest.mark.parametrize(
    ("name", "data", "text"),
    [
        ("a.doc", rb"{\rtf1\ansi\ansicpg1250 \'a3\'f3d\'9f\par {\b Hi} \u-10179?\u-8704?}", "Łódź\nHi 😀"),
        ("a.HTM", "<title>T</title><script>x</script><p>é<p hidden>no<ul><li>a<li>b".encode(), "é\n\n- a\n- b"),
        ("a.html", '<meta charset="windows-1250"><p>Łódź'.encode("cp1250"), "Łódź"),
        ("a.html", '<meta charset="windows-1250"><p>Łódź'.encode("utf-16"), "Łódź"),
        ("a.html", b'<p>10<sup>3</sup> <img src="data:," alt="A cat"> <a href="/b">c</a>', "10^3^ (Picture: A cat) c"),
        ("a.html", b"<!doctype html><title>Tab</title><header>Top</header><p>Text", "Top\n\nText"),
        ("app.html", b'<script src="a.js"></script>', '<script src="a.js"></script>'),
        ("a.epub", epub(encryption=encryption("b/a.ttf")), "[Section 1]\n# Café\n\nIt began.\n\n[Section 2]\nThe end."),
    ],
    ids=range(8),
)
def test_markup_becomes_text(name, data, text):
    assert read(name, data) == text


def test_source_under_another_name_stays_source():
    assert reading.document_text("Pasted text", b"<html><p>Hi</p>") == "<html><p>Hi</p>"


REFUSED = {
    "a is locked with a password": pdf("Hi", trailer=PASSWORD),
    "a is locked with a password.": reading._OLE + "EncryptedPackage".encode("utf-16-le"),
    "a is locked with DRM": epub(encryption=encryption("two.xhtml")),
    "a is a scan": pdf(SCAN, "", SCAN + typeset("Scanned with an app")),
    "a has no text": pdf(""),
    "a is damaged": pdf("Hi")[:200],
    "a is damaged or": epub()[:-30],
    "a is damaged or incomplete": zipped({"word/document.xml": "<w:document"}),
    "a is in one of Office's old formats": reading._OLE + bytes(600),
    "a is not a kind of file": zipped({"b.txt": "Hi"}),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_names_its_cause(reason):
    with pytest.raises(FormatError, match=reason):
        read("a", REFUSED[reason])


@pytest.mark.parametrize("corner", ["XFD5000", "XFD10000"])  # within the library's own limit, and past it
def test_a_small_file_that_needs_too_much_memory_is_stopped(corner):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "The reader makes room for every cell from here")
        sheet.write(corner, "to here")
    with pytest.raises(TooLargeError, match="too much memory or time"):
        reading.document_text("a.xlsx", buffer.getvalue())


@pytest.mark.parametrize("data", [b"", b"<html>Please sign in</html>"])
def test_a_failed_download_is_not_taken_for_text(data):
    with pytest.raises(FormatError, match="is damaged"):
        reading.document_text("report.PDF", data)


def test_too_long_a_text_is_refused():
    with pytest.raises(TooLargeError, match="more than 10,000,000 characters"):
        reading.document_text("a.txt", b"a" * (reading.MAX_CHARACTERS + 1))


@pytest.mark.parametrize(("tag", "end"), [("font", "\n\n# End"), ("div", "End")])
def test_html_with_hundreds_of_unclosed_tags_is_read(tag, end):
    text = reading.document_text("old.html", (f"<{tag}>word " * 600 + "<h1>End</h1>").encode())
    assert (text.split().count("word"), text.endswith(end)) == (600, True)
