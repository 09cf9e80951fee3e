import json
import shutil

import pytest
import sentencepiece

from fireside.text.tokenizer import load_tokenizer

CORPUS = """\
The fire burned low, and the travellers drew their chairs closer to the hearth.
Hello there! How are you today? I am well, thank you, and the weather is fine.
User: tell me a story about the sea. Assistant: once upon a time there was a little boat.
In 1,024 years nothing changed; then, in 12 days, everything did.
def main():  return [x * 2 for x in range(10)]  # doubles each number
"""


@pytest.fixture(scope="session")
def sentencepiece_file(tmp_path_factory):
    """A small vocabulary made the way that Llama's was."""
    path = tmp_path_factory.mktemp("sentencepiece") / "tokenizer.model"
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS.splitlines()),
            model_writer=file,
            model_type="bpe",
            vocab_size=500,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
            num_threads=1,
        )
    return path


@pytest.fixture(scope="session")
def llama_folder(sentencepiece_file, tmp_path_factory):
    """Makes a folder with that vocabulary. `added` maps further tokens to their flags; the rest are settings."""

    def make(added=None, **settings):
        folder = tmp_path_factory.mktemp("llama")
        shutil.copy(sentencepiece_file, folder)
        config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "bos_token": "<s>", "eos_token": "</s>"}
        config["added_tokens_decoder"] = {
            500 + index: {"content": content, "normalized": False, "special": False, **flags}
            for index, (content, flags) in enumerate((added or {}).items())
        }
        (folder / "tokenizer_config.json").write_text(json.dumps(config | settings))
        return folder

    return make


@pytest.fixture(scope="session")
def tokenizers(small_model, llama_folder):
    return {
        "byte-level": load_tokenizer(small_model),
        "sentencepiece": load_tokenizer(llama_folder()),
        "legacy": load_tokenizer(llama_folder({"<|im_start|>": {}, "<|im_end|>": {"special": True}}, legacy=True)),
    }


@pytest.fixture(scope="session", params=["byte-level", "sentencepiece", "legacy"])
def tokenizer(request, tokenizers):
    return tokenizers[request.param]


@pytest.fixture(scope="session")
def generate():
    """Cuts a text into tokens at random, as a model may, rather than as the tokenizer would."""
    ids_by_bytes = {}

    def cut(tokenizer, text, random):
        if tokenizer not in ids_by_bytes:
            ids_by_bytes[tokenizer] = {tokenizer.token_bytes(i): i for i in range(tokenizer.size)}
        known, rest, ids = ids_by_bytes[tokenizer], text.encode(), []
        while rest:
            options = [rest[:length] for length in range(1, min(len(rest), 12) + 1) if rest[:length] in known]
            piece = random.choice(options[-2:])
            ids.append(known[piece])
            rest = rest[len(piece) :]
        return ids

    return cut
