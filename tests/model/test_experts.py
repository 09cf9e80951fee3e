"""Mixtures of experts on the kernels, and from each format."""

import re

import gguf
import pytest
import torch

import fireside
from tests.model.checkpoint_files import edit_config, edit_tensors, read_tensors
from tests.model.gguf_writer import write_gguf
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
    transformers_logits,
)
from tests.support.families import MOE, random_model, write_family
from tests.support.tiny import gptq_groups, gptq_tensors


@pytest.fixture(scope="module", params=MOE)
def model(request, tmp_path_factory):
    folder = write_family(tmp_path_factory.mktemp(request.param), request.param)
    return folder, transformers_logits(folder)


def usual_error(found, expected):
    """Of the worst row but a few. Where two experts nearly tie, rounding may choose the other, and rightly."""
    return ((found - expected).norm(dim=1) / expected.norm(dim=1)).quantile(0.8).item()


def as_gptq(folder, family):
    """Rewrite a model with an act-order for each expert, and give the logits of the values that it then holds."""
    write_family(folder, family)
    packed, expanded = {}, {}
    for name, weight in read_tensors(folder).items():
        if expert := re.search(r"experts\.(\d+)", name):
            group_of = gptq_groups(weight.shape[1], 32, int(expert[1]))
            parts = gptq_tensors(weight, 4, group_of, symmetric=True)
            codes = (parts["qweight"][:, None] >> torch.arange(0, 32, 4)[:, None] & 15).flatten(0, 1)
            expanded[name] = ((codes - 8) * parts["scales"][group_of].float()).T
            packed |= {name: None} | {name.replace("weight", part): tensor for part, tensor in parts.items()}
    edit_tensors(folder, expanded)
    expected = transformers_logits(folder)
    edit_tensors(folder, packed)
    return expected


def logits_and_choices(folder, chunk, **options):
    decoder, _ = load(folder, **options)
    route, choices = decoder.kernels.route, []

    def watched(scores, renormalize, chosen, weights, scales=None):
        route(scores, renormalize, chosen, weights, scales)
        choices.append(chosen.cpu().long())

    decoder.kernels.route = watched
    return run(decoder, chunk=chunk), choices


def reference_logits_choosing(folder, choices, chunk):
    """A near tie that goes the other way changes every later row that attends to it, so ties are settled as given."""
    decoder, _ = load(folder)

    def told(scores, renormalize, chosen, weights, scales=None):
        given = choices.pop(0)
        shortfall = scores.topk(given.shape[1]).values - scores.gather(1, given)
        assert (shortfall <= ROUNDED * scores.norm(dim=1, keepdim=True)).all(), "that was no near tie"
        shares = scores.softmax(1).gather(1, given)
        chosen.copy_(given)
        weights.copy_(shares / shares.sum(1, keepdim=True) if renormalize else shares)
        weights *= 1 if scales is None else scales[given]

    decoder.kernels.route = told
    return run(decoder, chunk=chunk)


def as_mxfp4(folder):
    """Give gpt-oss random experts as it is published, and return the logits of the values that transformers decodes."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    packed, expanded, generator = {}, {}, torch.Generator().manual_seed(0)
    for name, values in read_tensors(folder).items():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = values.shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), generator=generator).byte()
            scales = torch.randint(119, 122, blocks.shape[:-1], generator=generator).byte()
            expanded[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).cpu()
            packed |= {name: None, f"{name}_blocks": blocks, f"{name}_scales": scales}
    edit_tensors(folder, expanded)
    expected = transformers_logits(folder)
    edit_tensors(folder, packed)
    edit_config(folder, quantization_config={"quant_method": "mxfp4"})
    return expected


def assert_kernels_match_the_reference(folder, **options):
    for chunk in (48, 1):
        found, choices = logits_and_choices(folder, chunk, **options)
        assert error(found, reference_logits_choosing(folder, choices, chunk)) < ROUNDED


@pytest.mark.parametrize("device", COMPILED)
def test_experts_run_on_the_kernels(model, device):
    assert_kernels_match_the_reference(model[0], device=device)


@pytest.mark.parametrize("device", COMPILED)
def test_gpt_oss_runs_from_mxfp4(tmp_path, device):
    expected = as_mxfp4(write_family(tmp_path, "gpt_oss"))
    decoder, info = load(tmp_path, bits="auto")
    assert (info.format, info.bits) == ("mxfp4", 4)
    assert error(run(decoder), expected) < EXACT
    assert_kernels_match_the_reference(tmp_path, device=device)


def test_experts_stacked_in_safetensors(tmp_path):
    random_model("qwen3_5_moe").save_pretrained(tmp_path, save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in read_tensors(tmp_path)
    assert error(logits(tmp_path), transformers_logits(tmp_path)) < EXACT


@pytest.mark.parametrize("device", COMPILED)
@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe"])
def test_gptq_experts_each_keep_their_own_order(tmp_path, family, device):
    expected = as_gptq(tmp_path, family)
    assert error(logits(tmp_path), expected) < HALF_SCALES
    assert_kernels_match_the_reference(tmp_path, device=device)


@pytest.mark.parametrize(
    ("family", "settings"),
    [("mixtral", {}), ("qwen3_moe", {"norm_topk_prob": True, "mlp_only_layers": [], "use_sliding_window": False})],
)
def test_mixtures_read_from_gguf(tmp_path, family, settings):
    folder = write_family(tmp_path, family, **settings)
    expected = transformers_logits(folder)
    assert error(logits(write_gguf(folder, tmp_path / "f16.gguf")), expected) < EXACT

    rounded, kind = write_gguf(folder, tmp_path / "q8.gguf", kind="Q8_0"), gguf.GGMLQuantizationType.Q8_0
    for name, values in read_tensors(folder).items():
        if values.dim() == 2 and not name.endswith(".gate.weight"):
            held = gguf.dequantize(gguf.quantize(values.float().numpy(), kind), kind)
            edit_tensors(folder, {name: torch.from_numpy(held)})
    assert usual_error(logits(rounded), transformers_logits(folder)) < HALF_SCALES


def assert_replayed_steps_match_plain_ones(folder, **options):
    """A row at a time in both, so that the rounding is the same and no near tie can go two ways."""
    with fireside.load(folder, speculate=False, **options) as llm:
        reply = llm.generate(TOKENS[:1], max_tokens=40, ignore_eos=True, seed=1, logprobs=0)
    expected = logits(folder, TOKENS[:1] + reply.token_ids[:-1], chunk=1, **options).log_softmax(1)
    found = torch.tensor([token.logprob for token in reply.logprobs])
    assert error(found, expected[range(40), reply.token_ids]) < EXACT


@pytest.mark.parametrize("device", COMPILED)
def test_the_replayed_step_routes_each_token_afresh(model, device):
    assert_replayed_steps_match_plain_ones(model[0], device=device, bits=16)


def test_more_chosen_experts_than_there_are_is_refused(tmp_path):
    folder = write_family(tmp_path, "mixtral", num_local_experts=2)
    edit_config(folder, num_experts_per_tok=3)
    assert "chooses 3 experts for a token, not 1 to 2" in refusal(folder)
