"""A message's Markdown and HTML as plain XHTML. Only words and structure stay, so it fetches nothing."""

import html
import re

import lxml.html
from lxml import etree
from markdown_it import MarkdownIt
from markdown_it.token import Token

_MARKDOWN = (
    MarkdownIt("commonmark", {"breaks": True}).enable(["table", "strikethrough"]).disable(["html_block", "code"])
)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_UNSEEN = re.compile(r"<(style|script)\b.*?(</\1\s*>|\Z)|<!--.*?(-->|\Z)", re.DOTALL | re.IGNORECASE)
_LONE_WORD = re.compile(r"<([a-z][\w ]*)>", re.IGNORECASE)

_INLINE = {"b": "strong", "i": "em"} | {tag: tag for tag in ("strong", "em", "s", "code", "sub", "sup", "br")}
_BLOCKS = (
    {tag: tag for tag in ("p", "blockquote", "pre", "hr", "ul", "ol", "li", "table", "tr", "td", "th")}
    | dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6"), "h3")  # below the story's own
    | dict.fromkeys(("div", "details", "summary", "center", "section", "dl", "dt", "dd", "caption"), "div")
)
_DROPPED = {"svg", "math", "template", "title", "iframe", "object", "textarea", "select", "noscript"}
_PARENTS = {"li": {"ul", "ol"}, "tr": {"table"}, "td": {"tr"}, "th": {"tr"}}
_CHILDREN = {"ul": {"li"}, "ol": {"li"}, "table": {"thead", "tbody", "tfoot", "tr"}, "tr": {"td", "th"}} | {
    group: {"tr"} for group in ("thead", "tbody", "tfoot")
}
_ONLY_INLINE = {"p", "h3", "pre", *_INLINE.values()}


def escaped(text: str) -> str:
    return html.escape(_NOT_XML.sub("", text))


def as_xhtml(text: str) -> str:
    """Empty if it has no words."""
    blocks = _MARKDOWN.parse(_NOT_XML.sub("", _UNSEEN.sub("", text)))
    for block in blocks:
        _tidy_tags(block.children or [], text)
    rendered = _NOT_XML.sub("", _MARKDOWN.renderer.render(blocks, _MARKDOWN.options, {}))
    root = lxml.html.document_fromstring(f"<html><body>{rendered}</body></html>").body
    _clean(root)
    if not root.text_content().strip():
        return ""
    root.tag, root.tail = "div", None
    root.attrib.clear()
    return str(etree.tostring(root, encoding="unicode"))


def _tidy_tags(tokens: list[Token], text: str) -> None:
    """A line break between two tags is only layout, and a word such as `<sigh>` that is never closed is no tag."""
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token.type in ("softbreak", "hardbreak") and before.type == after.type == "html_inline":
            token.type, token.content = "text", " "
    for token in tokens:
        if token.type == "html_inline" and (word := _LONE_WORD.fullmatch(token.content)):
            tag = word[1].partition(" ")[0]
            if tag.lower() not in ("br", "hr") and f"</{tag}" not in text:
                token.type = "text"


def _clean(root: lxml.html.HtmlElement) -> None:
    for element in list(root.iterdescendants()):
        tag = element.tag if _is_regular(element) else "div"
        if tag == "span" and not element.tail and getattr(element.getnext(), "tag", None) == "span":
            element.tail = " "  # a style sheet set them apart
        if not isinstance(tag, str) or tag in _DROPPED:
            element.drop_tree()
        elif (kept := _INLINE.get(tag) or _BLOCKS.get(tag)) and _may_stand_in(kept, element.getparent().tag):
            element.tag = kept
            element.attrib.clear()
        else:
            element.tail = f" {element.tail or ''}" if kept else element.tail
            element.drop_tag()
    for element in reversed(list(root.iterdescendants())):
        if element.tag not in ("br", "hr", "td", "th") and not len(element) and not (element.text or "").strip():
            element.drop_tag()


def _is_regular(element: lxml.html.HtmlElement) -> bool:
    """False for a list or a table with something loose in it."""
    if element.tag not in _CHILDREN:
        return True
    is_bare = not "".join(element.xpath("text()")).strip()
    return is_bare and all(child.tag in _CHILDREN[element.tag] and _is_regular(child) for child in element)


def _may_stand_in(tag: str, parent: str) -> bool:
    if tag in _PARENTS:
        return parent in _PARENTS[tag]
    return tag in _INLINE.values() or parent not in _ONLY_INLINE
