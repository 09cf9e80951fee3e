import pytest

from fireside.chat.generation.tokens import aligned, branch, shown
from fireside.chat.records import Token, generated_ids
from fireside.errors import OptionError


def spelled(*spellings):
    return [Token(id, spelling, -1.0) for id, spelling in enumerate(spellings)]


@pytest.mark.parametrize(
    ("spellings", "content", "expected"),
    [
        ([b" Hi", b"!"], "Hi!", [(0, "Hi"), (1, "!")]),
        ([b"a", b"\xc3", b"\xa9"], "aé", [(0, "a"), (1, ""), (2, "é")]),
        ([b"a", b"\xc3"], "a\ufffd", [(0, "a"), (None, "\ufffd")]),
        ([b"a", b".\n", b"b"], "a.", [(0, "a"), (None, ".")]),
        ([], "typed", [(None, "typed")]),
    ],
    ids=["SentencePiece's space", "a split character", "half a character", "a stop string", "no tokens"],
)
def test_tokens_join_to_the_content(spellings, content, expected):
    assert [(token.id, text) for token, text in aligned(spelled(*spellings), content)] == expected


def test_only_the_last_run_of_the_models_own_ids_is_reused():
    typed = Token(None, b"x")
    assert generated_ids([Token(1, b"a"), typed, Token(2, b"b"), Token(3, b"c"), typed]) == [2, 3]


def test_only_whole_characters_can_be_chosen():
    tokens = [Token(1, b"a"), Token(2, b"b", -0.5, (Token(7, b"c", -1.0), Token(8, b"\xc3", -2.0))), Token(3, b"d")]
    assert [other.id for other in shown(tokens, "abd")[1].alternatives] == [7]
    kept, text = branch(tokens, "abd", 1, 7)
    assert ([token.id for token in kept], text) == ([1, 7], "ac")
    with pytest.raises(OptionError, match="not among the alternatives"):
        branch(tokens, "abd", 1, 8)
