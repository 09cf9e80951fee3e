"""Whatever else the engine is doing, a reply is the one that it would have been alone."""

import pytest

from fireside.engine.scheduler import SLOTS
from fireside.engine_api.messages import Failed, Finished, PrefillProgress, TokenDelta, Waiting
from fireside.errors import ContextLengthError, FiresideError, OptionError
from fireside.kernels.paging import PAGE_TOKENS
from fireside.model.cache_spec import pages_to_run
from fireside.model.families import read_family
from tests.engine.harness import ask, assert_matches_cold_run, hold, random_prompt, send
from tests.support.families import write_family
from tests.support.tiny import write_tiny_model


def test_batched_logits_match_a_cold_run(start, backend):
    engine = start(backend, prefill_chunk=48)
    release = hold(engine)
    answers = [send(engine, random_prompt(length, length), logprobs=5) for length in (1, 2, 31, 32, 33, 100, 300)]
    release.set()
    for answer in answers:
        assert_matches_cold_run(engine, answer.wait(), backend)


@pytest.mark.parametrize("backend", ["cpu", "run-ahead"])
def test_each_reply_has_its_own_settings_and_random_state(start, backend):
    settings = [
        {"seed": 1},
        {"seed": 2},
        {"temperature": 0},
        {"top_k": 5, "repetition_penalty": 1.5, "frequency_penalty": 0.5},
        {"typical": 0.5},
    ]
    alone = [ask(start(), random_prompt(20), max_tokens=50, **each).tokens for each in settings]
    engine = start(backend)
    release = hold(engine)
    together = [send(engine, random_prompt(20), max_tokens=50, **each) for each in settings]
    release.set()
    assert [answer.wait().tokens for answer in together] == alone
    assert len({tuple(tokens) for tokens in alone}) == len(settings)


def test_the_device_samples_what_the_host_would(start, backend):
    engine = start(backend, speculate=False)
    settings = {"max_tokens": 40, "repetition_penalty": 1.3, "presence_penalty": 0.5, "banned_tokens": (7, 8)}
    on_device = ask(engine, random_prompt(40), cache_salt="a", **settings)
    on_host = ask(engine, random_prompt(40), cache_salt="b", logprobs=0, **settings)
    assert on_device.tokens == on_host.tokens


def test_act_order_weights_read_a_prompt_alike_in_any_chunks(start, backend, tmp_path):
    model = write_tiny_model(tmp_path, gptq_bits=4, act_order=True, symmetric=False)
    whole = start(backend, model, bits="auto")
    for chunk in (1, 7, 64):
        engine = start(backend, model, bits="auto", prefill_chunk=chunk)
        assert_matches_cold_run(whole, ask(engine, random_prompt(150), logprobs=5), backend)


def test_a_long_prompt_does_not_stall_a_running_reply(start, backend):
    engine, order = start(backend, prefill_chunk=64, speculate=False), []
    release = hold(engine)
    running = send(engine, random_prompt(4), max_tokens=200, listener=order.append)
    long = send(engine, random_prompt(400, 1), listener=order.append)
    release.set()
    running.wait(), long.wait()
    readings = [place for place, event in enumerate(order) if isinstance(event, PrefillProgress)]
    assert len(readings) > (5 if backend == "cuda" else 20)  # a GPU's chunk grows while its steps are short
    assert all(isinstance(order[place - 1], TokenDelta) for place in readings)
    assert [order[place].computed_tokens for place in readings] == sorted(
        {order[place].computed_tokens for place in readings}
    )


def test_requests_wait_when_pages_run_short(start, backend):
    engine = start(backend, context=128, cache_tokens=128)
    release = hold(engine)
    answers = [send(engine, random_prompt(20 + n, n), max_tokens=90, logprobs=1 if n % 2 else None) for n in range(6)]
    release.set()
    assert [len(answer.wait().tokens) for answer in answers] == [90] * 6
    for answer in answers[1::2]:
        assert_matches_cold_run(engine, answer, backend)
    assert engine.status().active_tokens == 0


def test_more_requests_than_slots(start, backend):
    engine = start(backend)
    release = hold(engine)
    answers = [send(engine, random_prompt(3, n), max_tokens=3) for n in range(SLOTS + 9)]
    release.set()
    assert all(len(answer.wait().tokens) == 3 for answer in answers)
    places = [[event.position for event in answer.events if isinstance(event, Waiting)] for answer in answers]
    assert places == [[]] * SLOTS + [[place, 0] for place in range(1, 10)]


def test_requests_that_begin_alike_read_that_part_once(start):
    engine = start()
    release = hold(engine)
    answers = [send(engine, random_prompt(128) + random_prompt(5, n + 1)) for n in range(4)]
    release.set()
    assert [answer.wait().cached_tokens for answer in answers] == [0, 128, 128, 128]


@pytest.mark.parametrize("moment", [None, PrefillProgress, TokenDelta], ids=["waiting", "reading", "writing"])
def test_cancelling_frees_every_page(start, backend, moment):
    engine = start(backend, prefill_chunk=16)

    def cancel_at_the_moment(event):
        if moment and isinstance(event, moment):
            engine.cancel(event.request)

    release = hold(engine)
    answer = send(engine, random_prompt(100), max_tokens=300, listener=cancel_at_the_moment)
    if not moment:
        engine.cancel(answer.request.id)
    release.set()
    assert answer.wait().reason == "cancelled"
    assert len(answer.tokens) < 20
    status = engine.status()
    assert (status.running, status.waiting, status.active_tokens) == (0, 0, 0)
    assert_matches_cold_run(engine, ask(engine, random_prompt(100) + answer.tokens, logprobs=3), backend)
    assert answer.queue.empty()


@pytest.mark.parametrize("cached", [False, True])
def test_prompts_at_the_edge_of_the_context(start, backend, cached):
    engine = start(backend, context=100, cache_tokens=100)
    if cached:
        ask(engine, random_prompt(98))
    last = ask(engine, random_prompt(99))
    assert (len(last.tokens), last.reason, last.cached_tokens) == (1, "context", 98 if cached else 0)
    for length in (100, 101):
        with pytest.raises(ContextLengthError, match=f"{length} tokens.*context of 100.*raise --context"):
            send(engine, random_prompt(length))


@pytest.mark.parametrize(
    ("prompt", "sampling", "message"),
    [
        ([], {}, "prompt is empty"),
        ([5, 320], {}, "no token 320"),
        ([-1], {}, "no token -1"),
        ([5], {"banned_tokens": (999,)}, "Token 999"),
        ([5], {"banned_tokens": tuple(range(320))}, "Every token is banned"),
    ],
)
def test_bad_requests_are_refused_at_once(start, prompt, sampling, message):
    with pytest.raises(OptionError, match=message):
        send(start(), prompt, **sampling)


def test_a_failed_step_ends_its_requests_and_leaves_the_engine_usable(start, monkeypatch):
    engine = start()
    with monkeypatch.context() as patch:
        patch.setattr("fireside.model.decoder.Decoder.forward", lambda *_: (_ for _ in ()).throw(MemoryError()))
        failure = ask(engine, random_prompt(70)).events[-1]
    assert isinstance(failure, Failed)
    assert "out of memory" in failure.message
    again = ask(engine, random_prompt(70), logprobs=3)
    assert again.cached_tokens == 0
    assert_matches_cold_run(engine, again, "cpu")


def test_closing_ends_open_requests(start):
    engine = start()
    answer = send(engine, random_prompt(5), max_tokens=None, listener=lambda _: engine.close())
    assert isinstance(answer.wait().events[-1], Finished)
    assert answer.reason == "cancelled"
    with pytest.raises(FiresideError, match="closed"):
        send(engine, [5])


@pytest.mark.parametrize("family", ["lfm2", "gemma2"])
def test_a_cache_sized_for_so_many_runs_them_at_once(start, tmp_path, family):
    folder = write_family(tmp_path, family, max_position_embeddings=2048)
    pages = pages_to_run(read_family(folder / "model.safetensors").config().cache_specs, 2048, 24, 48)
    engine, order = start(model=folder, cache_tokens=pages * PAGE_TOKENS, speculate=False), []
    release = hold(engine)
    answers = [send(engine, random_prompt(8, n), max_tokens=40, listener=order.append) for n in range(24)]
    release.set()
    requests = [answer.wait().request.id for answer in answers]
    deltas = [event.request for event in order if isinstance(event, TokenDelta)]
    assert sorted(deltas[:24]) == sorted(deltas[-24:]) == requests
