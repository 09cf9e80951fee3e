"""The form in which text is searched: without accents, and with words made of scripts that have no spaces."""

import re
import unicodedata

from anyascii import anyascii

# Thai and Lao, Myanmar, Khmer, kana, Han and Hangul.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
)

UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
# Such as Indic vowel signs, which `\w` lacks. The variation selectors from U+FE00 on follow emoji.
_MARKS = "".join(each for each in map(chr, range(0x300, 0xFE00)) if unicodedata.category(each) in ("Mn", "Mc"))
# In scripts without spaces there is no telling where a word ends.
LETTER = re.compile(rf"(?:[^\W_{UNSPACED}]|[{UNSPACED_RUN.sub('', _MARKS)}])")
# Latin, its accents, Greek and Cyrillic. In other scripts, different words would come out the same.
_TO_ASCII = {
    code: re.sub(r"\W", "", anyascii(chr(code)))
    for code in (*range(0xC0, 0x530), *range(0x1E00, 0x2000))
    if unicodedata.category(chr(code)) in ("Lu", "Ll", "Lt", "Mn")
}


def folded(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_TO_ASCII)


def index_text(text: str) -> str:
    """Folded, with each unspaced character as a word of its own. A run of them is then found as a phrase."""
    return text if text.isascii() else UNSPACED_RUN.sub(lambda run: " ".join(["", *run[0], ""]), folded(text))


def query_words(term: str) -> list[str]:
    """As the index has them. They hold only letters, digits and marks, so none is FTS syntax."""
    return "".join(each if unicodedata.category(each)[0] in "LNM" else " " for each in index_text(term)).split()


def whole_word(word: str) -> str:
    """A pattern for `word` where it is not part of a longer one. In those scripts there is no telling, so it is any."""
    before = f"(?<!{LETTER.pattern})" if LETTER.match(word) else ""
    after = f"(?!{LETTER.pattern})" if LETTER.match(word[-1]) else ""
    return before + re.escape(word) + after
