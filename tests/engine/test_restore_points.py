"""Models with sliding windows or recurrent state never prefill a conversation twice, and go back exactly."""

import random

import pytest

from fireside.engine.engine import PREFETCH_MARGIN
from fireside.engine.kv_cache.page_files import PageFiles
from fireside.engine.kv_cache.restore_points import SPARSENESS
from fireside.engine_api.messages import Priority, TokenDelta
from fireside.kernels.paging import PAGE_TOKENS, pages_for
from fireside.model.cache_spec import AttentionSpec, cache_bytes, plain_page_bytes, plan_groups
from tests.engine.conversation import FOOTER, HEADER, Conversation
from tests.engine.harness import ask, assert_matches_cold_run, random_prompt, send
from tests.support.families import steady, write_family

WINDOW = 70
SHAPES = {
    "mistral": {"sliding_window": WINDOW},
    "gemma3": {"sliding_window": WINDOW, "head_dim": 32},
    "gemma4_e": {"sliding_window": WINDOW},
    "qwen3_5": {"linear_key_head_dim": 32, "linear_value_head_dim": 32},
    "lfm2": {},
}
ONE_CONTEXT = {"context": 1024, "cache_tokens": 1024, "prefill_chunk": 64}
REPLY = {"max_tokens": 40, "logprobs": 2}
SAID = len(HEADER) + 20 + len(FOOTER) + len(HEADER)  # what `say(20)` adds to a prompt, with the reply's header


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    written = {}

    def model(family):
        if family not in written:
            folder = tmp_path_factory.mktemp(family)
            written[family] = write_family(folder, family, steady, max_position_embeddings=8192, **SHAPES[family])
        return written[family]

    return model


def long_chat(seed=0, tokens=500):
    return Conversation(seed).fill(tokens, lambda: 45)


def prefilled(answer):
    return len(answer.request.prompt) - answer.cached_tokens


@pytest.mark.parametrize("family", SHAPES)
def test_every_way_of_going_on_prefills_what_is_new_and_at_most_a_block(start, models, backend, tmp_path, family):
    def check(chat, new_tokens):
        answer = chat.reply(engine, **REPLY)
        assert prefilled(answer) <= new_tokens + PAGE_TOKENS
        assert_matches_cold_run(engine, answer, backend)

    options = {"model": models(family), "cache_folder": tmp_path, **ONE_CONTEXT}
    engine, chat = start(backend, **options), long_chat()
    chat.reply(engine, **REPLY)
    check(chat.say(20), SAID)  # the next turn
    check(chat.drop(1), 0)  # a swipe
    branch = chat.copy()
    check(chat.drop(2).say(20), SAID)  # an edit
    check(branch.say(20), SAID)  # the other branch
    chat.messages[-1] = chat.messages[-1][:-9]
    check(chat.say(20), SAID)  # after a reply that a stop string cut
    chat.messages[-1] = chat.words(10)
    check(chat.say(20), 15 + SAID)  # after a reply that the template rewrote
    chat.instruction = chat.words(40)
    chat.reply(engine, **REPLY)
    chat.instruction = chat.words(40)
    check(chat, 45 + 40 + len(HEADER))  # another speaker

    chat.instruction = []
    chat.reply(engine, **REPLY)
    long_chat(1, 950).reply(engine, **REPLY)
    check(chat.drop(3).say(20), SAID)  # a switch, and an edit from host memory
    engine.close()
    engine = start(backend, **options)
    check(chat.say(20), SAID)
    engine.close()
    engine = start(backend, **options)
    check(chat.drop(2).say(20), SAID)


@pytest.mark.parametrize("family", ["mistral", "qwen3_5"])
def test_a_long_conversation_keeps_few_restore_points_and_an_old_edit_uses_the_nearest(start, models, tmp_path, family):
    options = {"model": models(family), "cache_folder": tmp_path, "context": 8192, "cache_tokens": 8192}
    engine, chat = start(**options), Conversation(0)
    for _ in range(50):
        chat.say(100).reply(engine, max_tokens=20)
    engine.close()
    groups = [page.group for page, _ in PageFiles(tmp_path).scan()]
    fewest, length = min(map(groups.count, set(groups))), len(chat.prompt)
    assert fewest <= (16 if family == "qwen3_5" else pages_for(length) // 4)

    engine = start(**options)
    for kept in (96, 80, 50, 2):
        edited = chat.copy().drop(100 - kept)
        later_tokens = length - len(edited.prompt)
        answer = edited.say(20).reply(engine, priority=Priority.BACKGROUND, **REPLY)
        assert 0 < answer.cached_tokens >= len(answer.request.prompt) - SAID - PAGE_TOKENS - SPARSENESS * later_tokens


@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_prompts_that_name_no_restore_points_resume_where_they_parted_before(start, models, family):
    engine, document = start(model=models(family)), random_prompt(300)
    answers = [ask(engine, document + [260 + n] * 200, **REPLY) for n in range(3)]
    assert answers[2].cached_tokens == 300
    assert_matches_cold_run(engine, answers[2], "cpu")
    assert prefilled(ask(engine, answers[2].request.prompt)) == 1


def test_a_draft_that_grows_while_it_is_prefetched_is_prefilled_once(start, models):
    engine, chat = start(model=models("qwen3_5")), long_chat()
    chat.reply(engine, **REPLY)
    typed = chat.words(300)
    for length in range(30, 301, 30):
        chat.messages.append(typed[:length])
        assert (
            prefilled(ask(engine, **chat.request(), priority=Priority.PREFETCH)) <= 31 + PREFETCH_MARGIN + PAGE_TOKENS
        )
        chat.drop(1)
    chat.messages.append(typed)
    assert prefilled(chat.reply(engine, **REPLY)) == PREFETCH_MARGIN
    assert prefilled(chat.drop(3).reply(engine, **REPLY)) <= PAGE_TOKENS  # and the turn before is still kept


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", ["mistral", "gemma4_e", "qwen3_5", "lfm2"])
def test_any_mix_of_going_back_gives_the_replies_of_a_cold_run(start, models, backend, tmp_path, family, seed):
    """Few tokens are allowed, so that n-gram drafts are often made, and both they and phrases are often rejected."""
    draw, options = random.Random(seed), {"model": models(family), "cache_folder": tmp_path, **ONE_CONTEXT}
    engine, chats = start(backend, **options), [long_chat(n, 150) for n in range(3)]
    cold = start(backend, models(family), speculate=False, context=1024)
    letters = engine.tokenizer.encode("ab t", add_bos=False)
    space = engine.tokenizer.encode(" ", add_bos=False)
    few_tokens = {"logit_bias": dict.fromkeys(letters, 100.0), "temperature": 0.7}
    saved_steps = 0
    for turn in range(12):
        if draw.random() < 0.15:
            engine.close()
            engine = start(backend, **options)
        running = []
        for chat in draw.sample(chats, draw.randint(1, 3)):
            is_full = len(chat.prompt) > 800
            chat.drop(min(8 if is_full else draw.choice([0, 0, 0, 1, 2, 5]), len(chat.messages) - 1))
            request = (chat.say(draw.randint(1, 50)) if draw.random() < 0.7 else chat).request() | few_tokens
            if draw.random() < 0.3:
                send(engine, **request, priority=Priority.PREFETCH)
            request |= {"seed": turn, "max_tokens": draw.randint(1, 90)}
            request |= draw.choice([{}, {"banned_phrases": ("aba", "b t ta", "b" * 20)}, {"stop": ("bbab",)}])
            request |= draw.choice([{}, {"prompt": request["prompt"] + space, "token_healing": True}])
            request |= draw.choice([{}, {"logprobs": 2}]) if backend != "cuda" else {"logprobs": 2}
            running.append((chat, request, send(engine, **request)))
        _, request, answer = running[0]
        if draw.random() < 0.2 and "banned_phrases" not in request:  # or it might end in a phrase's first tokens
            engine.cancel(answer.wait(TokenDelta).request.id)
        for chat, request, answer in running:
            chat.messages.append(answer.wait().tokens)
            if backend != "cuda":  # where rounding may tip a draw
                expected = ask(cold, **request, cache_salt=str(answer.request.id))
                sent = len(answer.tokens) if answer.reason == "cancelled" else None
                assert answer.tokens == expected.tokens[:sent]
            if answer.logprobs and "token_healing" not in request:
                assert_matches_cold_run(engine, answer, backend)
            if "banned_phrases" not in request:
                saved_steps += len(answer.tokens) - len(answer.pieces)
    assert saved_steps > 0


def test_a_recurrent_model_can_draft_for_another(start, models, monkeypatch):
    monkeypatch.setattr("fireside.engine.speculative.speculator.DRAFT_OVERHEAD", {"cpu": -0.9})
    model, settings = models("qwen3_5"), {"max_tokens": 80, "temperature": 1}
    drafted = ask(start(model=model, draft=str(model)), random_prompt(40), **settings)
    assert drafted.tokens == ask(start(model=model, speculate=False), random_prompt(40), **settings).tokens
    assert len(drafted.pieces) < 40


def test_gemma_4_31b_keeps_32k_tokens_in_4_gib():
    specs = [AttentionSpec(4, 512) if layer % 6 == 5 else AttentionSpec(16, 256, 1024) for layer in range(60)]
    groups = plan_groups(specs, context=32768, chunk=2048, pages=pages_for(32768))
    assert 3.3 * 2**30 < cache_bytes(groups, specs, range(60), plain_page_bytes, 16) <= 4 * 2**30


@pytest.mark.parametrize("family", SHAPES)
def test_the_plan_counts_the_cache_that_is_allocated(start, models, family):
    info = start(model=models(family), **ONE_CONTEXT).info
    assert info.cache_bytes == info.plan.placements[0].cache_bytes


@pytest.mark.parametrize("division", [{"device": "cpu,cpu"}, {"tensor_parallel": 2}], ids=["stages", "ranks"])
@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_a_divided_model_resumes_from_disk(start, models, tmp_path, family, division):
    options = {"model": models(family), "cache_folder": tmp_path, **ONE_CONTEXT, **division}
    engine, chat = start(**options), long_chat()
    chat.reply(engine, **REPLY)
    assert len(engine.info.plan.placements) == 2
    engine.close()
    engine = start(**options)
    answer = chat.drop(2).say(20).reply(engine, **REPLY)
    assert prefilled(answer) <= SAID + PAGE_TOKENS
    assert_matches_cold_run(engine, answer, "cpu")


@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_a_full_tier_gives_up_old_restore_points_before_the_end_of_any_conversation(start, models, family):
    def converse(engine):
        chats = [long_chat(seed) for seed in range(4)]
        for chat in chats:
            chat.reply(engine, **REPLY)
        engine.resize(None, None)  # which empties the device
        return chats, engine.status().host_cache_bytes

    _, everything = converse(start(model=models(family), **ONE_CONTEXT))
    engine = start(model=models(family), host_cache_gb=0.75 * everything / 1e9, **ONE_CONTEXT)
    chats, kept = converse(engine)
    assert kept < 0.76 * everything
    assert prefilled(chats[0].say(20).reply(engine, **REPLY)) <= SAID + PAGE_TOKENS
