"""The encoders against transformers."""

import json
import shutil

import pytest
import torch
import transformers

from fireside.errors import ContextLengthError, ModelError
from fireside.loader.catalog import list_models
from fireside.loader.embedding_model import EmbeddingModel
from tests.support.tiny import write_json, write_tiny_model

TEXTS = ["Hi", "A text that is much longer than the sliding window.", "Où est le café?"]
SHAPE = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4, "num_attention_heads": 2}
SHAPE |= {"vocab_size": 512, "max_position_embeddings": 64, "initializer_range": 0.3, "pad_token_id": 1}
MODERN = {"local_attention": 8, "bos_token_id": 1, "eos_token_id": 2, "cls_token_id": 1, "sep_token_id": 2}


def expected(folder, texts, pool):
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    with torch.no_grad():
        pooled = [pool(model(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0]) for text in texts]
    return torch.nn.functional.normalize(torch.stack(pooled))


def write_encoder(tmp_path, kind, **more):
    torch.manual_seed(0)
    folder = tmp_path / kind
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **SHAPE, **more)).save_pretrained(folder)
    shutil.copy(write_tiny_model(tmp_path / "tiny") / "tokenizer.json", folder)
    (folder / "1_Pooling").mkdir()
    write_json(folder / "1_Pooling/config.json", {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False})
    return folder


@pytest.mark.parametrize(("kind", "more"), [("bert", {}), ("xlm-roberta", {}), ("modernbert", MODERN)])
def test_a_padded_batch_matches_transformers_on_each_text_alone(tmp_path, kind, more):
    folder = write_encoder(tmp_path, kind, **more)
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "q: ", "passage": "p: "}})
    model = EmbeddingModel(folder / "model.safetensors", torch.float32)
    for role, prompt in {None: "", "query": "q: ", "document": "p: "}.items():
        wanted = expected(folder, [prompt + text for text in TEXTS], lambda states: states.mean(0))
        torch.testing.assert_close(model.embed(TEXTS, role)[0], wanted, atol=2e-5, rtol=0)
    assert model.embed(["é" * 100], "document")[1] == 62
    with pytest.raises(ContextLengthError, match="62 tokens"):
        model.embed(["é" * 100])


def test_the_default_model_matches_transformers(embedding_model):
    texts = [*TEXTS, "The ferry leaves at nine, and the bus at ten. " * 15]
    vectors, _ = EmbeddingModel(embedding_model / "model.safetensors").embed(texts)
    assert (vectors * expected(embedding_model, texts, lambda states: states[0])).sum(1).min() > 0.9995


def test_it_is_not_offered_as_a_chat_model(embedding_model):
    assert str(embedding_model) not in [found.path for found in list_models([embedding_model])]


def test_other_models_are_refused(tmp_path):
    folder = write_encoder(tmp_path, "bert")
    with pytest.raises(ModelError, match="not an embedding model that Fireside runs"):
        EmbeddingModel(tmp_path / "tiny/model.safetensors")
    (folder / "modules.json").write_text(json.dumps([{"type": "sentence_transformers.models.Dense"}]))
    with pytest.raises(ModelError, match="mean or CLS pooling"):
        EmbeddingModel(folder / "model.safetensors")
