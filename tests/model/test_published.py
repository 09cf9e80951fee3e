"""Checkpoints that other people trained or quantised."""

import pytest
from safetensors.torch import load_file

import fireside
from tests.model.oracle import COMPILED, EXACT, REFERENCE, error, mean_kl, transformers_logits

# Folder, then the format, bits, group size and act-order that it should be found to have.
CHECKPOINTS = {
    "llama-fp16": ("safetensors", 16, None, False),
    "gptq-4bit-g128-sym": ("gptq", 4, 128, False),
    "gptq-4bit-g32-asym-actorder": ("gptq", 4, 32, True),
    "gptq-8bit-g128": ("gptq", 8, 128, False),
    "awq-4bit-g128": ("awq", 4, 128, False),
    "compressed-tensors-w4a16": ("compressed-tensors", 4, 128, False),
    "gguf-q4_0": ("gguf", 4, 32, False),
    "gguf-q4_k_m": ("gguf", 4, 32, False),
}
PASSAGE = (
    "The river rises in the hills north of the town and flows for ninety kilometres before it reaches the sea. "
    "In the nineteenth century its water drove a dozen mills, of which only two are still standing. Salmon, which "
    "had vanished by 1950, came back after the weirs were removed, and otters have since been seen near the harbour."
)

pytestmark = pytest.mark.filterwarnings("ignore:Its 6-bit weights")


def third_party_error(shared, name, **options):
    folder = shared / "checkpoints" / name
    expected = load_file(folder / "expected.safetensors")
    with fireside.load(folder, bits=16 if name == "llama-fp16" else "auto", **options) as llm:
        info = llm.info
        assert (info.format, info.bits, info.group_size, info.act_order) == CHECKPOINTS[name]
        assert info.kernels == options.get("kernels", options["device"])
        return error(llm.logits(expected["input_ids"][0].tolist()), expected["logits"][0])


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_third_party_checkpoints_on_the_reference(shared, name):
    assert third_party_error(shared, name, **REFERENCE) < 0.002


@pytest.mark.parametrize("device", COMPILED)
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_third_party_checkpoints_on_the_kernels(shared, name, device):
    assert third_party_error(shared, name, device=device) < 0.015


@pytest.fixture(scope="module")
def compare(small_model):
    from tokenizers import Tokenizer

    tokens = Tokenizer.from_file(str(small_model / "tokenizer.json")).encode(PASSAGE).ids
    expected = transformers_logits(small_model, tokens)

    def both(**options):
        with fireside.load(small_model, context=128, **{"device": "cpu"} | options) as llm:
            return llm.logits(tokens), expected

    return both


def test_smollm2_matches_transformers_on_the_reference(compare):
    assert error(*compare(bits=16, kernels="reference")) < EXACT


def test_smollm2_matches_transformers_at_16_bits(compare):
    found, expected = compare(bits=16)
    assert error(found, expected) < 0.005
    assert mean_kl(found, expected) < 1e-4


def test_smollm2_is_close_at_8_bits(compare):
    assert mean_kl(*compare(bits=8)) < 0.005


def test_smollm2_at_4_bits_is_well_ahead_of_plain_rounding(compare):
    assert mean_kl(*compare(bits=4)) < 0.12  # Q4_0's rule gives 0.18 on this passage
