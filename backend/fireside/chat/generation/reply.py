"""One reply, from waiting its turn to its last save."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from fireside.chat.errors import OWN_FAULT, NotFoundError, StorageError
from fireside.chat.generation import audiences, tokens
from fireside.chat.generation.context import ChatContext, Round
from fireside.chat.generation.requests import Request
from fireside.chat.ids import new_id
from fireside.chat.memory.quoting import with_recalled
from fireside.chat.prompt.builder import History, Prompt
from fireside.chat.prompt.direction import with_direction, with_room_for
from fireside.chat.prompt.notepad import notepad_prompt
from fireside.chat.prompt.sources import with_sources
from fireside.chat.prompt.stored_window import keep_window
from fireside.chat.records import Draft, Message, MessageStatus, Token, ToolCall, generated_ids
from fireside.chat.settings import sampling_for
from fireside.chat.store import conversations, messages
from fireside.engine_api.messages import PrefillProgress, Priority, Usage, Waiting
from fireside.engine_api.settings import Sampling
from fireside.errors import FiresideError
from fireside.text.grammar import quoted
from fireside.text.output_parser import Delta, ReasoningDelta, TextDelta
from fireside.text.pipeline import Generation, GenerationError, Output
from fireside.text.prompt import RenderedPrompt
from fireside.worker.remote import RemoteModel

log = logging.getLogger(__name__)

SAVE_SECONDS = 0.5  # the most that a crash can cost
NOTEPAD_TOKENS = 256  # unless the settings say otherwise; a document has no natural end

_STATUSES: dict[str, MessageStatus] = {"stop": "done", "cancelled": "stopped"}


class Cursor(NamedTuple):
    """A notepad's text on each side of the place to write."""

    before: str
    after: str


class ReplyTask(NamedTuple):
    conversation: str
    person: str
    message: Message  # its row, as stored
    known_tokens: Sequence[Token] = ()
    cursor: Cursor | None = None
    round: Round = Round()
    speaker_usage: Usage | None = None  # of the request that chose its speaker
    must_add: bool = False  # a model with nothing to add is offered a new paragraph
    unattended_calls: int = 0  # of tools, since a person last acted
    batch: tuple[str, ...] = ()  # the ids of the versions that are written at once, its own among them


class NextSteps(NamedTuple):
    """How one that is ending starts what follows it."""

    start_turn: Callable[["Reply", ReplyTask], None]
    add_calls: Callable[["Reply", ReplyTask, Sequence[ToolCall]], None]
    answer_calls: Callable[["Reply", ReplyTask], None]


class Reply:
    """Its own thread runs it. Others may `stop` it and read its public fields. `text` and `reasoning` only grow."""

    def __init__(
        self, context: ChatContext, task: ReplyTask, on_growth: Callable[[str], None], next_steps: NextSteps
    ) -> None:
        self.conversation, self.person, self.id = task.conversation, task.person, task.message.id
        self.batch = task.batch if self.id in task.batch else (self.id,)
        self.text, self.reasoning = task.message.content, task.message.reasoning
        self.reasoning_seconds = task.message.reasoning_seconds
        self.delay: Waiting | PrefillProgress | None = None  # why there is no more text yet
        self.unsaved: Message | None = None  # how it ended, while the disk refuses that
        self.is_queued = not task.message.call  # behind another in its conversation, or for its model
        self.request = Request(task.person, stop=self.stop)
        self.stopping, self.ended = threading.Event(), threading.Event()
        self._context, self._task, self._message = context, task, task.message
        self._on_growth, self._next = partial(on_growth, task.conversation), next_steps
        self._tokens = [token for token, _ in tokens.aligned(task.known_tokens, self.text)]
        self._generation: Generation | None = None
        self._usage: Usage | None = None
        self._healed = b""  # the prompt's last token, until the reply's first has spelled it again
        self._saved_at = 0.0

    def stop(self) -> None:
        self.stopping.set()
        if generation := self._generation:
            generation.cancel()

    def run(self, earlier: Sequence["Reply"]) -> None:
        status: MessageStatus
        error = None
        try:
            self._wait_for(earlier)
            with self._context.models.hold(self._context.state(self.conversation), self.stopping) as model:
                self.is_queued = False
                if self.stopping.is_set():
                    status = "stopped"
                elif model:
                    status = self._take_turn(model)
                else:
                    status, error = "interrupted", self._context.models.error()
        except FiresideError as failure:
            is_lost = isinstance(failure, GenerationError) and failure.fault == "lost"
            status, error = ("interrupted", None) if is_lost else ("failed", str(failure))
        except Exception:
            log.exception("A reply failed")
            status, error = "failed", OWN_FAULT
        self._finish(replace(self._message, status=status, error=error, usage=self._usage or self._message.usage))

    def _wait_for(self, earlier: Sequence["Reply"]) -> None:
        for other in earlier:
            while not (other.ended.wait(0.1) or self.stopping.is_set()):
                pass

    def _take_turn(self, model: RemoteModel) -> MessageStatus:
        history, task = self._history(model), self._task
        if history.has_cast and not self._message.name:
            if not (chosen := self._choose_speaker(history, task.round, self._message)):
                return "stopped"
            task, self._message = chosen, chosen.message
            with self._context.database.write() as db:
                messages.save_reply(db, self.conversation, self._message, announce=True)
            history = self._history(model)  # in the speaker's view, and choosing may have moved the window
        self._message = replace(self._message, model=model.info.name)
        if history.documents and not self._message.sources:
            self._message = replace(self._message, sources=self._context.retriever.sources(history, self.stopping))
            with self._context.database.write() as db:
                messages.save_reply(db, self.conversation, self._so_far(self._message), announce=True)
        if not self.text and (prompt := history.reasoning_prompt(self._message)):
            self.reasoning = prompt.messages[-1].reasoning
            prompt = with_direction(history, prompt, self._message.direction)
            rendered = prompt.rendered(history.format, quoted(f"{self._message.name}:"))
            self._generate(history, rendered, self._sampling(history, 0), on_text=None)
        status = self._write(model, history)
        if self._usage and task.speaker_usage:
            self._usage = _including(self._usage, task.speaker_usage)
        if status == "done" and history.state.scene:
            self.text = self.text.rstrip()
        if status in ("done", "length") and history.has_cast and task.round.turns != 1:
            with suppress(FiresideError):  # this turn is whole, and the next request will meet the same trouble
                self._continue_round(model, task.round._replace(taken=task.round.taken + 1))
        return status

    def _continue_round(self, model: RemoteModel, round: Round) -> None:
        """While this reply is still open, so that the round has no gap in which a stop could be missed."""
        self._save(self._message)
        with self._context.database.read() as db:
            audience = audiences.following(conversations.state(db, self.conversation), self._message)
        row = reply_row(new_id()).heard_by(audience)
        view = self._context.view_of(self.conversation, self.person, row)
        history = self._context.history(model, self.conversation, self.person, view=view)
        if history.state.leaf == self.id and history.has_cast:
            task = self._choose_speaker(history, round, row)
            if task and task.message.role == "assistant":
                self._next.start_turn(self, task)

    def _choose_speaker(self, history: History, round: Round, row: Message) -> ReplyTask | None:
        def generate(prompt: Prompt, sampling: Sampling, answer: str) -> Output:
            keep_window(self._context.database, history, prompt)
            rendered = prompt.rendered(history.format.with_reasoning(history.reasoning_effort, budget=0), answer)
            with self._start(history, rendered, sampling) as generation:
                for event in generation.events():
                    self._notify(event)
            return generation.outputs[0]

        if not (chosen := self._context.speakers.choose(history, round, row, generate)):
            return None
        return ReplyTask(self.conversation, self.person, chosen[0], round=round, speaker_usage=chosen[1])

    def _write(self, model: RemoteModel, loaded: History | None) -> MessageStatus:
        """Ask the engine as often as it takes: a reply that reaches the end of the context goes on in a new window."""
        written, must_add = 0, self._task.must_add
        while not self.stopping.is_set():
            context = model.info.context
            history, loaded = loaded or self._history(model), None
            prompt, sampling = self._prompt(history), self._sampling(history, written)
            if not sampling.max_tokens:  # its limit was the context, which has shrunk
                return "length"
            last, may_heal = prompt.token_ids[-1], sampling.token_healing and self.text and not prompt.syntax
            heals = may_heal and len(model.tokenizer.completions(last)) > 1
            self._healed = model.tokenizer.token_bytes(last) if heals else b""
            try:
                output = self._generate(history, prompt, sampling, partial(self._append, history))
            except GenerationError as error:
                if error.fault != "lost" and self._has_shrunk(model, context):
                    continue
                raise
            written += output.usage.reply_tokens
            self._usage = replace(self._usage or output.usage, reply_tokens=written)
            reason, count = output.finish_reason, output.usage.reply_tokens
            if reason == "tool_calls":
                self._next.add_calls(self, self._task, history.calls_of(output))
                return "stopped" if self.stopping.is_set() else "done"
            if reason == "stop" and not written and must_add:
                must_add = False
                self.text += "\n\n"
            elif reason != "context" or not (count or self._has_shrunk(model, context)):
                return _STATUSES.get(reason, "length")
            self._tokens = [token for token, _ in tokens.aligned(self._tokens, self.text)]
        return "stopped"

    def _has_shrunk(self, model: RemoteModel, context: int) -> bool:
        """Whether a prompt for that context was made just before word of a smaller one came."""
        model.sized.wait()
        return model.info.context < context

    def _history(self, model: RemoteModel) -> History:
        view = self._context.view_of(self.conversation, self.person, self._message)
        history = self._context.history(model, self.conversation, self.person, below=self.id, view=view)
        return with_room_for(history, self._message.direction)

    def _prompt(self, history: History) -> RenderedPrompt:
        if cursor := self._task.cursor:
            return RenderedPrompt(notepad_prompt(history.model, history.state.settings, cursor.before + self.text))
        prompt = history.reply_prompt(self._so_far(self._message), generated_ids(self._tokens))
        keep_window(self._context.database, history, prompt)
        known = self._message.prompt  # a reply that goes on keeps what it was reminded of
        prompt = with_recalled(
            history, prompt, known.recalled if known else self._context.recaller.find(history, prompt.start)
        )
        prompt = with_sources(self._context.database, history, prompt, self._message.sources)
        prompt = with_direction(history, prompt, self._message.direction)
        digest = self._message.prompt or history.digest(prompt, self.text)
        self._message = replace(self._message, lore=prompt.lore, variables=dict(prompt.variables), prompt=digest)
        return prompt.rendered(history.format, may_call=True)

    def _sampling(self, history: History, written: int) -> Sampling:
        settings, cursor = history.state.settings, self._task.cursor
        with self._context.database.read() as db:
            own = self._context.speakers.sampling_of(db, history.state, self._message)
        sampling = sampling_for(history.model, replace(settings, sampling=settings.sampling | own))
        # With no limit at all, a model that loops would go from window to window for ever.
        longest = sampling.max_tokens or (NOTEPAD_TOKENS if cursor else history.model.info.context)
        follows_typing = bool(cursor) or (bool(self._tokens) and self._tokens[-1].id is None)
        return replace(
            sampling,
            stop=(*["\n"] * settings.stop_at_newline, *sampling.stop, *history.stop_strings),
            seed=None if sampling.seed is None else sampling.seed ^ self.batch.index(self.id),
            max_tokens=max(longest - written, 0),
            token_healing=follows_typing and not written,
            logprobs=None if cursor else sampling.logprobs,
        )

    def _start(self, history: History, prompt: RenderedPrompt, sampling: Sampling) -> Generation:
        self._generation = history.generate(prompt, sampling, self.person, Priority.INTERACTIVE)
        self.request.follow(self._generation, history.model.info.name)
        if self.stopping.is_set():
            self._generation.cancel()
        return self._generation

    def _generate(
        self, history: History, prompt: RenderedPrompt, sampling: Sampling, on_text: Callable[[Delta], None] | None
    ) -> Output:
        earlier_seconds = self.reasoning_seconds
        with self._start(history, prompt, sampling) as generation:
            for event in generation.events():
                if isinstance(event, ReasoningDelta):
                    self.reasoning_seconds = earlier_seconds + generation.outputs[0].reasoning_seconds
                    self.reasoning += event.text
                elif isinstance(event, TextDelta) and on_text:
                    on_text(event)
                self._notify(event)
                if (self.text or self.reasoning) and time.monotonic() - self._saved_at >= SAVE_SECONDS:
                    self._save(self._message)
        return generation.outputs[0]

    def _notify(self, event: object) -> None:
        self.delay = event if isinstance(event, Waiting | PrefillProgress) else None
        self._on_growth()

    def _append(self, history: History, delta: Delta) -> None:
        if self._healed:
            typed = self._tokens.pop().spelling.removesuffix(self._healed)
            self._tokens += [Token(None, typed)] if typed else []
            self._healed = b""
        self._tokens += tokens.of_delta(delta, history.model.tokenizer)
        # A reply cut inside a character leaves that out, so that going on can write it whole.
        text = delta.text if delta.token_ids else delta.text.rstrip("\ufffd")
        # In a scene, the space after the speaker's name is not the reply's.
        self.text += text.removeprefix(" ") if history.state.scene and not self.text else text

    def _so_far(self, message: Message) -> Message:
        return replace(message, content=self.text, reasoning=self.reasoning, reasoning_seconds=self.reasoning_seconds)

    def _finish(self, ending: Message) -> None:
        """Keep trying while the disk is full, since the text is nowhere else."""
        self.request.error = ending.status if ending.status in ("failed", "interrupted") else None
        while True:
            try:
                self._save(ending)
                return
            except NotFoundError:  # the conversation has been deleted
                return
            except StorageError as error:
                self.unsaved = replace(self._so_far(ending), status="failed", error=str(error))
                self._on_growth()
                time.sleep(SAVE_SECONDS)

    def _save(self, message: Message) -> None:
        has_ended = message.status != "writing"
        kept = [token for token, _ in tokens.aligned(self._tokens, self.text)] if has_ended else self._tokens
        message = replace(self._so_far(message), probabilities=any(token.logprob is not None for token in kept))
        with self._context.database.write() as db:
            messages.save_reply(db, self.conversation, message, announce=has_ended)
            if cursor := self._task.cursor:
                document = Draft(cursor.before + self.text + cursor.after)
                conversations.save_draft(db, self.person, self.conversation, document)
            else:
                messages.save_tokens(db, self.conversation, self.id, kept)
        self._saved_at = time.monotonic()


def reply_row(id: str, text: str = "") -> Message:
    return Message(id=id, role="assistant", content=text, created=time.time(), status="writing")


def _including(usage: Usage, speaker_usage: Usage) -> Usage:
    """Tokens that were prefilled to choose the speaker do not count as cached."""
    return replace(
        usage,
        cached_tokens=max(usage.cached_tokens - (speaker_usage.prompt_tokens - speaker_usage.cached_tokens), 0),
        first_token_seconds=usage.first_token_seconds + speaker_usage.first_token_seconds,
    )
