from collections.abc import Sequence
from random import Random

import pytest

from fireside.errors import ContextLengthError
from fireside.text.chat_format import load_chat_format
from fireside.text.messages import Message
from fireside.text.window import fit, prefetch_prompt

WORDS = ["the", "fire", "burned", "low", "and", "a", "little", "boat", "story", "about", "weather", "time"]
SYSTEM = Message("system", "Be brief.")
LIMITS = {"context": 1024, "reply_tokens": 128}
BUDGET = 1024 - 128


@pytest.fixture(scope="module")
def chatml(small_model, tokenizers):
    return load_chat_format(small_model, tokenizers["byte-level"])


def words(count, random=None):
    """As many tokens too, for the small model."""
    return " ".join((random or Random(count)).choices(WORDS, k=count))


def shared_length(ours, theirs):
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(ours), len(theirs)))


def history(turns, size=20):
    pairs = [(Message("user", words(size)), Message("assistant", words(size))) for _ in range(turns)]
    return [SYSTEM, *(message for pair in pairs for message in pair)][:-1]


@pytest.mark.parametrize(
    ("kind", "name", "pin_system", "seed"),
    [
        ("byte-level", None, True, 0),
        ("byte-level", None, True, 1),
        ("byte-level", "plain", False, 2),
        ("sentencepiece", "llama2", True, 3),
        ("legacy", "mistral", True, 4),
    ],
)
def test_a_long_chat_never_rereads_what_could_be_read_ahead(
    small_model, tokenizers, generate, kind, name, pin_system, seed
):
    chat_format, random = load_chat_format(small_model, tokenizers[kind], name), Random(seed)
    messages, start, next_start, cached, steps = [SYSTEM], 0, None, [], []
    for _ in range(100):
        messages.append(Message("user", words(random.choice([1, 3, 10, 10, 30, 90]), random)))
        window = fit(chat_format, messages, start=start, pin_system=pin_system, **LIMITS)
        assert len(window.prompt) <= BUDGET
        assert (SYSTEM.content in chat_format.tokenizer.decode(window.prompt)) == (pin_system or not window.start)
        if window.start != start:
            assert window.start == next_start
            assert messages[window.start].role == "user"
            steps.append(len(window.prompt))
        elif next_start is not None:
            assert window.next_start == next_start
        if cached:
            unread = len(window.prompt) - max(shared_length(window.prompt, ids) for ids in cached)
            assert unread <= chat_format.count(messages[-1], 1024) + 16
        assert fit(chat_format, messages, start=window.start, pin_system=pin_system, **LIMITS) == window

        reply = words(random.choice([2, 10, 20, 40]), random)
        ids = generate(chat_format.tokenizer, " " + reply, random)
        messages.append(Message("assistant", reply, token_ids=ids))
        start, next_start, cached = window.start, window.next_start, [window.prompt + ids]
        if next_start is not None:
            cached.append(prefetch_prompt(chat_format, [SYSTEM] * pin_system + messages[next_start:]))
    assert 5 < len(steps) < 25
    assert 0.35 * 1024 < sum(steps) / len(steps) < 0.6 * 1024


def test_a_short_chat_is_whole(chatml):
    assert fit(chatml, history(2), start=0, **LIMITS) == (chatml.encode(history(2)), 0, None)
    for messages in ([], [SYSTEM]):
        assert fit(chatml, messages, start=5, **LIMITS) == (chatml.encode(messages), 0, None)


def test_the_window_moves_exactly_when_the_reply_loses_its_room(chatml):
    messages = history(10)
    size = len(chatml.encode(messages))
    assert fit(chatml, messages, context=size + 50, reply_tokens=50, start=0).start == 0
    assert fit(chatml, messages, context=size + 49, reply_tokens=50, start=0).start > 0


@pytest.mark.parametrize("start", [-3, 0, 1, 2, 100, 170, 198, 199, 200, 10**6])
def test_any_start_gives_a_good_window_that_then_holds(chatml, start):
    messages = history(100)
    window = fit(chatml, messages, start=start, **LIMITS)
    assert 0.3 * BUDGET < len(window.prompt) <= BUDGET
    assert messages[window.start].role == "user"
    assert fit(chatml, messages, start=window.start, **LIMITS) == window


def test_a_larger_context_brings_messages_back(chatml):
    messages = history(100)
    start = fit(chatml, messages, start=0, **LIMITS).start
    assert 0 < fit(chatml, messages, context=4096, reply_tokens=128, start=start).start < start
    assert fit(chatml, messages, context=8192, reply_tokens=128, start=start).start == 0


def test_a_scene_with_no_user_turns_also_steps_in_large_steps(chatml):
    messages, starts = [SYSTEM, Message("user", "Begin.")], [0]
    for _ in range(150):
        messages.append(Message("assistant", words(20)))
        window = fit(chatml, messages, start=starts[-1], **LIMITS)
        assert len(window.prompt) <= BUDGET
        assert window.start == 0 or len(window.prompt) > BUDGET // 5
        starts.append(window.start)
    assert starts == sorted(starts)
    assert 3 < len(set(starts)) < 10


def test_a_large_question_is_kept_though_it_leaves_little_room(chatml):
    question = Message("user", words(950))
    window = fit(chatml, [*history(5), Message("assistant", "Yes."), question], start=0, **LIMITS)
    assert (window.prompt, window.start) == (chatml.encode([SYSTEM, question]), 11)


def test_prompts_around_the_context_get_a_reply_or_a_refusal(chatml):
    messages = [Message("user", words(100))]
    size = len(chatml.encode(messages))
    assert len(fit(chatml, messages, context=size + 1, reply_tokens=64, start=0).prompt) == size
    for context in (size, size - 1):
        with pytest.raises(ContextLengthError, match=f"message takes about 1.. tokens.*context of {context}"):
            fit(chatml, messages, context=context, reply_tokens=64, start=0)


@pytest.mark.parametrize("ending", [[], [Message("assistant", "")], [Message("assistant", "Well,")]])
def test_a_huge_paste_is_refused_without_being_encoded(chatml, monkeypatch, ending):
    encoded, encode = [], chatml.tokenizer.vocabulary.encode
    monkeypatch.setattr(chatml.tokenizer.vocabulary, "encode", lambda text: encoded.append(len(text)) or encode(text))
    messages = [*history(3), Message("user", "word " * 400_000), *ending]
    with pytest.raises(ContextLengthError, match="message takes more than 2,048 tokens"):
        fit(chatml, messages, start=0, continue_last=bool(ending), **LIMITS)
    assert sum(encoded) < 50_000


def test_a_huge_system_prompt_is_named_or_unpinned(chatml):
    messages = [Message("system", words(1100)), Message("user", "Hello")]
    with pytest.raises(ContextLengthError, match="system prompt"):
        fit(chatml, messages, start=0, **LIMITS)
    assert fit(chatml, messages, start=0, pin_system=False, **LIMITS).start == 1


@pytest.mark.parametrize("question_size", [5, 900])
def test_a_reply_that_outgrows_the_context_goes_on_from_its_tail(chatml, generate, question_size):
    tokenizer, random = chatml.tokenizer, Random(0)
    messages, ids, start = [*history(3), Message("assistant", "Yes."), Message("user", words(question_size))], [], 0
    for _ in range(8):
        reply = Message("assistant", tokenizer.decode(ids), token_ids=ids)
        prompt, start, _ = fit(chatml, [*messages, reply], start=start, continue_last=True, **LIMITS)
        if ids:
            assert prompt[-20:] == ids[-20:]
            assert len(prompt) <= BUDGET
        text = tokenizer.decode(prompt)
        assert SYSTEM.content in text
        assert question_size == 900 or f"user\n{messages[-1].content}\nassistant\n" in text
        ids = ids + generate(tokenizer, " " + words(1024, random), random)[: 1024 - len(prompt)]
    assert len(ids) > 3 * 1024

    after = [*messages, Message("assistant", tokenizer.decode(ids), token_ids=ids), Message("user", "Thanks.")]
    assert fit(chatml, after, start=start, **LIMITS).prompt == chatml.encode([SYSTEM, after[-1]])


class LongHistory(Sequence):
    def __init__(self):
        self.visited = set()

    def __len__(self):
        return 50_000

    def __getitem__(self, index):
        indices = range(len(self))[index]
        if isinstance(indices, range):
            return [self[each] for each in indices]
        self.visited.add(indices)
        return Message("user" if indices % 2 else "assistant", words(20)) if indices else SYSTEM


@pytest.mark.parametrize("start", [0, 49_975])
def test_only_messages_near_the_window_are_looked_at(chatml, start):
    messages = LongHistory()
    assert fit(chatml, messages, start=start, **LIMITS).start > 49_950
    assert len(messages.visited) < 100
