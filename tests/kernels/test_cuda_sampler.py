"""The sampler on the GPU samples what the host would."""

import pytest
import torch

from fireside.engine.sampling.sampler import Sampler, logprobs_of
from fireside.engine_api.settings import Sampling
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
    "many biases": {"logit_bias": dict.fromkeys(range(100, 1900), 5.0)},
    "many bans": {"banned_tokens": tuple(range(50, 1900))},
    "typical": {"temperature": 1.5, "typical": 0.3, "top_p": 1},
    "typical of nearly all": {"temperature": 1.5, "typical": 0.9999999, "top_p": 1},
    "typical after the others": {"temperature": 3, "typical": 0.5, "top_k": 300, "top_p": 0.8, "min_p": 0.05},
    "XTC": {"xtc_probability": 0.7, "xtc_threshold": 0.03},
    "XTC after top-p of 0": {"xtc_probability": 1, "top_p": 0},
    "XTC after typical": {"xtc_probability": 1, "typical": 0.7, "top_p": 0.7},
    "Mirostat": {"temperature": 1.5, "mirostat_tau": 3, "mirostat_eta": 0.5, "top_k": 1},
    "Mirostat and XTC": {"mirostat_tau": 2, "xtc_probability": 0.5},
    "story": {"dry_multiplier": 0.8, "dry_allowed_length": 1, "xtc_probability": 0.5, "min_p": 0.02},
}
SPELLINGS = [b"w", b"a", b"b", b"", b"ab:", b"c", b"x\n", b"bc"]  # of the first tokens
END = 20


class Draws:
    """A row in each slot. The first 100 tokens are both the likeliest and the history, so that penalties matter."""

    def __init__(self, kernels, settings, vocabulary):
        self.kernels = kernels
        self.logits = 2 * torch.randn(ROWS, vocabulary) - 8
        self.logits[:, :100] += 7
        self.tokens = torch.randint(100, (ROWS, CONTEXT + 1), dtype=torch.int32)
        self.slots = torch.randperm(ROWS).tolist()
        self.positions = torch.linspace(PROMPT_TOKENS - 1, CONTEXT - 1, ROWS).int().tolist()
        self.never = [()] * ROWS
        self.settings = [Sampling(seed=2**32 - 1 - slot, **settings) for slot in range(ROWS)]
        self.spellings = SPELLINGS + [b"w"] * (vocabulary - len(SPELLINGS))
        self.tokenizer = Tokenizer(Vocabulary(self.spellings, list, {}, eos_id=END))

    def rows(self):
        samplers = [Sampler(each, PROMPT_TOKENS, self.tokenizer, len(self.spellings)) for each in self.settings]
        for row, (slot, position) in enumerate(zip(self.slots, self.positions, strict=True)):
            yield row, slot, samplers[slot], self.tokens[slot, : position + 1].tolist()

    def on_host(self):
        width = len(self.spellings) - self.logits.shape[1]
        logits = torch.nn.functional.pad(self.logits, (0, width), value=-torch.inf).numpy()
        return [sampler.sample(logits[row], history, (), self.never[row]) for row, _, sampler, history in self.rows()]

    def on_device(self):
        logits, tokens = (part.to(self.kernels.device, copy=True) for part in (self.logits, self.tokens))
        device_sampler, draws = self.kernels.new_sampler(tokens, self.spellings, {END}), []
        for row, slot, sampler, history in self.rows():
            device_sampler.configure(slot, sampler.device_sampling)
            draws.append(sampler.device_draw(row, slot, history, (), self.never[row]))
        self.samples = device_sampler.launch(logits, draws)()
        torch.testing.assert_close(logits.cpu(), self.logits, rtol=0, atol=0, equal_nan=True)
        places = torch.tensor(self.slots), torch.tensor(self.positions) + 1
        written, sampled = tokens.cpu()[places], torch.tensor([sample.token for sample in self.samples])
        assert torch.equal(tokens.cpu(), self.tokens.index_put(places, written))
        assert ((written == sampled) | (sampled == -1)).all()
        assert 0 <= written.min() <= written.max() < logits.shape[1]
        return sampled.tolist()


@pytest.mark.parametrize("name", SETTINGS)
def test_samples_match_the_host(cuda_kernels, name):
    draws = Draws(cuda_kernels, SETTINGS[name], 2001)
    assert draws.on_device() == draws.on_host()


@pytest.mark.parametrize(
    "name", ["top-p", "narrow top-p", "min-p", "all three", "story", "XTC after typical", "Mirostat"]
)
@pytest.mark.parametrize("vocabulary", [128256, 262208])
def test_a_large_vocabulary(cuda_kernels, name, vocabulary):
    draws = Draws(cuda_kernels, SETTINGS[name], vocabulary)
    draws.logits[:, -50:] += 7
    assert draws.on_device() == draws.on_host()


def test_logits_of_only_the_first_tokens(cuda_kernels):
    draws = Draws(cuda_kernels, SETTINGS["biases"], 2001)
    draws.logits = draws.logits[:, :600].contiguous()
    assert draws.on_device() == draws.on_host()


@pytest.mark.parametrize("name", ["greedy", "narrow top-p", "top-k"])
def test_ties_all_stay(cuda_kernels, name):
    draws = Draws(cuda_kernels, SETTINGS[name], 2001)
    draws.logits = draws.logits.clamp(max=0).round()
    assert draws.on_device() == draws.on_host()


@pytest.mark.parametrize("breakers", [(), ("\n", ":"), ("ab", "中" * 256, "wcw", "abc")], ids=len)
@pytest.mark.parametrize("reach", [0, 1, 30, 2048])
def test_dry_finds_the_same_repeats(cuda_kernels, breakers, reach):
    settings = {"dry_multiplier": 2, "dry_base": 1.1, "dry_breakers": breakers, "dry_range": reach, "temperature": 0}
    draws = Draws(cuda_kernels, settings, 2001)
    draws.tokens = torch.multinomial(torch.tensor([4.0, 2, 2, 0.3, 0.3, 2, 0.3, 1]), draws.tokens.numel(), True)
    draws.tokens = draws.tokens.view(ROWS, -1).int()
    draws.tokens[:4] = torch.tensor([0, 5, 5, 2]).repeat(CONTEXT)[: CONTEXT + 1]  # longer than the longest counted
    draws.logits[:, :8] = 10 + torch.rand(ROWS, 8)
    assert draws.on_device() == draws.on_host()


def test_xtc_spares_a_line_break_and_the_end(cuda_kernels):
    draws = Draws(cuda_kernels, {"xtc_probability": 1}, 2001)
    for row in range(ROWS):
        draws.logits[row, [1, [2, 6, END][row % 3]]] = torch.tensor([20, 20.5] if row % 2 else [20.5, 20])
    assert draws.on_device() == draws.on_host()


def test_each_row_has_its_own_mask(cuda_kernels):
    draws = Draws(cuda_kernels, SETTINGS["top-k"], 2001)
    draws.never = [torch.randperm(2001)[: row % 3 * 995].tolist() for row in range(ROWS)]
    assert draws.on_device() == draws.on_host()


@pytest.mark.parametrize(("vocabulary", "count"), [(2001, 0), (2001, 20), (128256, 5), (128256, 20)])
def test_log_probabilities_are_the_models_own(cuda_kernels, vocabulary, count):
    draws = Draws(cuda_kernels, {"logprobs": count, "repetition_penalty": 1.5, "temperature": 2}, vocabulary)
    draws.logits[::2, :100] -= 7  # which leaves the likeliest scattered
    draws.logits[:, [3, 35, 1027, vocabulary - 1]] = 5
    draws.logits[1, 1024:2048] = -torch.inf
    tokens = draws.on_device()
    for logits, token, sample in zip(draws.logits.numpy(), tokens, draws.samples, strict=True):
        expected = logprobs_of(logits, token, count)
        assert sample.logprob == pytest.approx(expected.logprob, abs=1e-4)
        assert list(dict(sample.alternatives)) == list(dict(expected.alternatives))
        assert dict(sample.alternatives) == pytest.approx(dict(expected.alternatives), abs=1e-4)


@pytest.mark.parametrize("name", ["repetition", "story", "Mirostat"])
def test_drafts_each_see_the_history_as_it_was(cuda_kernels, name):
    draws = Draws(cuda_kernels, SETTINGS[name], 2001)
    draws.slots, draws.positions = [3] * 8 + [5] * (ROWS - 8), list(range(800, 800 + ROWS))
    assert draws.on_device() == draws.on_host()


@pytest.mark.parametrize("name", ["greedy", "all three", "story"])
def test_logits_that_are_not_numbers_are_reported(cuda_kernels, name):
    draws = Draws(cuda_kernels, SETTINGS[name] | {"logprobs": 3}, 2001)
    expected = [-1] * 4 + draws.on_host()[4:]
    draws.logits[0], draws.logits[1] = torch.nan, -torch.inf
    draws.logits[2, 5], draws.logits[3, 1999] = torch.inf, torch.nan
    assert draws.on_device() == expected
