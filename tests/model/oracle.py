"""Runs a model through Fireside and through transformers."""

import re
from contextlib import closing
from dataclasses import dataclass

import pytest
import torch

from fireside.errors import FiresideError
from fireside.kernels.weights import DenseWeight
from fireside.loader import quantize_on_load
from fireside.loader.loading import load_model
from fireside.model.direct import stream_logits
from fireside.options import ModelOptions

TOKENS = torch.randint(3, 259, (70,), generator=torch.Generator().manual_seed(0)).tolist()

REFERENCE = {"device": "cpu", "kernels": "reference"}
COMPILED = [pytest.param("cpu", id="cpu"), pytest.param("cuda", id="cuda", marks=pytest.mark.cuda)]
EXACT = 1e-4  # two float32 passes over the same weights
HALF_SCALES = 2e-3  # the same, with scales and offsets rounded to float16
ROUNDED = 0.03  # 8- or 16-bit activations in a random model, which amplifies errors more than a trained one


def load(path, on_progress=lambda _: None, **options):
    """On the reference kernels unless a device is named, and unquantised unless a width is."""
    defaults = {"bits": 16} | ({} if "device" in options else REFERENCE)
    decoder, info = load_model(str(path), ModelOptions(**defaults | options), on_progress)
    assert info.kernels == options.get("kernels", re.split("[:,]", options.get("device", "reference"))[0])
    return decoder, info


def run(decoder, tokens=TOKENS, chunk=512):
    return torch.cat(list(stream_logits(decoder, tokens, chunk=chunk))).cpu()


def logits(path, tokens=TOKENS, chunk=512, **options):
    with closing(load(path, **options)[0]) as decoder:
        return run(decoder, tokens, chunk)


def error(found, expected):
    return ((found - expected).norm() / expected.float().norm()).item()


def mean_kl(found, expected):
    found, expected = found.log_softmax(-1), expected.log_softmax(-1)
    return (expected.exp() * (expected - found)).sum(-1).mean().item()


def transformers_logits(path, tokens=TOKENS, **options):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32, attn_implementation="eager", **options)
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0]


def smooth_without_rounding(monkeypatch):
    """Leaves of quantising on load only its scaling, made so strong that a factor left unmatched is plain to see."""

    @dataclass(frozen=True)
    class Unrounded(DenseWeight):
        scales: torch.Tensor = None  # which the loader checks

    def scaled(weight, _bits, emphasis):
        if not emphasis:
            return Unrounded(weight.values, weight.bias, torch.ones(weight.outputs))
        bias = None if weight.bias is None else weight.bias * emphasis.rows
        return Unrounded(weight.expand() * emphasis.columns * emphasis.rows[:, None], bias, torch.ones(weight.outputs))

    monkeypatch.setattr(quantize_on_load, "quantize", scaled)
    monkeypatch.setattr(quantize_on_load, "_SMOOTHING_POWER", 1.0)


def refusal(path, **options):
    with pytest.raises(FiresideError) as caught:
        load(path, **options)
    message = str(caught.value)
    assert "\n" not in message
    return message
