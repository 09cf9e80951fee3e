"""The sampler on the GPU samples what the host would."""

import pytest
import torch

from fireside.engine.sampling.sampler import Sampler
from fireside.engine.settings import Sampling
from fireside.kernels.interface import Batch
from fireside.text.tokenizer import Tokenizer
from fireside.text.vocabulary import Vocabulary

pytestmark = pytest.mark.cuda

ROWS, CONTEXT, PROMPT_TOKENS = 24, 1500, 700
SETTINGS = {
    "greedy": {"temperature": 0},
    "all tokens": {"temperature": 1.5, "top_p": 1},
    "top-p": {"top_p": 0.95},
    "narrow top-p": {"temperature": 2, "top_p": 0.1},
    "top-p of 0": {"top_p": 0},
    "top-k": {"temperature": 5, "top_k": 7, "top_p": 1},
    "top-k past the vocabulary": {"top_k": 2**24},
    "all three": {"temperature": 3, "top_k": 300, "top_p": 0.6, "min_p": 0.2},
    "min-p": {"temperature": 3, "top_p": 1, "min_p": 0.5},
    "nearly greedy": {"temperature": 1e-30},
    "repetition": {"repetition_penalty": 1.5, "repetition_range": 30, "repetition_decay": 200},
    "presence and frequency": {"presence_penalty": 1.5, "frequency_penalty": -0.4},
    "biases": {"logit_bias": {5: 9, 2000: 12, 3: -4}, "banned_tokens": tuple(range(10, 70)), "repetition_penalty": 1.2},
}


class Draws:
    """A row in each slot. The first 100 tokens are both the likeliest and the history, so that penalties matter."""

    def __init__(self, kernels, settings, vocabulary):
        self.kernels = kernels
        self.logits = 2 * torch.randn(ROWS, vocabulary) - 8
        self.logits[:, :100] += 7
        self.tokens = torch.randint(100, (ROWS, CONTEXT + 1), dtype=torch.int32)
        self.slots = torch.randperm(ROWS, dtype=torch.int32)
        self.positions = torch.linspace(PROMPT_TOKENS - 1, CONTEXT - 1, ROWS).int()
        each = [Sampling(seed=2**32 - 1 - slot, **settings) for slot in range(ROWS)]
        tokenizer = Tokenizer(Vocabulary([b"w"], list, {}))
        self.samplers = [Sampler(sampling, PROMPT_TOKENS, tokenizer, vocabulary, None) for sampling in each]

    def on_host(self):
        return [
            self.samplers[slot].sample(logits.numpy(), self.tokens[slot, : position + 1].tolist())
            for logits, slot, position in zip(self.logits, self.slots, self.positions, strict=True)
        ]

    def on_device(self, recorded=False):
        kernels, device = self.kernels, self.kernels.device
        logits, slots, positions, tokens = (
            part.to(device, copy=True) for part in (self.logits, self.slots, self.positions, self.tokens)
        )
        settings = torch.stack([kernels.sampler.encode(sampler.device_sampling) for sampler in self.samplers]).to(
            device
        )
        batch, sampled = Batch(slots, positions, tokens, tokens, False, None), torch.full_like(slots, -1)

        def step():
            kernels.sampler.sample(logits, batch, settings, sampled)

        (kernels.record(step) if recorded else step)()
        torch.testing.assert_close(logits.cpu(), self.logits, rtol=0, atol=0, equal_nan=True)
        written = tokens.cpu()[self.slots, self.positions + 1]
        assert torch.equal(tokens.cpu(), self.tokens.index_put((self.slots, self.positions + 1), written))
        assert ((written == sampled.cpu()) | (sampled.cpu() == -1)).all()
        assert 0 <= written.min() <= written.max() < logits.shape[1]
        return sampled.tolist()


@pytest.mark.parametrize("name", SETTINGS)
def test_samples_match_the_host(cuda_kernels, name):
    draws = Draws(cuda_kernels, SETTINGS[name], 2001)
    assert draws.on_device() == draws.on_host()


@pytest.mark.parametrize("name", ["top-p", "all three"])
def test_a_large_vocabulary_in_a_recorded_step(cuda_kernels, name):
    draws = Draws(cuda_kernels, SETTINGS[name], 128256)
    assert draws.on_device(recorded=True) == draws.on_host()


@pytest.mark.parametrize("name", ["greedy", "narrow top-p", "top-k"])
def test_ties_all_stay(cuda_kernels, name):
    draws = Draws(cuda_kernels, SETTINGS[name], 2001)
    draws.logits = draws.logits.clamp(max=0).round()
    assert draws.on_device() == draws.on_host()


def test_drafts_each_see_the_history_as_it_was(cuda_kernels):
    draws = Draws(cuda_kernels, SETTINGS["repetition"], 2001)
    draws.slots[:], draws.positions = 3, 800 + torch.arange(ROWS, dtype=torch.int32)
    assert draws.on_device() == draws.on_host()


@pytest.mark.parametrize("name", ["greedy", "all three"])
def test_logits_that_are_not_numbers_are_reported(cuda_kernels, name):
    draws = Draws(cuda_kernels, SETTINGS[name], 2001)
    expected = [-1] * 4 + draws.on_host()[4:]
    draws.logits[0], draws.logits[1] = torch.nan, -torch.inf
    draws.logits[2, 5], draws.logits[3, 1999] = torch.inf, torch.nan
    assert draws.on_device() == expected
