import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from fireside.engine.sampling.noise import REACH, gumbel_noise
from fireside.engine.sampling.processors.penalties import Penalties
from fireside.engine.sampling.processors.truncation import Truncation
from fireside.engine.sampling.sampler import logprobs_of
from fireside.engine_api.settings import Sampling
from fireside.errors import ModelError
from tests.engine.harness import ask, new_sampler, random_prompt
from tests.support.tiny import write_tiny_model

LOGITS = np.random.default_rng(0).normal(size=40).astype(np.float32) * 2
DRAWS = 4000


def transformers_distribution(temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, typical=1.0):
    from transformers.generation import logits_process as steps

    scores = torch.from_numpy(LOGITS)[None] / temperature
    for wanted, step in [
        (top_k, lambda: steps.TopKLogitsWarper(top_k)),
        (top_p < 1, lambda: steps.TopPLogitsWarper(top_p)),
        (min_p, lambda: steps.MinPLogitsWarper(min_p)),
        (typical < 1, lambda: steps.TypicalLogitsWarper(typical)),
    ]:
        scores = step()(None, scores) if wanted else scores
    return scores.softmax(-1)[0].numpy()


@pytest.mark.parametrize(
    "chosen",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 3},
        {"top_p": 0.7},
        {"min_p": 0.2},
        {"typical": 0.4},
        {"temperature": 2.0, "top_k": 12, "top_p": 0.9, "min_p": 0.05, "typical": 0.8},
    ],
    ids=str,
)
def test_draws_follow_the_distribution_that_transformers_gives(chosen):
    expected = transformers_distribution(**chosen)
    sampler = new_sampler(len(LOGITS), **{"temperature": 1.0, "top_p": 1.0, "seed": 7, **chosen})
    counts = np.bincount([sampler.sample(LOGITS, [0] * (1 + place)) for place in range(DRAWS)], minlength=len(LOGITS))
    assert not counts[expected == 0].any()
    spread = np.sqrt(DRAWS * expected * (1 - expected))
    assert (np.abs(counts - DRAWS * expected) <= 4 * spread + 1).all()


@pytest.mark.parametrize(
    "chosen", [{"temperature": 0}, {"top_k": 1}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-45}]
)
def test_the_narrowest_settings_all_take_the_likeliest_token(chosen):
    assert {new_sampler(len(LOGITS), seed=seed, **chosen).sample(LOGITS, [0]) for seed in range(20)} == {
        LOGITS.argmax()
    }


@pytest.mark.parametrize("spread", [0.1, 2, 6])
@pytest.mark.parametrize("top_p", [0.3, 0.95, 0.999])
def test_top_p_keeps_of_a_large_vocabulary_what_a_whole_sort_would(spread, top_p):
    scores = np.random.default_rng(1).normal(size=50_000).astype(np.float32) * spread
    scores -= scores.max()
    ranked = np.argsort(-scores)
    mass = np.exp(scores[ranked]).cumsum(dtype=np.float64)
    edge = scores[ranked[mass.searchsorted(top_p * mass[-1])]]
    assert np.array_equal(
        Truncation(Sampling(top_p=top_p), None, 0, 0).keep(None, scores, 0), np.flatnonzero(scores >= edge)
    )


def test_noise_is_finite_and_spans_less_than_the_reach():
    noise = gumbel_noise(3, 5, np.arange(2**22))
    assert noise.max() - noise.min() < REACH
    assert noise.mean() == pytest.approx(np.euler_gamma, abs=0.003)


def test_the_repetition_penalty_holds_over_its_range_and_fades_over_its_decay():
    scores = np.array([6, 6, 6, 6, 6, -6, 6], np.float32)
    history = [0, 1, 2, 4, 3, 5, 4]  # 4 is used twice, and pays once
    Penalties(Sampling(repetition_penalty=2, repetition_range=3, repetition_decay=3), None, 0, 0).adjust(
        scores, history
    )
    assert scores.tolist() == pytest.approx([6, 6 / 1.25, 6 / 1.5, 3, 3, -12, 6])


def test_presence_and_frequency_count_only_the_reply():
    scores = np.zeros(4, np.float32)
    Penalties(Sampling(presence_penalty=1, frequency_penalty=0.25), None, 2, 0).adjust(scores, [0, 1, 1, 1, 2])
    assert scores.tolist() == [0, -1.5, -1.25, 0]


def test_biases_bans_and_ignored_end_tokens():
    first, second, third = np.argsort(-LOGITS)[:3].tolist()

    def sample(**chosen):
        return new_sampler(len(LOGITS), end_token=first, temperature=0, **chosen).sample(LOGITS, [0])

    assert sample() == first
    assert sample(ignore_eos=True) == second
    assert sample(banned_tokens=(first, second), logit_bias={first: 100}) == third
    assert sample(logit_bias={int(LOGITS.argmin()): 100}) == LOGITS.argmin()


def test_logits_that_are_not_numbers_are_an_error_and_not_a_token():
    with pytest.raises(ModelError, match="not numbers"):
        new_sampler(2).sample(np.array([0, np.nan], np.float32), [0])


def test_logprobs_are_the_models_own_with_the_likeliest_first():
    expected = torch.from_numpy(LOGITS).log_softmax(0)
    entry = logprobs_of(LOGITS, 4, 3)
    assert entry.logprob == pytest.approx(expected[4].item(), abs=1e-5)
    assert [token for token, _ in entry.alternatives] == expected.topk(3).indices.tolist()
    assert logprobs_of(LOGITS, 4, 0).alternatives == []


def test_a_seed_repeats_a_reply_and_no_seed_does_not(start):
    engine = start()
    seeded, unseeded = ([ask(engine, [9], max_tokens=30, seed=seed).tokens for _ in range(2)] for seed in (-5, None))
    assert seeded[0] == seeded[1]
    assert unseeded[0] != unseeded[1]


@pytest.mark.parametrize("end_token", [0, 2])
def test_any_end_token_ends_the_reply_and_is_not_part_of_it(start, backend, end_token):
    engine = start(backend)
    answer = ask(engine, random_prompt(9), ignore_eos=False, logit_bias={end_token: 100})
    assert (answer.tokens, answer.reason, answer.events[-1].usage.reply_tokens) == ([], "stop", 0)


def test_a_model_that_gives_no_numbers_fails_its_reply_wherever_it_is_sampled(start, backend, tmp_path):
    model = write_tiny_model(tmp_path)
    tensors = load_file(model / "model.safetensors")
    tensors["model.embed_tokens.weight"][77] = torch.nan
    save_file(tensors, model / "model.safetensors")
    engine = start(backend, model)
    answer = ask(engine, [5, 6], logit_bias={77: 100})
    assert answer.tokens == [77]
    assert "not numbers" in answer.events[-1].message
    assert len(ask(engine, [5, 6], banned_tokens=(77,)).tokens) == 8
