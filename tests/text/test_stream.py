import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fireside.text.stream import TextStream

ALPHABET = "ab \né日🦙"  # small, so that stop strings occur and overlap


def stream_all(tokenizer, ids, stop=(), prompt="Say:", **options):
    stream = TextStream(tokenizer, tokenizer.encode(prompt), stop, **options)
    return [*map(stream.push, ids), stream.flush()], stream.stopped


def before_first_stop(text, stop):
    for end in range(len(text) + 1):
        if completed := [string for string in stop if text[:end].endswith(string)]:
            return text[: end - max(map(len, completed))], True
    return text, False


@given(
    text=st.text(ALPHABET, max_size=30),
    stop=st.lists(st.text(ALPHABET, min_size=1, max_size=4), max_size=3),
    random=st.randoms(use_true_random=True),
)
@settings(deadline=None, max_examples=300)
def test_the_reply_ends_before_the_first_stop_string_however_it_is_cut(tokenizer, generate, text, stop, random):
    pieces, stopped = stream_all(tokenizer, generate(tokenizer, text, random), stop)
    assert ("".join(pieces), stopped) == before_first_stop(text, stop)


@given(ids=st.lists(st.integers(0, 520), max_size=40))
@settings(deadline=None, max_examples=300)
def test_any_ids_stream_to_their_decoded_text(tokenizer, ids):
    assert "".join(stream_all(tokenizer, ids, prompt="")[0]) == tokenizer.decode(ids)


def test_a_character_over_several_tokens_arrives_whole(tokenizers):
    llama = tokenizers["sentencepiece"]
    assert stream_all(llama, llama.encode("🦙")[2:])[0] == ["", "", "", "🦙", ""]


def test_text_is_held_only_while_it_may_be_a_stop_string(tokenizers):
    tokenizer = tokenizers["byte-level"]
    ids = tokenizer.encode("One\nUse it\nUser")
    assert stream_all(tokenizer, ids, ["\nUser:"]) == (["One", "", "", "\nUse it", "", "", "\nUser"], False)


def test_a_stop_string_inside_a_token_is_found(tokenizers):
    tokenizer = tokenizers["byte-level"]
    assert stream_all(tokenizer, tokenizer.encode("Hello there"), ["ell"]) == (["H", "", ""], True)


def test_a_stop_string_that_spells_a_control_token_stops_there(tokenizers):
    tokenizer = tokenizers["byte-level"]
    pieces, stopped = stream_all(tokenizer, tokenizer.encode("Hi <<|im_start|>user"), ["<|im_start|>"])
    assert ("".join(pieces), stopped) == ("Hi <", True)


@pytest.mark.parametrize(("prompt", "text"), [("", "there"), ("Hello</s>", "there"), ("Hello", " there")])
def test_a_sentencepiece_space_is_kept_only_after_text(tokenizers, prompt, text):
    llama = tokenizers["sentencepiece"]
    assert "".join(stream_all(llama, llama.encode("there", add_bos=False), prompt=prompt)[0]) == text


def test_a_healed_prefix_is_not_repeated(tokenizer):
    ids = tokenizer.encode(" there now", add_bos=False)
    assert "".join(stream_all(tokenizer, ids, prompt="", skip_bytes=len(" th"))[0]) == "ere now"
