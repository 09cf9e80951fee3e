"""Titles and summaries. Each prompt begins as the conversation's does, so only the request at its end is read."""

import re
from collections.abc import Sequence

from fireside.chat.prompt.builder import History
from fireside.chat.records import Audience
from fireside.engine_api.messages import Priority
from fireside.engine_api.settings import Sampling
from fireside.errors import ContextLengthError
from fireside.text.messages import Message
from fireside.text.window import fit

TITLE_TOKENS, TITLE_CHARACTERS = 16, 60
SUMMARY_TOKENS = 256

_TITLE_REQUEST = "Give this conversation a short title of two to five words, in its own language."
_SUMMARY_REQUEST = (
    "Summarise our conversation so far in one short paragraph, including what any earlier summary says. "
    "Keep names, facts and decisions."
)


def title(history: History) -> str:
    """The model's title for the first exchange, or else the words that it opens with."""
    public = [turn for turn in history.turns if turn.audience == Audience()]  # since every member sees the title
    exchange = [turn.message for turn in public if not (turn.call or turn.message.calls)][:2]
    messages = [*history.system_messages("", dropping=False), *exchange]
    written = _ask(history, messages, _TITLE_REQUEST, 'Title: "', TITLE_TOKENS, stop=('"', "\n"))
    return headline(written) or headline(public[0].message.content if public else "") or "Untitled"


def summary(history: History, earlier: str, start: int, end: int) -> str:
    """`earlier`, carried on over the messages from depth `start` to before `end`."""
    messages = [*history.system_messages(earlier, dropping=start > 0 or bool(earlier)), *history.between(start, end)]
    longest = max(min(SUMMARY_TOKENS, history.model.info.context // 8), 1)
    return _ask(history, messages, _SUMMARY_REQUEST, "Summary:", longest).strip() or earlier


def _ask(
    history: History,
    messages: Sequence[Message],
    request: str,
    opening: str,
    max_tokens: int,
    stop: tuple[str, ...] = (),
) -> str:
    """The answer is begun for the model, which keeps a small one to the point and a reasoning one from reasoning."""
    model, state = history.model, history.state
    prompt = [*messages, Message("user", request), Message("assistant", opening)]
    try:
        window = fit(history.format, prompt, context=model.info.context, reply_tokens=max_tokens, continue_last=True)
    except ContextLengthError:
        return ""
    sampling = Sampling(
        temperature=0,
        repetition_penalty=1.05,
        repetition_range=32,
        max_tokens=max_tokens,
        stop=stop,
        adapter=history.adapter,
    )
    return (
        history.generate(history.format.prompt(window.prompt, prompt[-1]), sampling, state.owner, Priority.BACKGROUND)
        .wait()[0]
        .text
    )


def headline(text: str) -> str:
    words = " ".join(re.sub(r"[*#`\ufffd\x00-\x1f\x7f]", " ", text[:1000]).split()).strip(" .,:;'“”")
    if len(words) <= TITLE_CHARACTERS:
        return words
    return (words[:TITLE_CHARACTERS].rpartition(" ")[0] or words[:TITLE_CHARACTERS]) + "…"
