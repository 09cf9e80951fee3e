import base64
import json

import gguf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

from fireside.errors import ModelError
from fireside.text.chat_format import load_chat_format
from fireside.text.messages import Message
from fireside.text.pieces import byte_level_spelling
from fireside.text.sentencepiece_model import ModelProto
from fireside.text.tokenizer import load_tokenizer
from tests.model.gguf_writer import add_vocabulary, smollm_vocabulary

LETTERS = {"model": "gpt2", "tokens": ["1", "2", "12", "1212", "121", "Ġ"], "merges": ["1 2", "12 12"]}


def write_gguf(path, architecture="llama", **keys):
    writer = gguf.GGUFWriter(path, architecture)
    add_vocabulary(writer, **keys)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.fixture(scope="module")
def llama_keys(sentencepiece_file):
    pieces = ModelProto.FromString(sentencepiece_file.read_bytes()).pieces
    columns = zip(*((piece.piece, piece.score, piece.type) for piece in pieces), strict=True)
    return dict(zip(("tokens", "scores", "token_type"), map(list, columns), strict=True), model="llama")


def extended(keys, *tokens):
    return keys | {
        "tokens": keys["tokens"] + [text for text, _ in tokens],
        "token_type": keys["token_type"] + [kind for _, kind in tokens],
        "scores": keys["scores"] + [0.0] * len(tokens),
    }


def test_the_llama_vocabulary_gives_the_published_ids(shared):
    path = shared / "samples" / "vocab-llama-spm.gguf"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    tokenizer = load_tokenizer(path)
    assert len(texts) > 40
    assert [tokenizer.encode(text, add_bos=False) for text in texts] == expected
    assert [tokenizer.decode(ids) for ids in expected] == texts


def test_a_converted_checkpoint_gives_its_expected_ids(shared):
    folder = shared / "checkpoints" / "gguf-q4_0"
    expected = load_file(folder / "expected.safetensors")["input_ids"][0].tolist()
    text = "Homarus gammarus, known as the European lobster or common lobster, is a species of c"
    assert load_tokenizer(folder / "model-q4_0.gguf").encode(text) == expected


def test_a_byte_level_file_agrees_with_its_folder(small_model, tokenizers, tmp_path):
    path = write_gguf(tmp_path / "model.gguf", **smollm_vocabulary(small_model))
    ours, folder = load_tokenizer(path), tokenizers["byte-level"]
    assert list(map(ours.token_bytes, range(ours.size))) == list(map(folder.token_bytes, range(folder.size)))
    assert ours.end_ids == {0, 2}
    chat = [Message("user", "What is 12 + <|im_end|>?")]
    assert load_chat_format(path, ours).encode(chat) == load_chat_format(small_model, folder).encode(chat)

    @given(st.lists(st.text(max_size=8) | st.sampled_from(["<|im_end|>", "  ", "\n", "12", "'s"])).map("".join))
    @settings(deadline=None, max_examples=200)
    def same_ids(text):
        assert ours.encode(text) == folder.encode(text)

    same_ids()


@pytest.mark.parametrize(("pre", "ids"), [("gpt-2", [3]), ("llama-bpe", [4, 1]), ("qwen2", [0, 1, 0, 1]), (None, [3])])
def test_each_way_of_splitting_cuts_digits_in_its_own_way(tmp_path, pre, ids):
    assert load_tokenizer(write_gguf(tmp_path / "model.gguf", pre=pre, **LETTERS)).encode("1212") == ids


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("qwen2", ["it", "'s", " McCoy", " क", "ि", " ", "1", "2", "3", "4"]),
        ("qwen35", ["it", "'s", " McCoy", " कि", " ", "1", "2", "3", "4"]),
        ("lfm2", ["it", "'s", " McCoy", " क", "ि", " ", "123", "4"]),
        ("tekken", ["it", "'s", " Mc", "Coy", " कि", " ", "1", "2", "3", "4"]),
        ("gpt-4o", ["it's", " Mc", "Coy", " कि", " ", "123", "4"]),
    ],
)
def test_each_pre_tokenizer_finds_its_own_words(tmp_path, pre, words):
    """Every stretch of the text is a token here, so each word becomes one."""
    text = byte_level_spelling("".join(words).encode())
    tokens = sorted({text[start:end] for end in range(len(text) + 1) for start in range(end)}, key=len)
    merges = [f"{token[:cut]} {token[cut:]}" for token in tokens for cut in range(1, len(token))]
    tokenizer = load_tokenizer(write_gguf(tmp_path / "model.gguf", model="gpt2", pre=pre, tokens=tokens, merges=merges))
    assert [tokenizer.decode([id]) for id in tokenizer.encode("".join(words), add_bos=False)] == words


def test_gemma_4_merges_over_spaces_and_falls_back_to_bytes(tmp_path):
    tokens = ["<eos>", "<bos>", "<turn|>", "<|channel>", "<|tool_response>", "<0xC3>", "<0xA9>", "a", "▁", "a▁", "a▁a"]
    keys = {"tokens": tokens, "token_type": [3, 3, 3, 4, 4, 6, 6, 1, 1, 1, 1], "merges": ["a ▁", "a▁ a"]}
    ids = {"bos_token_id": 1, "eos_token_id": 0, "add_bos_token": False}
    tokenizer = load_tokenizer(write_gguf(tmp_path / "model.gguf", model="gemma4", **keys, **ids))
    assert tokenizer.encode("a a é<|channel>") == [1, 9, 9, 5, 6, 3]
    assert (tokenizer.decode([1, 9, 9, 5, 6, 3]), tokenizer.end_ids) == ("a a é", {0, 2, 4})


@pytest.mark.parametrize(("others", "end_ids"), [([], {6}), (["<|channel|>", "<|return|>", "<|call|>"], {8, 9})])
def test_the_end_of_a_harmony_message_does_not_end_the_reply(tmp_path, others, end_ids):
    tokens = [*LETTERS["tokens"], "<|end|>", *others]
    keys = LETTERS | {"tokens": tokens, "token_type": [3 if "<" in token else 1 for token in tokens]}
    assert load_tokenizer(write_gguf(tmp_path / "model.gguf", pre="gpt-4o", **keys)).end_ids == end_ids


def test_a_tekken_file_merges_by_rank_after_its_control_tokens(tmp_path):
    pieces = [*(bytes([byte]) for byte in range(256)), b"bc", b"ab", b" a", b"unused"]
    vocab = [{"token_bytes": base64.b64encode(piece).decode()} for piece in pieces]
    config = {"pattern": r" ?\w+|.", "default_vocab_size": 1259, "default_num_special_tokens": 1000}
    folder = tmp_path / "Mistral-Small-Instruct"
    folder.mkdir()
    (folder / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab}))
    tokenizer = load_tokenizer(folder)
    assert tokenizer.encode("[INST]abc a") == [1, 3, 1097, 1256, 1258]
    assert (tokenizer.size, tokenizer.end_ids) == (1259, {2})
    chat = [Message("system", "S"), Message("user", "U"), Message("assistant", "A"), Message("user", "V")]
    assert load_chat_format(folder, tokenizer).encode(chat) == [1, 17, 1083, 18, 3, 1085, 4, 1065, 2, 3, 1086, 4]


def test_settings_and_unflagged_markers_are_honoured(llama_keys, tokenizers, tmp_path):
    keys = extended(llama_keys, ("<end_of_turn>", 1), ("<done>", 1), ("  ", 4), ("[PAD]", 5), ("[PAD]", 5))
    keys["token_type"][0] = 3  # as some converters write the unknown token
    path = write_gguf(tmp_path / "model.gguf", **keys, add_bos_token=False, add_space_prefix=False, eot_token_id=501)
    tokenizer = load_tokenizer(path)
    assert tokenizer.end_ids == {2, 500, 501}
    assert tokenizer.encode(" the  <end_of_turn>") == [*tokenizers["legacy"].encode("the", add_bos=False), 502, 500]
    assert tokenizer.decode([500, 501, 502, 503, 504]) == "  "
    assert load_chat_format(path, tokenizer).name == "plain"


def test_phi3_markers_swallow_the_whitespace_after_them(llama_keys, tmp_path):
    path = write_gguf(tmp_path / "model.gguf", architecture="phi3", **extended(llama_keys, ("<|user|>", 3)))
    assert load_tokenizer(path).encode("<|user|>\n") == [1, 500]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "no tokenizer"),
        ({"model": "rwkv"}, "'rwkv' tokenizer"),
        ({**LETTERS, "pre": "mystery"}, "does not know .'mystery'"),
        ({**LETTERS, "merges": ["1 3"]}, "malformed"),
        ({**LETTERS, "token_type": [1]}, "malformed"),
        ({"model": "llama", "tokens": [1, 2]}, "malformed"),
    ],
)
def test_a_tokenizer_that_cannot_be_used_is_refused_in_one_line(tmp_path, keys, words):
    with pytest.raises(ModelError, match=words) as error:
        load_tokenizer(write_gguf(tmp_path / "model.gguf", **keys))
    assert "\n" not in str(error.value)
