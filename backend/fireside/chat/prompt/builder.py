"""From a branch of the tree to what the model is given."""

from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import msgspec
import xxhash

from fireside.chat import records, supervision
from fireside.chat.prompt.background import Background
from fireside.chat.prompt.branch import Witnessed
from fireside.chat.prompt.message_text import paragraphs, result_text, with_attachments
from fireside.chat.prompt.pictures import with_pictures
from fireside.chat.prompt.remembered import Placed, Remembered, as_text
from fireside.chat.records import NARRATOR, SCENE_BREAK, Audience, Recalled, Settings, View
from fireside.chat.settings import sampling_for
from fireside.chat.store import conversations, documents, messages, witnesses
from fireside.chat.store.conversations import State, WindowState
from fireside.chat.store.database import Database
from fireside.engine_api.messages import Priority
from fireside.engine_api.settings import Sampling
from fireside.errors import ContextLengthError
from fireside.text.chat_format import ChatFormat
from fireside.text.instruct import instruct_format
from fireside.text.messages import Message, Tool
from fireside.text.pipeline import Generation, GenerationError, Output
from fireside.text.prompt import RenderedPrompt
from fireside.text.reasoning import Effort
from fireside.text.render import ToolFormat
from fireside.text.window import MAX_CHARACTERS_PER_TOKEN, fit, prefetch_prompt
from fireside.worker.remote import RemoteModel

REPLY_ROOM = 512  # kept free for a reply, which goes on in the next window if it needs more
SOURCES_TOKENS = 1536  # retrieved anew for each reply, so their prefill is always waited for
RECALL_TOKENS = 512  # likewise
MEMORY_SHARE = 3  # chapters and facts take at most one part in so many of the free context


class Turn(NamedTuple):
    id: str | None  # None for one that has not been sent
    depth: int
    message: Message
    speaker: str | None = None
    lore: tuple[str, ...] = ()
    call: records.ToolCall | None = None  # whose result the message is
    audience: Audience = Audience()
    created: float = 0


class OfferedTool(NamedTuple):
    server: str
    name: str  # on its server
    function: Tool  # as the model knows it


class Prompt(NamedTuple):
    """Positions are depths in the tree."""

    tokens: list[int]
    messages: list[Message]
    start: int  # 0 if nothing was dropped
    start_id: str | None
    next_start: int | None
    summary: str  # all that memory adds to the system message
    edition: int
    is_begun: bool  # the last message is how the reply begins
    lore: tuple[str, ...] = ()  # to store with the reply
    variables: Mapping[str, str] = {}  # likewise
    recalled: tuple[Recalled, ...] = ()

    def rendered(self, chat_format: ChatFormat, answer: str | None = None, may_call: bool = False) -> RenderedPrompt:
        offer = chat_format.offer(self.messages, continue_last=self.is_begun) if may_call else None
        return chat_format.prompt(self.tokens, self.messages[-1] if self.is_begun else None, answer, offer)


@dataclass(frozen=True)
class History:
    """The end of one branch, as far back as could matter to the model."""

    model: RemoteModel
    state: State
    turns: list[Turn]
    is_whole: bool = True
    reserved: int = 0  # tokens of the context that the window must leave alone
    documents: dict[str, str] = field(default_factory=dict)  # names by id, of the whole branch
    tools: tuple[OfferedTool, ...] = ()
    background: Background = field(default_factory=Background, kw_only=True)
    view: View = (NARRATOR,)  # with no part to play, the model is the narrator
    leaf: str | None = None  # the last message that was looked at, whether or not it is among the turns
    memory: Remembered | None = None  # unless it is turned off
    floor: int = 0  # the depth at which the present scene began, after a break

    @classmethod
    def load(
        cls,
        database: Database,
        model: RemoteModel,
        conversation: str,
        below: str | None = None,
        view: View = (NARRATOR,),
    ) -> "History":
        """What `view` witnessed up to the leaf, or with `below` above that message."""
        turns: list[Turn] = []
        characters_wanted = 2 * model.info.context * MAX_CHARACTERS_PER_TOKEN
        lacks_question = False  # of a tool call, which the window never parts from it
        with database.read() as db:
            state = supervision.applied(db, conversations.state(db, conversation, view))
            names_people = len(conversations.members(db, conversation)) > 1 and not (state.scene and state.scene.cast)
            id = leaf = messages.get(db, conversation, below).parent if below else state.leaf
            searched = documents.on_branch(db, conversation, id, view)
            memory = Remembered(db, conversation, id, view) if state.settings.summarize else None
            knowledge, floor = witnesses.Knowledge(db, conversation, view), 0
            while id and (characters_wanted > 0 or lacks_question):
                stored = messages.get(db, conversation, id)
                if (stored.role, stored.speaker, stored.deleted) == ("system", SCENE_BREAK, False):
                    floor = stored.depth + 1
                    break
                text = with_attachments(stored.content, stored.attachments)
                if stored.role == "tool":
                    text = result_text(stored.status, text, stored.error) if stored.call else ""
                if state.is_supervised and stored.role == "system" and not stored.speaker:
                    text = ""
                is_caller = stored.role == "assistant" and turns and turns[-1].call
                is_given = stored.audience.includes(*view) and not (stored.hidden or stored.deleted)
                if is_given and (text.strip() or stored.attachments or is_caller):
                    token_ids = messages.token_ids(db, conversation, id) if stored.role == "assistant" else ()
                    message = Message(stored.role, text, stored.name, token_ids, reasoning=stored.reasoning)
                    if names_people and stored.author and stored.name:  # few templates show a message's name
                        message = Message(stored.role, f"{stored.name}: {text}")
                    message = with_pictures(database, model, message, stored.attachments)
                    lore = stored.lore if knowledge.covers_writer(stored.depth, stored.author, stored.speaker) else ()
                    kept = stored.speaker, lore, stored.call, stored.audience, stored.created
                    turns.append(Turn(id, stored.depth, message, *kept))
                    longest = 2 * model.info.context if stored.call else len(text)  # a result will be shortened
                    characters_wanted -= min(len(text), longest) + 4 * MAX_CHARACTERS_PER_TOKEN
                    lacks_question = bool(stored.call) or (lacks_question and stored.role != "user")
                id = stored.parent
        reserved = sources_budget(model) if searched else 0
        found: dict[str, Any] = {"documents": searched, "view": view, "leaf": leaf, "memory": memory, "floor": floor}
        return cls(model, state, turns[::-1], is_whole=id is None, reserved=reserved, **found)

    @cached_property
    def format(self) -> ChatFormat:
        if instruct := self.state.settings.instruct:
            chosen = instruct_format(instruct, self.model.tokenizer, self.model.info.vision)
        else:
            chosen = self.model.chat_format(self.state.settings.prompt_format)
        chosen = chosen.with_reasoning(self.reasoning_effort, self.state.settings.reasoning_budget)
        chosen = chosen.at(self.background.began) if self.background.began else chosen
        has_tools = self.tools or any(turn.call for turn in self.turns)
        return ToolFormat(chosen, [tool.function for tool in self.tools]) if has_tools else chosen

    @property
    def reasoning_effort(self) -> Effort | None:
        return self.state.settings.reasoning_effort or ("none" if self.has_cast else None)

    @property
    def adapter(self) -> str | None:
        """Cached pages belong to an adapter, so work that shares a reply's pages must name it too."""
        return self.state.settings.sampling.get("adapter")

    @property
    def instructions(self) -> str:
        return self.state.settings.system_prompt

    @property
    def has_cast(self) -> bool:
        """Whether each reply needs a speaker."""
        return False

    @property
    def stop_strings(self) -> list[str]:
        """Beside the format's own."""
        return []

    @cached_property
    def free_tokens(self) -> int:
        """Of the context, beside the instructions."""
        context = self.model.info.context
        return max(context - sum(map(self.count, self.background.around(self.instructions))), context // 8)

    @property
    def recall_room(self) -> int:
        """In tokens. This share leaves nine tenths of a prompt cached, but a small context needs more."""
        context = self.model.info.context
        return min(max(context // 17, min(context // 8, 128)), RECALL_TOKENS) if self.memory else 0

    def count(self, text: str) -> int:
        return self.model.tokenizer.count(text, 2 * self.model.info.context)

    def as_given(self, old: Sequence[Witnessed]) -> list[str]:
        """The texts of old messages, without what is not for the model. Instructions are not recalled."""
        return [each.text if each.role != "system" or each.speaker else "" for each in old]

    @property
    def rewriting(self) -> Hashable:
        """Changes when `as_given` would."""
        return None

    def generate(self, prompt: RenderedPrompt, sampling: Sampling, person: str, priority: Priority) -> Generation:
        state = self.state
        fields = {"user": person, "cache_salt": state.cache_salt, "cache_ttl": state.cache_ttl, "owner": state.id}
        return Generation(self.model, [prompt], sampling, 1, priority=priority, **fields)

    def reply_prompt(self, reply: records.Message, token_ids: Sequence[int]) -> Prompt:
        """For a reply that is stored as far as it has got."""
        if not (reply.content or reply.reasoning):
            return self.prompt()
        begun = Message("assistant", reply.content, reply.name, token_ids, reasoning=reply.reasoning)
        return self.plus(begun, reply.id).prompt(continue_last=True)

    def reasoning_prompt(self, reply: records.Message) -> Prompt | None:
        """For the reasoning alone, where `reply_prompt` begins the answer and so leaves no place for any."""
        return None

    def calls_of(self, output: Output) -> list[records.ToolCall]:
        """Its grammar has held them to the tools that were offered."""
        offered = {tool.function.name: tool for tool in self.tools}
        try:
            return [
                records.ToolCall(offered[name].server, offered[name].name, name, msgspec.json.decode(arguments))
                for name, arguments in map(astuple, output.calls)
            ]
        except (msgspec.DecodeError, RecursionError) as error:  # as for half a surrogate pair, or a number out of range
            raise GenerationError(f"The model wrote arguments that cannot be read: {error}.") from None

    def digest(self, prompt: Prompt, prefix: str) -> records.PromptDigest:
        """`prefix` is what the reply began with."""
        given = [self.model.info.name, self.format.name, [(each.role, each.content) for each in prompt.messages]]
        hash = xxhash.xxh64_hexdigest(msgspec.json.encode(given))
        return records.PromptDigest(prompt.start, len(prefix), hash, prompt.edition, prompt.recalled)

    def plus(self, message: Message, id: str | None = None) -> "History":
        return replace(self, turns=[*self.turns, Turn(id, self.turns[-1].depth + 1 if self.turns else 0, message)])

    def with_window(self, start: int, edition: int) -> "History":
        window = WindowState(start=start, edition=edition)
        return replace(self, state=msgspec.structs.replace(self.state, window_state=window))

    def turns_from(self, start: int) -> list[Message]:
        return [turn.message for turn in self.turns if turn.depth >= start]

    def said_from(self, start: int) -> list[Message]:
        """The turns to summarise."""
        return self.turns_from(start)

    def remembered(self, start: int, edition: float) -> list[Placed]:
        """The chapters and facts that a window from depth `start` is given."""
        if not (self.memory and self.memory.entries):
            return []
        given = self.memory.given(start, edition, self.free_tokens // MEMORY_SHARE, self.count)
        return [each for each in given if not (each.entry.edited and self.state.is_supervised)]

    def memory_text(self, start: int, edition: float) -> str:
        """All that the system message says for a window from depth `start`, and would not for any other."""
        return paragraphs(self.background.for_window(start), as_text(self.remembered(start, edition)))

    def system_messages(self, summary: str, *, dropping: bool, instructions: str | None = None) -> list[Message]:
        """The system message, if there is one to give."""
        settings = self.state.settings
        parts = self.background.around((instructions or self.instructions) * (settings.pin_system or not dropping))
        text = paragraphs(*parts, summary, self.state.house_instructions)
        return [Message("system", text)] if text else []

    def prompt(self, *, continue_last: bool = False) -> Prompt:
        """The window stays where it is if it can. If it steps, it takes up the chapters written since its last step."""
        start, edition = max(self.state.window_state.start, self.floor), self.state.window_state.edition
        try:
            prompt = self._fit(start, edition, continue_last)
            if prompt.start != self.state.window_state.start:
                prompt = prompt._replace(edition=self.state.seq)
                # What is dropped decides the system message, which in turn takes room.
                is_same_memory = self.memory_text(prompt.start, prompt.edition) == prompt.summary
                if not is_same_memory or bool(prompt.start) != bool(start):
                    prompt = self._fit(prompt.start, prompt.edition, continue_last)
        except ContextLengthError:
            if not (self.reserved or self.memory):
                raise
            lighter = replace(self, reserved=0) if self.reserved else replace(self, memory=None)
            return lighter.prompt(continue_last=continue_last)
        return prompt

    def next_window(self, next_start: int) -> list[int]:
        """What the prompt will begin with after the step to `next_start`."""
        opening = self.system_messages(self.memory_text(next_start, self.state.seq), dropping=True)
        return prefetch_prompt(self.format, [*opening, *self.turns_from(next_start)])

    def _fit(self, start: int, edition: int, continue_last: bool) -> Prompt:
        summary = self.memory_text(start, edition)
        opening = self.system_messages(summary, dropping=start > 0)
        listed = [*opening, *(turn.message for turn in self.turns)]
        pinned = self.state.settings.pin_system or start > 0  # once dropping, the opening holds only what must stay
        window = fit(
            self.format,
            listed,
            context=self.model.info.context - self.reserved - self.recall_room * bool(start),
            reply_tokens=reply_room(self.model, self.state.settings),
            start=len(opening) + bisect_left(self.turns, start, key=lambda turn: turn.depth) if start else 0,
            pin_system=pinned,
            continue_last=continue_last,
        )

        def turn_at(index: int) -> Turn:
            return self.turns[max(index - len(opening), 0)]

        first = turn_at(window.start) if self.turns and (window.start or not self.is_whole) else None
        head = list(takewhile(lambda message: pinned and message.role == "system", listed[: window.start]))
        return Prompt(
            tokens=window.prompt,
            messages=[*head, *listed[window.start :]],
            start=max(first.depth, 1, self.floor) if first else self.floor,
            start_id=first.id if first else None,
            next_start=turn_at(window.next_start).depth if window.next_start else None,
            summary=summary,
            edition=edition,
            is_begun=continue_last,
        )


def longest_prompt(history: History) -> int:
    """With what is added for one reply only, which may take half of that reply's room."""
    return history.model.info.context - max(reply_room(history.model, history.state.settings) // 2, 1)


def reply_room(model: RemoteModel, settings: Settings) -> int:
    return min(sampling_for(model, settings).max_tokens or REPLY_ROOM, REPLY_ROOM, max(model.info.context // 4, 1))


def sources_budget(model: RemoteModel) -> int:
    return min(SOURCES_TOKENS, model.info.context * 3 // 8)
