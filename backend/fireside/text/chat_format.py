"""Turns a conversation into a prompt."""

import copy
import dataclasses
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import accumulate
from pathlib import Path

from msgspec.structs import replace

from fireside.errors import ModelError, OptionError, suggest
from fireside.model.vision.config import Vision
from fireside.text.builtin_formats import BUILTIN_FORMATS, guess_format
from fireside.text.chat_template import ChatTemplate, read_template
from fireside.text.escaping import ESCAPE, Escaper, any_of, map_strings, replace_surrogates
from fireside.text.generated_ids import Generated, find_generated
from fireside.text.messages import Message, ToolCall
from fireside.text.pictures import PICTURE_MARKS, expand_marks, with_marks
from fireside.text.prompt import RenderedPrompt
from fireside.text.reasoning import EFFORT_BUDGETS, HARMONY, THINK, Effort, find_reasoning_syntax
from fireside.text.reply_format import ReplyFormat
from fireside.text.sandbox import TemplateFailure, format_time
from fireside.text.tokenizer import Part, Tokenizer
from fireside.text.tool_calls.offer import ToolOffer
from fireside.text.tool_calls.syntax import CallSyntax, find_call_syntax
from fireside.text.vocabulary import AddedToken

OWN_TEMPLATE = "model"  # the name of the format that a model brings
PROMPT_FORMATS = (OWN_TEMPLATE, *BUILTIN_FORMATS)
REASONING_TAGS = (THINK.start, THINK.end)  # templates look for these in replies, where they are the model's own
_HARMONY_EFFORTS: dict[Effort | None, Effort] = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}

# Set after a message's last word, to find it again in what the template makes. No text can hold it: see escaping.py.
_END_MARK = "\ud801{}\ud802"
_END_MARKS = re.compile(_END_MARK.format(r"(\d+)"))


class ChatFormat:
    """A template with a tokenizer. Only the template writes control tokens: text in a message stays text."""

    fixed_tokens = 0  # about how many every prompt has beside its messages, as for a list of tools

    def __init__(
        self,
        name: str,
        source: str,
        tokenizer: Tokenizer,
        stop_strings: Sequence[str] | None = None,
        vision: Vision | None = None,
    ) -> None:
        self.name = name
        self.source = source
        self.vision = vision
        self.tokenizer = tokenizer
        with _template_errors():
            special_tokens = _special_tokens(tokenizer, own=name == OWN_TEMPLATE)
            self._template = ChatTemplate(source, special_tokens, vision.placeholder if vision else "")
        self._reply = ReplyFormat(tokenizer, find_reasoning_syntax(source, tokenizer.vocabulary.added))
        self.stop_strings = self._turn_ending() if stop_strings is None else tuple(stop_strings)

        added = tokenizer.vocabulary.added.values()
        written = source + self._template.sample
        controls = {token.content for token in added if token.special or _is_marker(token, written)}
        self._escape = Escaper(controls)
        self._escape_reply = Escaper(controls - {tag for tag in REASONING_TAGS if _is_visible(tag, tokenizer)})
        self._escape_fragments = Escaper({control[0] for control in controls})
        self._controls = controls
        glue = self._template.after_question, self._template.after_reply
        self._tokens_per_message = (len(tokenizer.encode("".join(glue), add_bos=False)) + 1) // 2
        after = (*glue, self._template.after_system)
        self._separators = re.compile(any_of(filter(None, (_separator(text, tokenizer) for text in after))).encode())
        self._variables: dict[str, object] = {}
        # How the template writes tool calls. With None, it must be given `without_tool_roles`.
        self.call_syntax: CallSyntax | None = find_call_syntax(self._template, self._reply.syntax, tokenizer)

    @property
    def can_reason(self) -> bool:
        """As far as the template shows."""
        return any(sign in self.source for sign in (self._reply.syntax.end, "enable_thinking"))

    def with_variables(self, /, **variables: object) -> "ChatFormat":
        """A copy that gives the template further variables, such as `tools`. Their text stays text."""
        other = copy.copy(self)
        other._variables = self._variables | map_strings(replace_surrogates, variables)
        return other

    def at(self, moment: datetime) -> "ChatFormat":
        """A copy whose template takes `moment` for the present. One that writes the date then stays cached."""
        return self.with_variables(strftime_now=partial(format_time, moment=moment))

    def with_reasoning(self, effort: Effort | None, budget: int | None = None) -> "ChatFormat":
        """A copy that asks for so much reasoning. With no effort, the template's own default holds."""
        is_on = effort != "none"
        variables: dict[str, object] = {"enable_thinking": is_on, "thinking": is_on} if effort else {}
        level = _HARMONY_EFFORTS.get(effort, effort) if self._reply.syntax is HARMONY else effort
        if level and self._template.takes("reasoning_effort", level):
            variables["reasoning_effort"] = level
        elif budget is None:
            budget = EFFORT_BUDGETS.get(effort)
        other = self.with_variables(**variables)
        other._reply = dataclasses.replace(self._reply, may_reason=is_on, budget=budget)
        return other

    def prompt(
        self,
        token_ids: list[int],
        begun: Message | None = None,
        answer: str | None = None,
        offer: ToolOffer | None = None,
    ) -> RenderedPrompt:
        """What `encode` gave, ready for the pipeline. `begun` is the message that it continues.

        `answer` is a Lark expression that the answer must fit. Such a reply ends only where its grammar does.
        """
        stop = () if answer or (offer and offer.required) else self.stop_strings
        prompt = self._reply.prompt(token_ids, begun, answer, offer)
        return dataclasses.replace(prompt, stop=stop, restore_points=self.message_ends(token_ids))

    def offer(self, messages: Sequence[Message], *, continue_last: bool = False) -> ToolOffer | None:
        """The calls that may follow these messages."""
        return None

    def encode(self, messages: Sequence[Message], *, continue_last: bool = False) -> list[int]:
        """The prompt for the next reply. With `continue_last`, the last message is how that reply begins."""
        pictures = [picture for message in messages for picture in message.pictures]
        parts = expand_marks(self._parts(messages, continue_last), pictures, self.vision, self.tokenizer)
        return self.tokenizer.encode_parts(parts)

    def render(self, messages: Sequence[Message], *, continue_last: bool = False) -> str:
        """The same prompt as text, for people to read."""
        text = "".join(
            part.replace(ESCAPE, "") if isinstance(part, str) else self.tokenizer.spelled(part).decode(errors="replace")
            for part in self._parts(messages, continue_last)
        )
        return PICTURE_MARKS.sub("[picture]", text)

    def count(self, message: Message, limit: int, *, last: bool = False) -> int:
        """About how many tokens a message adds to a prompt. Counting ends once past `limit`."""
        text, generated = replace_surrogates(message.content), 0
        if message.role == "assistant" and self._template.drops_tagged_reasoning and not last:
            text = text.rpartition(THINK.end)[2]
        if found := self._generated(message, text):
            text, generated = text[: found.start] + text[found.end :], len(found.ids)
        reasoning = message.reasoning if last or self._template.keeps_reasoning else ""
        if self.vision:
            generated += sum(self.vision.count_tokens(each.width, each.height) for each in message.pictures)
        return self._tokens_per_message + generated + self.tokenizer.count(reasoning + text.strip(), limit)

    def message_ends(self, token_ids: list[int]) -> tuple[int, ...]:
        """The places where a later prompt may go on in another way, as numbers of tokens."""
        pieces = self.tokenizer.spelled_each(token_ids)
        ends = list(accumulate(map(len, pieces)))
        points = (bisect_right(ends, found.start()) for found in self._separators.finditer(b"".join(pieces)))
        return tuple(dict.fromkeys(filter(None, points)))

    def _parts(self, messages: Sequence[Message], continue_last: bool) -> list[Part]:
        """A begun reply follows the generation prompt, as it did when it was written, and so as the cache holds it."""
        messages = [_rewritten(each, replace_surrogates(each.content), replace_surrogates) for each in messages]
        messages = with_marks(messages)
        begun = messages.pop() if continue_last and messages else Message("assistant", "")
        parts, text = self._rendered_parts(messages, begun.name)
        if begun.content.lstrip().startswith(THINK.start):  # its reasoning stands in its text
            text, prefill = text.rstrip().removesuffix(THINK.start) if THINK.start in text[-10:] else text, ""
        else:
            escaped = replace(begun, reasoning=self._escape(begun.reasoning))
            prefill = self._reply.prefill(text, escaped, may_call=bool(self._variables.get("tools")))
        if (found := self._generated(begun, begun.content)) and found.opens:
            return [*parts, text + prefill, found.ids, self._escape_reply(begun.content[found.end :])]
        lead = self._template.answer_lead if begun.content[:1].strip() and not prefill else ""
        text += prefill + lead + self._escape_reply(begun.content)
        settled, text = self._with_generated(text, begun, begun.content)
        return [*parts, *settled, text]

    def _rendered_parts(self, messages: list[Message], speaker: str | None) -> tuple[list[Part], str]:
        """The template's text with each reply's own ids in it, and apart from that the text after the last ids."""
        text, *marked = _END_MARKS.split(self._render_marked(messages, speaker))
        parts: list[Part] = []
        for index, following in zip(map(int, marked[::2]), marked[1::2], strict=True):
            words = messages[index].content.rstrip()
            spaces = messages[index].content[len(words) :]
            spaces = spaces if following.startswith(spaces) else ""  # or the template has trimmed them
            settled, text = self._with_generated(text + spaces, messages[index], words + spaces)
            parts += settled
            text += following[len(spaces) :]
        return parts, text

    def _render_marked(self, messages: list[Message], speaker: str | None) -> str:
        """The template's text, with an end mark in each message that has ids of its own."""
        variables = self._variables | {"speaker": speaker}

        def render(escape: Escaper, escape_reply: Escaper) -> str:
            marked = []
            for index, message in enumerate(messages):
                content = (escape_reply if message.role == "assistant" else escape)(message.content)
                if message.token_ids and content.strip():
                    end = len(content.rstrip())
                    content = content[:end] + _END_MARK.format(index) + content[end:]
                message = _rewritten(message, content, escape)
                if message.calls and self.call_syntax and self.call_syntax.in_content:
                    message = replace(message, content=content + self.call_syntax.write(message.calls), calls=())
                marked.append(message)
            with _template_errors():
                return self._template.render(self._template.rules.arrange(marked), **map_strings(escape, variables))

        text = render(self._escape, self._escape_reply)
        # A template that edits or abuts texts could join harmless fragments into a control token. Marking every
        # character that may begin one rules that out, but may change what a template does, so it is the fallback.
        has_tools = variables.get("tools") or any(message.calls for message in messages)
        texts = (f"{each.content}{each.name}{each.reasoning}" for each in messages)
        if has_tools or any(map(self._escape_fragments.finds, texts)):
            safe = render(self._escape_fragments, self._escape_fragments)
            if self._count_controls(text) > self._count_controls(safe):
                return safe
        return text

    def _count_controls(self, text: str) -> int:
        spellings = (token.content for token in self.tokenizer.split(text) if isinstance(token, AddedToken))
        return sum(spelling in self._controls and spelling not in REASONING_TAGS for spelling in spellings)

    def _with_generated(self, text: str, message: Message, content: str) -> tuple[list[Part], str]:
        """Put the message's own ids into `text`, if that ends with its `content`. Also returns the text after them."""
        found = self._generated(message, content)
        if not found or not text.endswith(escaped := self._escape_reply(content[found.start :])):
            return [], text
        before = text[: len(text) - len(escaped)]
        is_after_reasoning = before.rstrip().endswith(self._reply.syntax.end)
        if found.opens and not is_after_reasoning and (prompt := self._template.generation_prompt_in(before)):
            before = prompt  # the model's own leading whitespace stands in for whatever the template made of it
        elif before.endswith(found.lead):
            before = before.removesuffix(found.lead)
        else:
            return [], text
        return [before, found.ids], self._escape_reply(content[found.end :])

    def _generated(self, message: Message, content: str) -> Generated | None:
        if message.role != "assistant" or not message.token_ids:
            return None
        return find_generated(self.tokenizer, message.token_ids, content)

    def _turn_ending(self) -> tuple[str, ...]:
        """A stop string for a template that follows a reply with anything but an end token."""
        ending = [*self.tokenizer.split(self._template.after_reply.rstrip())]
        tokens = [part for part in ending if isinstance(part, AddedToken) and part.content.strip()]
        if self._reply.syntax is HARMONY or any(token.id in self.tokenizer.end_ids for token in tokens):
            return ()
        return (tokens[0].content,) if tokens else tuple(filter(None, [self._template.after_reply.rstrip()[:256]]))


def load_chat_format(
    path: Path, tokenizer: Tokenizer, name: str | None = None, vision: Vision | None = None, template: str = ""
) -> ChatFormat:
    """The built-in format of that name, or else `template`, or else the model's own template, or else a guess."""
    key = parse_format_name(name) or OWN_TEMPLATE
    if key == OWN_TEMPLATE:
        if (source := template or read_template(path)) is not None:
            return ChatFormat(OWN_TEMPLATE, source, tokenizer, vision=vision)
        key = guess_format(path, tokenizer)
    return ChatFormat(key, BUILTIN_FORMATS[key].template, tokenizer, BUILTIN_FORMATS[key].stop_strings, vision)


def parse_format_name(name: str | None) -> str | None:
    """The one of PROMPT_FORMATS that is meant, whatever the case, spaces and dashes."""
    if name is None:
        return None
    key = re.sub(r"[\s_-]", "", name.lower())
    if key not in PROMPT_FORMATS:
        raise OptionError(f"Unknown prompt format {name!r}. {suggest(key, PROMPT_FORMATS)}")
    return key


def _rewritten(message: Message, content: str, change: Callable[[str], str]) -> Message:
    """The message with that content, and with each of its other texts changed."""
    calls = [ToolCall(*map_strings(change, [call.id, call.name, call.arguments, call.text])) for call in message.calls]
    name, call_id = map_strings(change, [message.name, message.call_id])
    return replace(
        message, content=content, name=name, calls=calls, call_id=call_id, reasoning=change(message.reasoning)
    )


@contextmanager
def _template_errors() -> Iterator[None]:
    try:
        yield
    except TemplateFailure as failure:
        mend = f"Choose a built-in prompt format with --prompt-format ({', '.join(BUILTIN_FORMATS)})."
        raise ModelError(f"The model's chat template failed: {failure}. {mend}") from failure


def _special_tokens(tokenizer: Tokenizer, own: bool) -> dict[str, str]:
    """A built-in format writes BOS only for a model that wants one: some give that name to a turn's marker."""
    vocabulary = tokenizer.vocabulary
    ids = {
        "bos_token": tokenizer.bos_id if own or tokenizer.wants_bos else None,
        "eos_token": tokenizer.eos_id,
        "unk_token": vocabulary.unknown_id,
        "pad_token": vocabulary.pad_id,
    }
    return {name: tokenizer.spelling(token_id) for name, token_id in ids.items()}


def _separator(glue: str, tokenizer: Tokenizer) -> str:
    """The start of what a template writes between two messages: its first marker, or else its first few characters."""
    markers = (part.content for part in tokenizer.split(glue) if isinstance(part, AddedToken) and part.content.strip())
    return next(markers, glue[:16].rstrip(" "))


def _is_marker(token: AddedToken, template_text: str) -> bool:
    """Many models leave their markers unflagged. Added words and runs of whitespace are not markers."""
    return token.content in template_text and not re.fullmatch(r"[\w\s▁]+", token.content)


def _is_visible(spelling: str, tokenizer: Tokenizer) -> bool:
    token = tokenizer.vocabulary.added.get(spelling)
    return token is not None and not token.special
