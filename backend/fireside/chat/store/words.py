"""Makes words of scripts that are written without spaces, so that the search index can find any part of them."""

import re

# Thai and Lao, Myanmar, Khmer, kana, Han and Hangul.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
)

_RUN = re.compile(f"[{UNSPACED}]+")
_LETTER = re.compile(rf"[^\W_{UNSPACED}]")


def spaced(text: str) -> str:
    """`text` with each such character as a word of its own. A run of them is then found as a phrase."""
    return text if text.isascii() else _RUN.sub(lambda run: " ".join(["", *run[0], ""]), text)


def whole_word(word: str) -> str:
    """A pattern for `word` where it is not part of a longer one. In those scripts there is no telling, so it is any."""
    before = f"(?<!{_LETTER.pattern})" if _LETTER.match(word) else ""
    after = f"(?!{_LETTER.pattern})" if _LETTER.match(word[-1]) else ""
    return before + re.escape(word) + after
