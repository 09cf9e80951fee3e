"""A scene as Markdown and as an EPUB."""

import io
import zipfile

import pytest
from lxml import etree

from fireside.chat.documents.readers import epub
from fireside.chat.transfer.story_html import as_xhtml
from tests.page.driver import seed
from tests.roleplay.test_assets import CHARX
from tests.server.test_catalogue import scene, stock

BOX = '<style>p { color: red }</style>\n<div onclick="x()">\n  <span>Gold</span><span>**$1**</span>\n</div>'


def exported(person, id, format):
    response = person.api.call("GET", "/export", params={"conversation": id, "format": format})
    assert response.ok, response.text
    return response.content


def test_a_story_is_what_its_reader_witnessed_as_the_page_shows_it(house):
    host, guest = house.newcomer(), house.newcomer()
    ann = host.api.post("/import", data=CHARX)["library"][0]["id"]
    (bo,) = stock(host, "Bo & <Co>", description="Unsaid", scripts=[{"find": "/gold=(\\d)/", "replacement": BOX}])
    chat = scene(host, ann, bo, note={"text": "Unsaid"})
    chat.change(title="The <Inn>")
    chat.share(guest, "read")
    chat.add("*I wait.*")
    chat.add("The key is here.", speaker=ann, whisper=[bo])
    chat.add("Night falls.", speaker="narrator")
    chat.add("<think>Unsaid</think>Look:\n\ngold=3", speaker=bo)
    opening = ["# The \\<Inn\\>", "*With Ann, Bo \\& \\<Co\\>*", "**Ann**", "Hi 🌙", f"**{host.name}**", "*I wait.*"]
    ending = ["---", "Night falls.", "**Bo \\& \\<Co\\>**", "Look:", "Gold **3**"]
    assert exported(guest, chat.id, "story").decode().strip().split("\n\n") == opening + ending
    assert "**Ann** *(whispering to " in exported(host, chat.id, "story").decode()

    for person, knows in ((host, True), (guest, False)):
        data = exported(person, chat.id, "epub")
        text = epub.read("story.epub", data)
        assert ("Gold 3" in text, "The key is here." in text, "Unsaid" in text) == (True, knows, False)
    book = zipfile.ZipFile(io.BytesIO(data))
    assert data[30:58] == b"mimetypeapplication/epub+zip"
    parsed = {name: etree.fromstring(book.read(name)) for name in book.namelist() if name.endswith(("ml", "opf"))}
    listed = set(parsed["book.opf"].xpath("//@href"))
    assert listed == set(book.namelist()) - {"mimetype", "META-INF/container.xml", "book.opf"}
    assert {address for page in parsed.values() for address in page.xpath("//@href | //@src")} == listed
    assert parsed["book.opf"].xpath("//*[@properties='cover-image']/@media-type") == ["image/jpeg"]


def test_chapters_end_at_a_break_or_once_they_are_long(house):
    turn = {"content": "word " * 2500}
    id = seed(house.ann, "One", {"content": "* * *", "role": "system", "speaker": "break"}, turn, turn, "Three")
    chapters = exported(house.ann, id, "story").decode().split("## Chapter ")[1:]
    assert [(each[0], each.count("word"), each.split()[-1]) for each in chapters] == [
        ("1", 0, "One"),
        ("2", 5000, "word"),
        ("3", 0, "Three"),
    ]
    notepad = seed(house.ann, kind="notepad")
    assert house.ann.api.call("GET", f"/export?conversation={notepad}&format=epub").status_code == 400


@pytest.mark.parametrize(
    ("text", "xhtml"),
    [
        ("a <sigh> b < c\x00\nd&#1;", "<p>a &lt;sigh&gt; b &lt; c<br/>\nd�</p>"),
        (
            "![x](http://example.org/a) [y](http://example.org) <script>z</script><svg><text>w</text></svg>",
            "<p> y </p>",
        ),
        ("<status><b><p>a</p></b></status>\n\n<li>b</li><td>c</td><ul>loose<li>d</li></ul>", None),
        ("| a |\n| --- |\n| b |", "<table><tr><th>a</th></tr><tr><td>b</td></tr></table>"),
        ("<div>" * 5000 + "deep", None),
        ("<b>a</b>\n<i>b</i> `<c>`", "<p><strong>a</strong> <em>b</em> <code>&lt;c&gt;</code></p>"),
        ("```\n<Health>\n<Mana>\n```", "<pre><code>&lt;Health&gt;\n&lt;Mana&gt;</code></pre>"),
    ],
    ids=["text", "addresses", "misplaced", "table", "deep", "inline", "fenced"],
)
def test_any_message_becomes_well_formed_xhtml_with_no_attributes(text, xhtml):
    written = as_xhtml(text) or "<div/>"
    assert etree.fromstring(written).xpath("//@* | //li | //p//p | //strong//p") == []
    assert not xhtml or written.replace("\n", "") == f"<div>{xhtml}</div>".replace("\n", "")
