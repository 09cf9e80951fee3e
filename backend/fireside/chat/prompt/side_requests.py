"""Asks the model about a conversation, in the background. Where the prompt begins as its does, little is read."""

from collections.abc import Sequence

from fireside.chat.prompt.builder import History
from fireside.engine_api.messages import Priority
from fireside.engine_api.settings import Sampling
from fireside.errors import ContextLengthError
from fireside.text.messages import Message
from fireside.text.pipeline import Output
from fireside.text.window import fit


def ask(
    history: History,
    messages: Sequence[Message],
    request: str,
    opening: str,
    max_tokens: int,
    stop: tuple[str, ...] = (),
    temperature: float = 0,
) -> Output:
    """The answer is begun for the model, which keeps a small one to the point and a reasoning one from reasoning."""
    model, state = history.model, history.state
    prompt = [*messages, Message("user", request), Message("assistant", opening)]
    try:
        window = fit(history.format, prompt, context=model.info.context, reply_tokens=max_tokens, continue_last=True)
    except ContextLengthError:
        return Output(finish_reason="context")
    sampling = Sampling(
        temperature=temperature,
        repetition_penalty=1.05,
        repetition_range=32,
        max_tokens=max_tokens,
        stop=stop,
        adapter=history.adapter,
    )
    rendered = history.format.prompt(window.prompt, prompt[-1])
    return history.generate(rendered, sampling, state.owner, Priority.BACKGROUND).wait()[0]
