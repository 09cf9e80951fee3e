"""A conversation is never read twice, and what comes from any tier is what a cold run would give."""

import math
import mmap
import os
import struct
import sys
import time

import msgspec
import pytest

from fireside.engine.kv_cache.page_files import PageFiles, Record
from fireside.engine_api.messages import Failed, PrefillProgress, Priority, TokenDelta
from fireside.errors import DeviceError, FiresideError, OptionError
from tests.engine.harness import ask, assert_matches_cold_run, random_prompt, send
from tests.support.server import wait_for
from tests.support.tiny import write_tiny_model

RECORD = Record(b"", b"", (1, 2), {"": math.inf}, 0)
SMALL_POOL = {"context": 128, "cache_tokens": 128}


def first_turn(engine, seed=0, **settings):
    """Returns the next turn's prompt, of which all but the last reply token and five new ones is cached."""
    prompt = random_prompt(100, seed)
    return prompt + ask(engine, prompt, **settings).tokens + random_prompt(5, 99)


CACHED = 100 + 7


def files(folder):
    return sorted(folder.glob("*.page"))


def wait_for_files(folder, count):
    wait_for(lambda: len(files(folder)) >= count)


def test_the_next_turn_reads_only_new_tokens(start, backend):
    engine = start(backend)
    answer = ask(engine, first_turn(engine), logprobs=5)
    assert answer.cached_tokens == CACHED
    status = engine.status()
    assert (status.reused_tokens, status.read_tokens, status.generated_tokens) == (CACHED, 100 + 6, 16)
    assert_matches_cold_run(engine, answer, backend)


@pytest.mark.parametrize("kept", [1, 31, 32, 33, 70, 99])
def test_an_edit_reuses_everything_before_it_and_spares_the_original(start, backend, kept):
    engine = start(backend)
    original = first_turn(engine)
    edited = ask(engine, original[:kept] + [300] * 20, logprobs=5)
    assert edited.cached_tokens == kept
    assert_matches_cold_run(engine, edited, backend)
    again = ask(engine, original, logprobs=5)
    assert again.cached_tokens == CACHED
    assert_matches_cold_run(engine, again, backend)


@pytest.mark.parametrize("cache_bits", [16, 8])
def test_pages_come_back_from_host_memory(start, backend, cache_bits):
    engine = start(backend, cache_bits=cache_bits, **SMALL_POOL)
    prompts = [first_turn(engine, seed) for seed in range(4)]
    assert engine.status().host_cache_bytes > 0
    answer = ask(engine, prompts[0], logprobs=5)
    assert answer.cached_tokens == CACHED
    assert_matches_cold_run(engine, answer, backend)


def test_pages_come_back_from_disk_after_a_restart(start, backend, tmp_path):
    engine = start(backend, cache_folder=tmp_path)
    prompt = first_turn(engine)
    engine.close()
    engine = start(backend, cache_folder=tmp_path)
    answer = ask(engine, prompt, logprobs=5)
    assert answer.cached_tokens == CACHED
    assert_matches_cold_run(engine, answer, backend)


def wait_for_cached_tokens(engine, tokens):
    wait_for(lambda: engine.status().cached_tokens == tokens, seconds=20)


def test_a_start_brings_back_the_conversation_that_this_model_last_used(start, backend, tmp_path):
    engine = start(backend, cache_folder=tmp_path)
    ask(engine, random_prompt(40, 1), max_tokens=1, owner="older")
    prompt = first_turn(engine, owner="last")
    ask(engine, random_prompt(20, 3), priority=Priority.PREFETCH, owner="last")  # as its next window is
    engine.close()
    other = start(backend, cache_folder=tmp_path, cache_bits=8)
    ask(other, random_prompt(70, 2), max_tokens=1)
    other.close()

    engine = start(backend, cache_folder=tmp_path)
    wait_for_cached_tokens(engine, 128 + 32)
    for path in files(tmp_path):
        path.unlink()
    answer = ask(engine, prompt, logprobs=5)
    assert answer.cached_tokens == CACHED
    assert_matches_cold_run(engine, answer, backend)


def test_pages_brought_back_in_vain_give_up_their_blocks_and_stay_on_disk(start, tmp_path):
    engine = start(cache_folder=tmp_path)
    prompt = first_turn(engine)
    engine.close()
    engine = start(cache_folder=tmp_path)
    wait_for_cached_tokens(engine, 128)
    ask(engine, random_prompt(70, 2), max_tokens=1)
    assert engine.status().cached_tokens == 128
    assert ask(engine, prompt).cached_tokens == CACHED


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="cannot take a file out of the system's cache")
@pytest.mark.parametrize("layer_bytes", [8192, 768], ids=["whole sectors", "parts of sectors"])
@pytest.mark.parametrize("is_conda", [False, True], ids=["this Python", "built for an old glibc"])
def test_a_file_that_the_system_has_not_cached_is_read_and_checked(tmp_path, monkeypatch, layer_bytes, is_conda):
    if is_conda:
        monkeypatch.delattr(os, "RWF_NOWAIT", raising=False)
    pages, record, data = PageFiles(tmp_path), RECORD, os.urandom(2 * layer_bytes)
    pages.write(record, [memoryview(data)])
    (path,), memory = files(tmp_path), memoryview(mmap.mmap(-1, len(data)))

    def read_after_writing(start):
        with path.open("r+b", buffering=0) as file:
            file.write(start)
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return pages.read(record.page().name, [memory[:layer_bytes], memory[layer_bytes:]])

    assert read_after_writing(b"")
    assert memory == data
    assert not read_after_writing(bytes([data[0] ^ 1]))


def test_no_name_of_a_page_is_interned_which_python_3_12_would_never_free(tmp_path, monkeypatch):
    pages, record, interned = PageFiles(tmp_path), RECORD, []
    monkeypatch.setattr(sys, "intern", lambda text: interned.append(text) or text)
    assert pages.write(record, [memoryview(b"page")])
    pages.update(record)
    assert pages.read(record.page().name, [memoryview(bytearray(4))])
    assert [page.name for page, _ in pages.scan()] == [record.page().name]
    pages.delete(record.page().name)
    assert not [text for text in interned if record.page().name in text]
    assert not files(tmp_path)


def test_full_pages_reach_the_disk_while_idle_and_so_outlive_a_crash(start, tmp_path):
    engine = start(cache_folder=tmp_path)
    prompt = first_turn(engine)
    wait_for_files(tmp_path, 3)
    engine.forget("nobody")  # waits for the last write
    assert ask(start(cache_folder=tmp_path), prompt).cached_tokens == 96


def test_an_evicted_page_with_no_tier_is_read_again(start, backend):
    engine = start(backend, host_cache_gb=0, **SMALL_POOL)
    prompt, _ = first_turn(engine, 0), first_turn(engine, 1)
    answer = ask(engine, prompt, logprobs=5)
    assert answer.cached_tokens == 0
    assert_matches_cold_run(engine, answer, backend)


def test_tiers_keep_to_their_budgets_and_drop_the_least_recently_used(start, tmp_path):
    page_bytes = start(**SMALL_POOL).info.cache_bytes // 4
    options = {"cache_folder": tmp_path, "disk_cache_gb": 12.5 * page_bytes / 1e9, "host_cache_gb": 0, **SMALL_POOL}
    prompts = []
    for seed in (0, 1, 2, 0, 3):
        engine = start(**options)
        prompts.append(first_turn(engine, seed))
        engine.close()
    assert len(files(tmp_path)) == 12
    on_disk = {page.tokens for page, _ in PageFiles(tmp_path).scan()}
    assert [tuple(prompt[:32]) in on_disk for prompt in prompts] == [True, False, True, True, True]


DAMAGE = {
    "a flipped bit": lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
    "cut short": lambda data: data[: len(data) // 2],
    "cut at the start": lambda data: data[1000:],
    "empty": lambda _: b"",
    "a changed record": lambda data: data[:-70] + bytes(20) + data[-50:],
    "gone": None,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("when", ["before the start", "while running"])
def test_a_damaged_page_is_dropped_and_computed_again(start, tmp_path, damage, when):
    engine = start(cache_folder=tmp_path)
    prompt = first_turn(engine)
    engine.close()
    second = next(page for page, _ in PageFiles(tmp_path).scan() if list(page.tokens) == prompt[32:64])
    path = tmp_path / f"{second.name}.page"
    if when == "while running":
        engine = start(cache_folder=tmp_path, **SMALL_POOL)
        first_turn(engine, seed=1)  # takes the place of whatever the start has brought back
    path.write_bytes(DAMAGE[damage](path.read_bytes())) if DAMAGE[damage] else path.unlink()
    if when == "before the start":
        engine = start(cache_folder=tmp_path)

    answer = ask(engine, prompt, logprobs=5)
    still_sound = (damage, when) == ("a changed record", "while running")
    assert answer.cached_tokens == (CACHED if still_sound else 32)
    assert_matches_cold_run(engine, answer, "cpu")


def test_an_engine_starts_while_another_deletes_pages(start, tmp_path):
    (tmp_path / "listed.page").symlink_to(tmp_path / "gone")  # is listed, but is not there when it is looked at
    assert len(ask(start(cache_folder=tmp_path), [5]).tokens) == 8


def test_a_folder_that_cannot_be_written_costs_only_the_disk_tier(start, tmp_path):
    (tmp_path / "file").touch()
    engine = start(cache_folder=tmp_path / "file" / "pages", **SMALL_POOL)
    prompts = [first_turn(engine, seed) for seed in range(3)]
    assert ask(engine, prompts[0]).cached_tokens == CACHED


@pytest.mark.parametrize("change", [{"rope_theta": 5e5}, {"cache_bits": 8}, {"bits": 8}, {"kernels": "reference"}, {}])
def test_pages_of_other_weights_or_settings_are_not_used(start, tmp_path, change):
    engine = start(cache_folder=tmp_path / "pages")
    prompt = first_turn(engine)
    engine.close()
    other = change or {"model": write_tiny_model(tmp_path / "other", seed=1)}
    assert ask(start(cache_folder=tmp_path / "pages", **other), prompt).cached_tokens == 0


def test_pages_are_shared_only_under_one_cache_salt(start):
    engine = start()
    prompt = first_turn(engine, cache_salt="ann", owner="a")
    assert ask(engine, prompt, cache_salt="bob", owner="b").cached_tokens == 0
    assert ask(engine, prompt, cache_salt="ann", owner="c").cached_tokens == CACHED


@pytest.mark.parametrize("how", ["same engine", "after a restart", "another model", "no engine"])
def test_forgetting_deletes_a_conversations_pages_but_not_those_that_another_uses(start, tmp_path, how):
    engine = start(cache_folder=tmp_path)
    system = random_prompt(64, 7)
    secret, other = system + random_prompt(70, 1), system + random_prompt(70, 2)
    ask(engine, secret, owner="secret")
    wait_for_files(tmp_path, 4)
    ask(engine, secret + random_prompt(70, 3), owner="fork")
    ask(engine, other, owner="other")
    if how != "same engine":
        engine.close()
    if how == "no engine":
        PageFiles(tmp_path).forget("secret", "fork")
    else:
        if how != "same engine":
            engine = start(cache_folder=tmp_path, **({"bits": 8} if how == "another model" else {}))
        engine.forget("secret", "fork")
        engine.close()

    assert all(set(page.owners) == {"other"} for page, _ in PageFiles(tmp_path).scan())
    engine = start(cache_folder=tmp_path)
    assert ask(engine, other, owner="other").cached_tokens == len(other) - 1
    assert ask(engine, secret, priority=Priority.BACKGROUND, owner="other").cached_tokens == len(system)
    engine.forget("other")
    assert files(tmp_path) == []
    assert engine.status().cached_tokens == 0


@pytest.mark.parametrize("pool", [{}, SMALL_POOL], ids=["kept on the device", "evicted"])
def test_a_request_that_may_not_be_stored_is_cached_in_memory_alone(start, tmp_path, pool):
    engine = start(cache_folder=tmp_path, **pool)
    prompts = [first_turn(engine, seed, cache_ttl=0) for seed in range(3)]
    assert ask(engine, prompts[0], cache_ttl=0).cached_tokens == CACHED
    engine.close()
    assert not files(tmp_path)


def test_a_shared_page_leaves_the_disk_with_the_last_owner_that_may_store_it(start, tmp_path):
    engine = start(cache_folder=tmp_path)
    prompt = first_turn(engine, owner="chat")
    ask(engine, prompt + random_prompt(70, 5), owner="api", cache_ttl=0)
    wait_for_files(tmp_path, 3)
    engine.forget("chat")
    assert not files(tmp_path)
    assert ask(engine, prompt, owner="api", cache_ttl=0).cached_tokens == len(prompt) - 1


@pytest.mark.parametrize("when", ["while idle", "while stopped"])
def test_pages_expire(start, tmp_path, monkeypatch, when):
    monkeypatch.setattr("fireside.engine.kv_cache.tiers.EXPIRY_SECONDS", 0.01)
    engine = start(cache_folder=tmp_path)
    ask(engine, random_prompt(64, 1), max_tokens=1, owner="chat")
    ask(engine, random_prompt(96, 2), max_tokens=1, owner="api", cache_ttl=3600)
    wait_for_files(tmp_path, 5)
    engine.forget("nobody")  # waits for the last write
    if when == "while stopped":
        engine.close()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3601)
    if when == "while stopped":
        start(cache_folder=tmp_path)
    wait_for(lambda: len(files(tmp_path)) == 2, seconds=20)
    assert [set(page.owners) for page, _ in PageFiles(tmp_path).scan()] == [{"chat"}] * 2


@pytest.mark.parametrize("shared", [0, 35], ids=["in a block that is used again", "in a copy of its page"])
def test_no_keys_or_values_of_a_forgotten_conversation_stay_behind_a_shorter_page(start, tmp_path, shared):
    def pages_left(secret, folder):
        engine = start(cache_folder=folder, context=64, cache_tokens=64 if not shared else 128)
        ask(engine, random_prompt(shared) + secret[shared:], max_tokens=1, owner="secret")
        ask(engine, [*random_prompt(shared), 300, 301], max_tokens=1, owner="other")
        engine.forget("secret")
        engine.close()
        return {
            path.name: path.read_bytes()[: engine.info.cache_bytes // engine.info.plan.pages] for path in files(folder)
        }

    assert pages_left(random_prompt(60, 1), tmp_path / "a") == pages_left(random_prompt(60, 2), tmp_path / "b") != {}


def test_page_files_of_the_first_format_are_dropped(tmp_path):
    record = msgspec.msgpack.encode({"parent": bytes(32), "tokens": [1], "conversations": ["a"], "last_used": 1})
    (tmp_path / f"{'ab' * 16}.page").write_bytes(bytes(100) + record + struct.pack("<I", len(record)))
    assert list(PageFiles(tmp_path).scan()) == files(tmp_path) == []


def test_a_hash_that_stands_in_for_a_token_is_part_of_the_key(tmp_path):
    pages = PageFiles(tmp_path)
    for image in (2**63 + 7, 2**63 + 2**40 + 7):
        pages.write(msgspec.structs.replace(RECORD, tokens=(1, image)), [memoryview(b"page")])
    assert len({page.key for page, _ in pages.scan()}) == 2


def test_a_background_request_leaves_nothing_and_costs_a_conversation_nothing(start):
    engine = start(**SMALL_POOL)
    prompt = first_turn(engine)
    for _ in range(2):
        assert ask(engine, random_prompt(110, 5), priority=Priority.BACKGROUND).cached_tokens == 0
    assert ask(engine, prompt).cached_tokens == CACHED


def test_a_prefetch_generates_nothing_and_makes_the_turn_a_hit(start, backend):
    engine = start(backend)
    warm = ask(engine, random_prompt(90), priority=Priority.PREFETCH)
    assert (warm.tokens, warm.reason) == ([], "stop")
    answer = ask(engine, random_prompt(90) + [300] * 3, logprobs=5)
    assert answer.cached_tokens == 90
    assert_matches_cold_run(engine, answer, backend)


@pytest.mark.parametrize(("priority", "chunk"), [(Priority.PREFETCH, 4), (Priority.BACKGROUND, 8)])
def test_background_work_yields_at_the_next_chunk_and_then_goes_on(start, priority, chunk):
    engine, order, replies = start(prefill_chunk=64), [], []

    def interrupt(event):
        order.append(event)
        if len(order) == 3:
            replies.append(send(engine, random_prompt(10, 1), listener=order.append))

    background = send(engine, random_prompt(400), priority=priority, listener=interrupt).wait()
    reply_events = replies[0].wait().events
    assert order[3 : 3 + len(reply_events)] == reply_events
    progress = [event.computed_tokens for event in background.events if isinstance(event, PrefillProgress)]
    assert progress == list(range(chunk, 400, chunk))


def test_a_message_sent_while_its_draft_is_being_read_takes_over_that_work(start):
    engine, replies = start(prefill_chunk=64), []

    def send_early(event):
        if isinstance(event, PrefillProgress) and event.computed_tokens == 72:
            replies.append(send(engine, random_prompt(210)))

    send(engine, random_prompt(200), priority=Priority.PREFETCH, listener=send_early).wait()
    assert replies[0].wait().cached_tokens == 72


def test_resizing_keeps_the_cache_and_the_replies_in_flight(start, backend):
    engine = start(backend, context=128)
    prompt = first_turn(engine)
    running = send(engine, random_prompt(10, 3), max_tokens=110, logprobs=3).wait(TokenDelta)
    assert engine.resize(400, 32).context == 400
    assert len(running.wait().tokens) == 110
    assert_matches_cold_run(engine, running, backend)
    answer = ask(engine, prompt + random_prompt(200, 4), logprobs=3)
    assert answer.cached_tokens == CACHED
    assert_matches_cold_run(engine, answer, backend)


def test_a_cache_that_cannot_be_had_is_refused_and_changes_nothing(start):
    with pytest.raises(OptionError, match=r"cannot hold a context of 256.*--cache-tokens"):
        start(context=256, cache_tokens=64)
    engine = start()
    prompt = first_turn(engine)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fireside.loader.device_memory.free_host_bytes", lambda: 0)
        with pytest.raises(
            DeviceError, match=r"1000000 tokens needs .* on cpu. The largest that fits is --context \d+"
        ):
            engine.resize(1_000_000, None)
    assert ask(engine, prompt).cached_tokens == CACHED


def test_a_resize_that_the_system_refuses_goes_back_and_loses_no_reply(start, monkeypatch):
    engine = start(context=128)
    prompt = first_turn(engine)
    running = send(engine, random_prompt(10, 3), max_tokens=110, logprobs=3).wait(TokenDelta)

    def refuse_once(*_):
        monkeypatch.undo()
        raise MemoryError

    monkeypatch.setattr("fireside.kernels.cpu.backend.reserve", refuse_once)
    with pytest.raises(DeviceError, match="ran out of memory"):
        engine.resize(400, None)
    assert engine.info.context == 128
    assert len(running.wait().tokens) == 110
    assert_matches_cold_run(engine, running, "cpu")
    assert ask(engine, prompt).cached_tokens == CACHED


def test_a_resize_that_cannot_even_go_back_ends_its_replies_and_the_engine(start, monkeypatch):
    engine = start(context=2048)
    running = send(engine, random_prompt(10, 3), max_tokens=2000).wait(TokenDelta)

    def refuse(*_):
        raise MemoryError

    monkeypatch.setattr("fireside.kernels.cpu.backend.reserve", refuse)
    with pytest.raises(DeviceError, match="no cache left"):
        engine.resize(400, None)
    assert isinstance(running.wait().events[-1], Failed)
    with pytest.raises(FiresideError, match="no cache left"):
        engine.status()
