"""The Markdown that importers put a message together with."""

import re
from urllib.parse import quote

_URL_PUNCTUATION = "%/:?#@!$&'*+,;="


def link(url: str, title: str | None = None) -> str:
    """A citation, in Markdown."""
    label = " ".join(re.sub(r"[\[\]\\]", " ", title or "").split()) or url.split("//")[-1].partition("/")[0]
    return f"([{label}]({quote(url, safe=_URL_PUNCTUATION)}))"
