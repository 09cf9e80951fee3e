"""Drives a real engine, on any backend, and collects what it says."""

import itertools
import random
import threading
from dataclasses import dataclass, field, replace
from queue import SimpleQueue

import numpy as np
import pytest
import torch

from fireside.engine.engine import Engine, LoadedModel
from fireside.engine.sampling.sampler import Sampler, logprobs_of
from fireside.engine_api.messages import Failed, Finished, GenerationRequest, TokenDelta
from fireside.engine_api.settings import Sampling
from fireside.kernels.sampling import Sample
from fireside.loader.loading import load_model
from fireside.options import ModelOptions
from fireside.text.tokenizer import Tokenizer, load_tokenizer
from fireside.text.vocabulary import Vocabulary

# "run-ahead" is the CPU with a stand-in for a GPU's sampler, so that CI takes the engine's GPU path too.
BACKENDS = ["cpu", "run-ahead", pytest.param("cuda", marks=pytest.mark.cuda)]
# The most that a log-probability may move by rounding. CPU rows do not depend on their batch; GPU ones are 16-bit.
ROUNDING = {"cpu": 1e-4, "run-ahead": 1e-4, "cuda": 0.1}

_request_ids = itertools.count()


def random_prompt(length, seed=0):
    return random.Random(seed).choices(range(3, 259), k=length)


def new_sampler(vocabulary, end_token=None, prompt_tokens=0, **sampling):
    """For a vocabulary in which token 0 is a line break and the others are letters."""
    pieces = [b"\n", *(b"w" for _ in range(1, vocabulary))]
    tokenizer = Tokenizer(Vocabulary(pieces, list, {}, eos_id=end_token))
    return Sampler(Sampling(**{"seed": 1, **sampling}), prompt_tokens, tokenizer, vocabulary, None)


def open_engine(folder, backend="cpu", cache_folder=None, **options):
    options = ModelOptions(**{"device": "cuda" if backend == "cuda" else "cpu", "bits": 16, **options})
    if backend != "run-ahead":
        return Engine(str(folder), options, cache_folder=cache_folder)
    decoder, info = load_model(str(folder), options)
    first, *others = decoder.stages
    decoder = replace(decoder, stages=[replace(first, kernels=_WithSampler(first.kernels)), *others])
    return Engine(LoadedModel(decoder, info, load_tokenizer(folder)), options, cache_folder=cache_folder)


@dataclass
class Answer:
    request: GenerationRequest
    queue: SimpleQueue = field(default_factory=SimpleQueue)
    events: list = field(default_factory=list)

    def wait(self, kind=Finished | Failed):
        while not (self.events and isinstance(self.events[-1], kind)):
            self.events.append(self.queue.get(timeout=120))
        return self

    @property
    def pieces(self):
        return [event for event in self.events if isinstance(event, TokenDelta)]

    @property
    def tokens(self):
        return [token for piece in self.pieces for token in piece.token_ids]

    @property
    def text(self):
        return "".join(piece.text for piece in self.pieces)

    @property
    def logprobs(self):
        return [entry for piece in self.pieces for entry in piece.logprobs]

    @property
    def reason(self):
        return self.events[-1].reason

    @property
    def cached_tokens(self):
        return self.events[-1].usage.cached_tokens


def send(engine, prompt, *, listener=None, **settings):
    """`settings` are fields of the request, or else of its sampling."""
    fields = {name: settings.pop(name) for name in GenerationRequest.__struct_fields__ if name in settings}
    sampling = Sampling(**{"max_tokens": 8, "ignore_eos": True, "seed": 1, **settings})
    request = GenerationRequest(id=next(_request_ids), prompt=prompt, sampling=sampling, **fields)
    answer = Answer(request)

    def emit(event):
        if listener:
            listener(event)
        answer.queue.put(event)

    engine.submit(request, emit)
    return answer


def ask(engine, prompt, **settings):
    return send(engine, prompt, **settings).wait()


def hold(engine):
    """Stops the engine's thread until the returned event is set, so that requests arrive together."""
    release, held = threading.Event(), threading.Event()
    send(engine, [5], max_tokens=1, cache_salt="hold", listener=lambda _: (held.set(), release.wait()))
    held.wait()
    return release


def assert_matches_cold_run(engine, answer, backend):
    """The log-probabilities that a reply reported are those of its tokens read from cold, in one piece."""
    prompt = answer.request.prompt
    cold = torch.from_numpy(engine.logits(prompt + answer.tokens[:-1])).log_softmax(-1)[len(prompt) - 1 :]
    assert len(answer.logprobs) == len(cold) > 0
    for entry, expected in zip(answer.logprobs, cold, strict=True):
        tokens, logprobs = zip((entry.token_id, entry.logprob), *entry.alternatives, strict=True)
        assert logprobs == pytest.approx(expected[list(tokens)].tolist(), abs=ROUNDING[backend])


class _WithSampler:
    def __init__(self, kernels):
        self._kernels, self.new_sampler = kernels, _TableSampler

    def __getattr__(self, name):
        return getattr(self._kernels, name)


class _TableSampler:
    """Samples as a device does: from nothing but the token table, the settings and the draws, and into the table."""

    def __init__(self, token_table, spellings, end_ids):
        self._table, self._vocabulary, self._settings = token_table, len(spellings), {}
        self._tokenizer = Tokenizer(Vocabulary(spellings, list, {}))
        self._tokenizer.end_ids = end_ids

    def configure(self, slot, settings):
        self._settings[slot] = settings

    def launch(self, logits, draws, positions=None):
        if positions is not None:
            draws = [draw._replace(position=int(positions[draw.row])) for draw in draws]
        samples, limits = [], {}
        for row, slot, position, mask, limit in draws:
            sample = self._sample(logits[row].numpy(), slot, position, mask, limits.setdefault(slot, limit))
            limits[slot] -= self._settings[slot].mirostat_eta * (sample.surprise - self._settings[slot].mirostat_tau)
            samples.append(sample)
        for draw, sample in zip(draws, samples, strict=True):
            self._table[draw.slot, draw.position + 1] = max(sample.token, 0)
        return lambda: samples

    def _sample(self, logits, slot, position, mask, limit):
        if not np.isfinite(logits.max()):
            return Sample(-1)
        chosen, surprises = self._settings[slot], [0.0]
        shared = {name: value for name, value in vars(chosen).items() if name in Sampling.__struct_fields__}
        breakers = tuple(breaker.decode() for breaker in chosen.breakers)
        settings = Sampling(logit_bias=chosen.biases, dry_breakers=breakers, **shared)
        sampler = Sampler(settings, chosen.prompt_tokens, self._tokenizer, self._vocabulary)
        if mirostat := sampler._mirostat:
            mirostat.limit, mirostat.note_surprise = lambda _: limit, lambda bits, _: surprises.append(bits)
        masked = logits if mask is None else np.where(mask, logits, -np.inf)
        token = sampler.draft(masked, self._table[slot, : position + 1].tolist())
        logprobs = logprobs_of(logits, token, chosen.logprobs or 0)
        return Sample(token, surprises[-1], logprobs.logprob, logprobs.alternatives)
