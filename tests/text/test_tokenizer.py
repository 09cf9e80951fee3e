import json
import shutil

import pytest
import tokenizers as hugging_face
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from fireside.errors import ModelError
from fireside.text.tokenizer import load_tokenizer

TEXTS = [
    "",
    " ",
    "Hello there",
    " Hello",
    "  two spaces\n\n\tand a tab  ",
    "naïve 日本語 🦙 שלום",
    "a\x00b",
    "<s>Hello</s> there</s>\nagain",
    "one<|im_start|>user\nhi <|im_end|> two",
    "a <left> b <right> c <both>  d",
    "hearthstone, a hearthstones",
    "1,024 years",
]
ADDED = {
    "<|im_start|>": {},
    "<|im_end|>": {"special": True},
    "<left>": {"lstrip": True},
    "<right>": {"rstrip": True},
    "<both>": {"lstrip": True, "rstrip": True, "special": True},
    "hearthstone": {"single_word": True},
}


def write_json(path, value):
    path.write_text(json.dumps(value))


@pytest.mark.parametrize("options", [{"legacy": True}, {"legacy": False}, {}, {"add_prefix_space": False}])
@pytest.mark.parametrize("file", ["tokenizer.model", "tokenizer.json"])
def test_sentencepiece_ids_match_transformers(llama_folder, tmp_path, file, options):
    folder = llama_folder(ADDED, **options)
    if file == "tokenizer.json":
        AutoTokenizer.from_pretrained(folder).backend_tokenizer.save(str(folder / file))
        (folder / "tokenizer.model").unlink()
    theirs, ours = AutoTokenizer.from_pretrained(folder), load_tokenizer(folder)
    for text in TEXTS:
        assert ours.encode(text, add_bos=False) == theirs.encode(text, add_special_tokens=False), text
    assert ours.encode("Hello") == theirs.encode("Hello")
    assert ours.size == len(theirs)


def test_a_file_that_prepends_its_space_by_a_normalizer(llama_folder):
    folder = llama_folder(tokenizer_class="PreTrainedTokenizerFast")
    theirs = AutoTokenizer.from_pretrained(llama_folder()).backend_tokenizer
    theirs.pre_tokenizer = None
    steps = hugging_face.normalizers
    theirs.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
    theirs.save(str(folder / "tokenizer.json"))
    ours = load_tokenizer(folder)
    for text in TEXTS:
        assert ours.encode(text, add_bos=False) == theirs.encode(text, add_special_tokens=False).ids, text


def test_byte_level_ids_match_transformers_and_the_file(small_model, tokenizers):
    ours, theirs = tokenizers["byte-level"], AutoTokenizer.from_pretrained(small_model)
    for text in TEXTS:
        assert ours.encode(text) == theirs.encode(text), text
    file = hugging_face.Tokenizer.from_file(str(small_model / "tokenizer.json"))

    @given(st.lists(st.text(max_size=8) | st.sampled_from(["<|im_end|>", "  ", "\n", "12", "'s"])).map("".join))
    @settings(deadline=None, max_examples=200)
    def same_ids(text):
        assert ours.encode(text) == file.encode(text).ids

    same_ids()


@pytest.mark.parametrize("name", ["llama-fp16", "gptq-8bit-g128", "compressed-tensors-w4a16"])
def test_third_party_checkpoints_give_their_expected_ids(shared, name):
    from safetensors.numpy import load_file

    folder = shared / "checkpoints" / name
    ids = load_tokenizer(folder).encode(
        "Homarus gammarus, known as the European lobster or common lobster, is a species"
    )
    expected = load_file(folder / "expected.safetensors")["input_ids"][0].tolist()
    assert len(ids) > 40
    assert ids == expected[: len(ids)]


# The small model has no tokens for some control characters, and SentencePiece writes a space as "▁".
@given(text=st.text(st.characters(exclude_categories=["Cc", "Cs", "Cn", "Co"], exclude_characters="▁")))
@settings(deadline=None)
def test_text_survives_a_round_trip(tokenizer, text):
    text = f"a{text}</s><|im_end|>"
    assert tokenizer.decode(tokenizer.encode(text, control=False)) == text


def test_there_is_exactly_one_bos(tokenizers):
    llama = tokenizers["sentencepiece"]
    for text in ("Hello", "<s>Hello", "<s><s>Hello"):
        assert llama.encode(text)[0] == 1
        assert llama.encode(text).count(1) == 1
    assert llama.encode("") == [1]
    assert 1 not in llama.encode("Hello", add_bos=False)
    assert tokenizers["byte-level"].encode("Hello") == [19556]  # it has a BOS, but does not want one


def test_bos_follows_the_post_processor_and_truncation_is_ignored(small_model, tmp_path):
    file = hugging_face.Tokenizer.from_file(str(small_model / "tokenizer.json"))
    file.post_processor = hugging_face.processors.TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    file.enable_truncation(2)
    file.save(str(tmp_path / "tokenizer.json"))
    assert load_tokenizer(tmp_path).encode("Hello Hello Hello") == [0, 19556, 38699, 38699]


def test_end_tokens_are_gathered_from_every_file(llama_folder):
    folder = llama_folder({"<|eot_id|>": {"special": True}})
    write_json(folder / "config.json", {"eos_token_id": 7})
    write_json(folder / "generation_config.json", {"eos_token_id": [8, 9, 10**6, -1]})
    assert load_tokenizer(folder).end_ids == {2, 7, 8, 9, 500}


def test_older_files_add_and_name_tokens(sentencepiece_file, tmp_path):
    shutil.copy(sentencepiece_file, tmp_path)
    write_json(tmp_path / "added_tokens.json", {"<pad>": 500, "<turn>": 501})
    write_json(tmp_path / "special_tokens_map.json", {"eos_token": {"content": "<turn>", "__type": "AddedToken"}})
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.encode("<pad><turn>") == [1, 500, 501]
    assert tokenizer.end_ids == {501}
    assert tokenizer.decode([500, 501]) == "<pad>"


def test_a_control_token_that_ordinary_rules_reach_stays_text(tmp_path):
    model = hugging_face.models.BPE({"E": 0, "N": 1, "D": 2, "EN": 3, "END": 4}, [("E", "N"), ("EN", "D")])
    file = hugging_face.Tokenizer(model)
    file.add_special_tokens(["END"])
    file.save(str(tmp_path / "tokenizer.json"))
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.encode("END") == [4]
    assert tokenizer.encode("END", control=False) == [0, 1, 2]


def test_lone_surrogates_are_replaced_and_pairs_are_joined(tokenizer):
    assert tokenizer.decode(tokenizer.encode("a\ud800b\udc00")) == "a\ufffdb\ufffd"
    assert tokenizer.encode("\ud83e\udd99") == tokenizer.encode("🦙")


def test_control_tokens_and_unknown_ids_spell_nothing(tokenizer):
    assert [tokenizer.token_bytes(token_id) for token_id in (2, -1, tokenizer.size)] == [b""] * 3
    assert tokenizer.completions(2) == []


def test_completions_are_the_tokens_that_start_alike(tokenizer):
    for token_id in tokenizer.encode("a th é", add_bos=False):
        prefix = tokenizer.token_bytes(token_id)
        expected = [other for other in range(tokenizer.size) if tokenizer.token_bytes(other).startswith(prefix)]
        assert sorted(tokenizer.completions(token_id)) == expected


def test_counting_ends_once_past_the_limit(tokenizer):
    assert tokenizer.count("Hello there", 100) == len(tokenizer.encode("Hello there", add_bos=False))
    assert 100 < tokenizer.count("word " * 400_000, 100) < 20_000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_with_a_byte_order_mark_read_the_same(small_model, tokenizers, tmp_path, encoding):
    for name in ("tokenizer.json", "tokenizer_config.json", "config.json"):
        (tmp_path / name).write_text((small_model / name).read_text("utf-8"), encoding, newline="\r\n")
    assert load_tokenizer(tmp_path).encode(TEXTS[8]) == tokenizers["byte-level"].encode(TEXTS[8])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("tokenizer.model", b"", "empty"),
        ("tokenizer.model", b"not a model", "SentencePiece"),
        ("tokenizer.model", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("tokenizer.json", b'{"model": {"type": "BPE", "voc', "Download it again"),
        ("tokenizer.json", b'{"model": {"type": "Mystery"}}', "Download it again"),
        ("tokenizer.json", b'{"model": {}, "normalizer": {"type": "Sequence"}}', "Download it again"),
        ("tokenizer.json", b"[]", "must be a set of named values"),
        ("tokenizer_config.json", b"\xff\x00\xff", "UTF-8"),
        ("tokenizer_config.json", b'{"eos_token": 2}', "eos_token"),
        ("generation_config.json", b'{"eos_token_id": "two"}', "eos_token_id"),
    ],
)
def test_a_broken_file_is_named_in_one_line(llama_folder, name, content, words):
    folder = llama_folder()
    (folder / name).write_bytes(content)
    with pytest.raises(ModelError, match=words) as error:
        load_tokenizer(folder)
    assert name in str(error.value)
    assert "\n" not in str(error.value)


def test_a_folder_with_no_tokenizer_says_what_is_missing(tmp_path):
    with pytest.raises(ModelError, match=r"no tokenizer\.json, tekken\.json or tokenizer\.model"):
        load_tokenizer(tmp_path)
