"""One reply, from waiting its turn to its last save."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fireside.chat.conversations.settings import sampling_for
from fireside.chat.errors import OWN_FAULT, NotFoundError, StorageError
from fireside.chat.generation import tokens
from fireside.chat.prompt.builder import History, keep_window, notepad_prompt
from fireside.chat.records import Draft, Message, MessageStatus, Settings, Token
from fireside.chat.store import conversations, messages
from fireside.chat.store.database import Database
from fireside.engine.messages import (
    Failed,
    Finished,
    FinishReason,
    PrefillProgress,
    Priority,
    TokenDelta,
    Usage,
    Waiting,
)
from fireside.engine.settings import Sampling
from fireside.errors import FiresideError
from fireside.text.messages import Message as Said
from fireside.worker.remote import EngineLostError, Job, RemoteModel
from fireside.worker.supervisor import Supervisor

log = logging.getLogger(__name__)

SAVE_SECONDS = 0.5  # the most that a crash can cost
NOTEPAD_TOKENS = 256  # unless the settings say otherwise; a document has no natural end
MAX_STOP_STRINGS = 64

_STATUSES: dict[FinishReason, MessageStatus] = {"stop": "done", "cancelled": "stopped"}


class Cursor(NamedTuple):
    """A notepad's text on each side of the place to write."""

    before: str
    after: str


class Reply:
    """Its own thread runs it. Others may read `text`, which only grows, `delay` and `unsaved`, and may `stop` it."""

    def __init__(
        self,
        conversation: str,
        person: str,
        message: Message,
        known_tokens: Sequence[Token] = (),
        *,
        cursor: Cursor | None = None,
        insists: bool = False,
    ) -> None:
        """`message` is its row as stored. If it `insists`, a model with nothing to add is offered a new paragraph."""
        self.conversation = conversation
        self.person = person
        self.id = message.id
        self.text = message.content
        self.delay: Waiting | PrefillProgress | None = None  # why there is no more text yet
        self.unsaved: Message | None = None  # how it ended, while the disk refuses that
        self.ended = threading.Event()
        self._message = message
        self._tokens = [token for token, _ in tokens.aligned(known_tokens, self.text)]
        self._cursor = cursor
        self._insists = insists
        self._stopping = threading.Event()
        self._job: Job | None = None
        self._usage: Usage | None = None
        self._saved_at = 0.0

    def stop(self) -> None:
        self._stopping.set()
        if job := self._job:
            job.cancel()

    def run(
        self, database: Database, supervisor: Supervisor, earlier: Sequence["Reply"], on_growth: Callable[[], None]
    ) -> None:
        self._database, self._supervisor, self._on_growth = database, supervisor, on_growth
        status: MessageStatus
        error = None
        try:
            for other in earlier:
                while not (other.ended.wait(0.1) or self._stopping.is_set()):
                    pass
            model = supervisor.wait_for_model(self._stopping)
            if self._stopping.is_set():
                status = "stopped"
            elif model:
                status = self._write(model)
            else:
                status, error = "interrupted", supervisor.state.error
        except EngineLostError:
            status = "interrupted"
        except FiresideError as failure:
            status, error = "failed", str(failure)
        except Exception:
            log.exception("A reply failed")
            status, error = "failed", OWN_FAULT
        self.stop()
        self._finish(replace(self._message, status=status, error=error, usage=self._usage or self._message.usage))

    def _write(self, model: RemoteModel) -> MessageStatus:
        """Ask the engine as often as it takes: a reply that reaches the end of the context goes on in a new window."""
        self._message = replace(self._message, model=model.info.name)
        written = 0
        while not self._stopping.is_set():
            context = model.info.context
            history = self._history(model)
            prompt = self._prompt(history)
            sampling = self._sampling(history, written)
            if not sampling.max_tokens:  # its limit was the context, which has shrunk
                return "length"
            healed = prompt[-1] if sampling.token_healing and len(model.tokenizer.completions(prompt[-1])) > 1 else None
            end = self._follow(self._start(history, prompt, sampling), model, healed)
            if isinstance(end, Failed):
                if self._supervisor.wait_for_model(self._stopping) is model and model.info.context < context:
                    continue  # the prompt was made before word of the smaller context came
                raise FiresideError(end.message)
            written += end.usage.reply_tokens
            self._usage = replace(self._usage, reply_tokens=written) if self._usage else end.usage
            if end.reason == "stop" and not written and self._insists:
                self._insists = False
                self.text += "\n\n"
            elif end.reason != "context" or not end.usage.reply_tokens:
                return _STATUSES.get(end.reason, "length")
            self._tokens = [token for token, _ in tokens.aligned(self._tokens, self.text)]
        return "stopped"

    def _history(self, model: RemoteModel) -> History:
        return History.load(self._database, model, self.conversation, below=self.id)

    def _start(self, history: History, prompt: list[int], sampling: Sampling, grammar: str | None = None) -> Job:
        self._job = history.model.start(
            Priority.INTERACTIVE,
            prompt,
            sampling,
            cache_salt=history.state.scope,
            owner=self.conversation,
            user=self.person,
            grammar=grammar,
        )
        if self._stopping.is_set():
            self._job.cancel()
        return self._job

    def _grown(self, text: str) -> str:
        return self.text + text

    def _prompt(self, history: History) -> list[int]:
        if self._cursor:
            return notepad_prompt(history.model, history.state.settings, self._cursor.before + self.text)
        if self.text:
            so_far = Said("assistant", self.text, self._message.name, tokens.generated_ids(self._tokens))
            history = history.plus(so_far, self.id)
        prompt = history.prompt(continue_last=bool(self.text))
        keep_window(self._database, history.state, prompt)
        return prompt.tokens

    def _sampling(self, history: History, written: int) -> Sampling:
        settings: Settings = history.state.settings
        sampling = sampling_for(history.model, settings)
        stop = [
            *(() if self._cursor else history.format.stop_strings),
            *(["\n"] if settings.stop_at_newline else []),
            *sampling.stop,
        ]
        # With no limit at all, a model that loops would go from window to window for ever.
        longest = sampling.max_tokens or (NOTEPAD_TOKENS if self._cursor else history.model.info.context)
        follows_typing = bool(self._cursor) or (bool(self._tokens) and self._tokens[-1].id is None)
        return replace(
            sampling,
            stop=tuple(stop[:MAX_STOP_STRINGS]),
            max_tokens=max(longest - written, 0),
            token_healing=follows_typing and not written,
            logprobs=None if self._cursor else sampling.logprobs,
        )

    def _follow(self, job: Job, model: RemoteModel, healed: int | None) -> Finished | Failed:
        """`healed` is the prompt's last token, if the reply's first is to spell it again."""
        for event in job:
            match event:
                case Waiting() | PrefillProgress():
                    self.delay = event
                case TokenDelta():
                    if healed is not None and self.text:
                        typed = self._tokens.pop().spelling.removesuffix(model.tokenizer.token_bytes(healed))
                        self._tokens += [Token(None, typed)] if typed else []
                    healed = self.delay = None
                    self._tokens += tokens.of_piece(event, model.tokenizer)
                    # A reply cut inside a character leaves that out, so that going on can write it whole.
                    self.text = self._grown(event.text if event.token_ids else event.text.rstrip("\ufffd"))
                case Finished() | Failed():
                    return event
            self._on_growth()
            if self.text and time.monotonic() - self._saved_at >= SAVE_SECONDS:
                self._save(self._message)
        raise AssertionError("a job ends with Finished or Failed")

    def _finish(self, ending: Message) -> None:
        """Keep trying while the disk is full, since the text is nowhere else."""
        while True:
            try:
                self._save(ending)
                return
            except NotFoundError:  # the conversation has been deleted
                return
            except StorageError as error:
                self.unsaved = replace(ending, content=self.text, status="failed", error=str(error))
                self._on_growth()
                time.sleep(SAVE_SECONDS)

    def _save(self, message: Message) -> None:
        has_ended = message.status != "writing"
        kept = [token for token, _ in tokens.aligned(self._tokens, self.text)] if has_ended else self._tokens
        message = replace(message, content=self.text, probabilities=any(token.logprob is not None for token in kept))
        with self._database.write() as db:
            messages.save_reply(db, self.conversation, message, announce=has_ended)
            if self._cursor:
                document = Draft(self._cursor.before + self.text + self._cursor.after)
                conversations.save_draft(db, self.person, self.conversation, document)
            else:
                messages.save_tokens(db, self.conversation, self.id, kept)
        self._saved_at = time.monotonic()
