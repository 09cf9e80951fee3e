"""LoRA adapters against PEFT."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import fireside
from tests.model.checkpoint_files import stored_matrices
from tests.model.oracle import (
    COMPILED,
    EXACT,
    HALF_SCALES,
    ROUNDED,
    TOKENS,
    error,
    load,
    logits,
    refusal,
    run,
    smooth_without_rounding,
    transformers_logits,
)
from tests.support.families import write_family
from tests.support.tiny import write_tiny_model

EVERYWHERE = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear"}
UNEVEN = {
    "r": 3,
    "target_modules": ["q_proj", "v_proj", "down_proj"],
    "layers_to_transform": [1],
    "rank_pattern": {"v_proj": 7},
    "alpha_pattern": {"down_proj": 2},
    "use_rslora": True,
}


def write_adapter(folder, base, settings, weights=None):
    """Returns what gives PEFT's logits for some tokens. `weights` replace those of the base."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32, attn_implementation="eager")
    model.load_state_dict(weights or {}, strict=False)
    torch.manual_seed(settings["r"])
    model = get_peft_model(model, LoraConfig(**settings))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=0.15)
    model.save_pretrained(folder)
    return torch.no_grad()(lambda tokens=TOKENS: model(torch.tensor([tokens])).logits[0])


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    """A 4-bit act-order model, two adapters for it, and their logits by PEFT over the same rounded weights."""
    root = tmp_path_factory.mktemp("adapted")
    base, model = write_tiny_model(root / "base"), write_tiny_model(root / "gptq", gptq_bits=4, act_order=True)
    matrices = stored_matrices(model)
    weights = {f"{name}.weight": matrix.read().expand() for name, matrix in matrices.items()}
    oracles = {
        name: write_adapter(root / name, base, own, weights) for name, own in {"a": EVERYWHERE, "b": UNEVEN}.items()
    }
    return model, root, oracles | {"none": lambda tokens=TOKENS: logits(model, tokens)}


@pytest.mark.parametrize("name", ["a", "b"])
def test_adapters_on_quantised_weights_match_peft(adapted, name):
    model, root, oracles = adapted
    decoder, info = load(model, lora=(str(root / name),))
    assert info.adapters == (name,)
    assert error(oracles["none"](), oracles[name]()) > 0.2
    assert error(run(decoder), oracles[name]()) < HALF_SCALES
    assert error(run(decoder, chunk=1), oracles[name]()) < HALF_SCALES


@pytest.mark.parametrize("family", ["phi3", "gemma2"])
def test_adapters_fit_fused_matrices_partial_rotation_and_branch_norms(tmp_path, family):
    base = write_family(tmp_path / "base", family)
    expected = write_adapter(tmp_path / "a", base, EVERYWHERE)()
    assert error(transformers_logits(base), expected) > 0.2
    assert error(logits(base, lora=(str(tmp_path / "a"),)), expected) < HALF_SCALES


def test_adapters_are_scaled_with_weights_quantised_on_load(tiny, tmp_path, monkeypatch):
    smooth_without_rounding(monkeypatch)
    expected = write_adapter(tmp_path / "a", tiny, EVERYWHERE)()
    assert error(logits(tiny, bits=4, lora=(str(tmp_path / "a"),)), expected) < HALF_SCALES


@pytest.mark.parametrize("device", COMPILED)
def test_adapters_share_steps_but_not_pages(adapted, device, monkeypatch):
    from fireside.engine.executor import Executor

    model, root, oracles = adapted
    mixes, forward = set(), Executor.forward

    def note_decoders(runner, plan):
        if all(work.rows == work.outputs for work in plan):
            mixes.add(frozenset(work.sequence.adapter for work in plan))
        return forward(runner, plan)

    monkeypatch.setattr(Executor, "forward", note_decoders)
    settings = {"ignore_eos": True, "seed": 1, "logprobs": 0}
    with fireside.load(model, device=device, lora=[root / "a", f"b={root / 'b'}"]) as llm:
        streams = {name: llm.stream(TOKENS, adapter=name, max_tokens=400, **settings) for name in oracles}
        for stream in streams.values():
            next(stream)
        for name, stream in streams.items():
            list(stream)
            reply = stream.result
            expected = oracles[name](TOKENS + reply.token_ids)[len(TOKENS) - 1 : -1].log_softmax(1)
            found = torch.tensor([token.logprob for token in reply.logprobs])
            assert reply.cached_tokens == 0
            assert error(found, expected[range(400), reply.token_ids]) < ROUNDED
            assert error(llm.logits(TOKENS, adapter=name), oracles[name]()) < ROUNDED
        assert frozenset({-1, 0, 1}) in mixes
        assert llm.generate(TOKENS, adapter="b", max_tokens=1).cached_tokens >= 64
        assert error(llm.logits(TOKENS), llm.logits(TOKENS, adapter="a")) < EXACT
        with pytest.raises(fireside.FiresideError, match="No adapter named 'c'"):
            llm.generate(TOKENS, adapter="c")


def test_the_fingerprint_follows_the_adapters_and_their_order(adapted):
    model, root, _ = adapted
    choices = ["", "a", "b", "ab", "ba"]
    assert len({load(model, lora=tuple(f"{n}={root / n}" for n in names))[0].fingerprint for names in choices}) == 5


@pytest.mark.parametrize(
    ("settings", "tensors", "words"),
    [
        ({"use_dora": True}, {}, "not a plain LoRA adapter (use_dora)"),
        ({"init_lora_weights": "pissa_niter_4"}, {}, "not a plain LoRA"),
        ({"lora_alpha": "much"}, {}, "bad setting"),
        ({}, {"lm_head.weight": torch.zeros(1)}, "changes base_model.model.lm_head.weight"),
        ({}, {"model.layers.0.mlp.up_proj.lora_A.weight": torch.zeros(4, 64)}, "does not fit"),
        ({}, {"model.layers.0.mlp.up_proj.lora_A.weight": torch.full((4, 128), torch.inf)}, "not finite"),
    ],
)
def test_what_is_not_a_lora_for_this_model_is_refused(adapted, tmp_path, settings, tensors, words):
    model, root, _ = adapted
    folder = shutil.copytree(root / "a", tmp_path / "a")
    config, weights = "adapter_config.json", "adapter_model.safetensors"
    (folder / config).write_text(json.dumps(json.loads((folder / config).read_text()) | settings))
    changes = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    save_file(load_file(root / "a" / weights) | changes, folder / weights)
    assert words in refusal(model, lora=(str(folder),))


def test_bad_names_and_folders_are_refused(adapted):
    model, root, _ = adapted
    assert "is taken" in refusal(model, lora=(str(root / "a"), f"a={root / 'b'}"))
    assert "is taken" in refusal(model, lora=(f"none={root / 'b'}",))
    assert "names no folder" in refusal(model, lora=(str(model),))
