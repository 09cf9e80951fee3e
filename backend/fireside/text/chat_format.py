"""Turns a conversation into a prompt."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from fireside.errors import ModelError, OptionError, suggest
from fireside.text.builtin_formats import BUILTIN_FORMATS, guess_format
from fireside.text.chat_template import ChatTemplate, read_template
from fireside.text.escaping import ESCAPE, Escaper, map_strings, replace_surrogates
from fireside.text.generated_ids import Generated, find_generated
from fireside.text.messages import Message
from fireside.text.prompt import RenderedPrompt
from fireside.text.sandbox import TemplateFailure
from fireside.text.tokenizer import Part, Tokenizer
from fireside.text.tool_calls import CallSyntax, discover_syntax
from fireside.text.vocabulary import AddedToken

OWN_TEMPLATE = "model"  # the name of the format that a model brings
PROMPT_FORMATS = (OWN_TEMPLATE, *BUILTIN_FORMATS)
REASONING_TAGS = ("<think>", "</think>")  # templates look for these in replies, where they are the model's own

# Set after a message's last word, to find it again in what the template makes. No text can hold it: see escaping.py.
_END_MARK = "\ud801{}\ud802"
_END_MARKS = re.compile(_END_MARK.format(r"(\d+)"))


class ChatFormat:
    """A template with a tokenizer. Only the template writes control tokens: text in a message stays text."""

    def __init__(self, name: str, source: str, tokenizer: Tokenizer, stop_strings: Sequence[str] | None = None) -> None:
        self.name = name
        self.tokenizer = tokenizer
        with _template_errors():
            self._template = ChatTemplate(source, _special_tokens(tokenizer, own=name == OWN_TEMPLATE))
        self.stop_strings = self._turn_ending() if stop_strings is None else tuple(stop_strings)

        added = tokenizer.vocabulary.added.values()
        written = source + self._template.sample
        controls = {token.content for token in added if token.special or _is_marker(token, written)}
        self._escape = Escaper(controls)
        self._escape_reply = Escaper(controls - {tag for tag in REASONING_TAGS if _is_visible(tag, tokenizer)})
        self._escape_fragments = Escaper({control[0] for control in controls})
        self._controls = controls
        glue = self._template.after_question + self._template.after_reply
        self._tokens_per_message = (len(tokenizer.encode(glue, add_bos=False)) + 1) // 2

    @cached_property
    def call_syntax(self) -> CallSyntax | None:
        """How the template writes tool calls. With None, give it `tool_calls.without_tool_roles` instead."""
        return discover_syntax(self.render, self.tokenizer)

    def prompt(self, token_ids: list[int], grammar: str | None = None) -> RenderedPrompt:
        """What `encode` gave, ready for the pipeline. A reply under a grammar ends where the grammar does."""
        return RenderedPrompt(token_ids, () if grammar else self.stop_strings, grammar)

    def encode(
        self, messages: Sequence[Message], *, continue_last: bool = False, variables: Mapping[str, object] = {}
    ) -> list[int]:
        """The prompt for the next reply, or with `continue_last` one that ends inside the last message.

        `variables` are further ones for the template, such as `enable_thinking` or `tools`. Their text stays text.
        """
        return self.tokenizer.encode_parts(self._parts(messages, continue_last, variables))

    def render(
        self, messages: Sequence[Message], *, continue_last: bool = False, variables: Mapping[str, object] = {}
    ) -> str:
        """The same prompt as text, for people to read."""
        return "".join(
            part.replace(ESCAPE, "")
            if isinstance(part, str)
            else b"".join(map(self.tokenizer.token_bytes, part)).decode(errors="replace")
            for part in self._parts(messages, continue_last, variables)
        )

    def count(self, message: Message, limit: int, *, last: bool = False) -> int:
        """About how many tokens a message adds to a prompt. Counting ends once past `limit`."""
        text, generated = replace_surrogates(message.content), 0
        if message.role == "assistant" and self._template.drops_reasoning and not last:
            text = text.rpartition(REASONING_TAGS[1])[2]
        if found := self._generated(message, text):
            text, generated = text[: found.start] + text[found.end :], len(found.ids)
        return self._tokens_per_message + generated + self.tokenizer.count(text.strip(), limit)

    def _parts(self, messages: Sequence[Message], continue_last: bool, variables: Mapping[str, object]) -> list[Part]:
        messages = [
            _rewritten(message, replace_surrogates(message.content), replace_surrogates) for message in messages
        ]
        variables = map_strings(replace_surrogates, dict(variables))
        if not (continue_last and messages):
            return self._rendered_parts(messages, variables)
        *earlier, last = messages
        found = self._generated(last, last.content)
        if found and found.opens:
            reply: list[Part] = [found.ids, self._escape_reply(last.content[found.end :])]
        elif last.role == "assistant" and not last.content.strip():
            reply = [last.content]
        else:
            return self._rendered_parts(messages, variables, cut_in=len(earlier))
        # The prompt that began this reply, and then the reply: exactly what the cache holds.
        return [*self._rendered_parts(earlier, {**variables, "speaker": last.name}), *reply]

    def _rendered_parts(
        self, messages: list[Message], variables: Mapping[str, object], cut_in: int | None = None
    ) -> list[Part]:
        """The parts end with the generation prompt, or else with the text of the message at `cut_in`."""
        text, *marked = _END_MARKS.split(self._render_marked(messages, variables, cut_in))
        parts: list[Part] = []
        for index, following in zip(map(int, marked[::2]), marked[1::2], strict=True):
            words = messages[index].content.rstrip()
            spaces = messages[index].content[len(words) :]
            if index != cut_in and not following.startswith(spaces):
                spaces = ""  # trimmed by the template; at a cut they stay, or the model would write them again
            settled, text = self._with_generated(text + spaces, messages[index], words + spaces)
            parts += settled
            if index == cut_in:
                return [*parts, text]
            text += following[len(spaces) :]
        if cut_in is not None:
            raise OptionError("This model's template leaves the last message out, so it cannot be continued.")
        return [*parts, text]

    def _render_marked(self, messages: list[Message], variables: Mapping[str, object], cut_in: int | None) -> str:
        """The template's text, with an end mark in each message that has ids of its own or is cut in."""

        def render(escape: Escaper, escape_reply: Escaper) -> str:
            marked = []
            for index, message in enumerate(messages):
                content = (escape_reply if message.role == "assistant" else escape)(message.content)
                if index == cut_in or (message.token_ids and content.strip()):
                    end = len(content.rstrip())
                    content = content[:end] + _END_MARK.format(index) + content[end:]
                marked.append(_rewritten(message, content, escape))
            arranged = self._template.rules.arrange(marked, before_reply=cut_in is None)
            with _template_errors():
                return self._template.render(arranged, before_reply=cut_in is None, **map_strings(escape, variables))

        text = render(self._escape, self._escape_reply)
        # A template that edits or abuts texts could join harmless fragments into a control token. Marking every
        # character that may begin one rules that out, but may change what a template does, so it is the fallback.
        has_tools = variables.get("tools") or any(message.calls for message in messages)
        if has_tools or any(self._escape_fragments.finds(f"{message.content}{message.name}") for message in messages):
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
        if found.opens and (prompt := self._template.generation_prompt_in(before)):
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
        if any(token.id in self.tokenizer.end_ids for token in tokens):
            return ()
        return (tokens[0].content,) if tokens else tuple(filter(None, [self._template.after_reply.rstrip()[:256]]))


def load_chat_format(path: Path, tokenizer: Tokenizer, name: str | None = None) -> ChatFormat:
    """The built-in format of that name, or else the model's own template, or else a guess."""
    key = parse_format_name(name) or OWN_TEMPLATE
    if key == OWN_TEMPLATE:
        if (source := read_template(path)) is not None:
            return ChatFormat(OWN_TEMPLATE, source, tokenizer)
        key = guess_format(path, tokenizer)
    return ChatFormat(key, BUILTIN_FORMATS[key].template, tokenizer, BUILTIN_FORMATS[key].stop_strings)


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
    calls = [
        replace(call, id=change(call.id), name=change(call.name), arguments=map_strings(change, call.arguments))
        for call in message.calls
    ]
    name, call_id = map_strings(change, [message.name, message.call_id])
    return replace(message, content=content, name=name, calls=calls, call_id=call_id)


@contextmanager
def _template_errors() -> Iterator[None]:
    try:
        yield
    except TemplateFailure as failure:
        mend = f"Choose a built-in prompt format with --prompt-format ({', '.join(BUILTIN_FORMATS)})."
        raise ModelError(f"The model's chat template failed: {failure}. {mend}") from None


def _special_tokens(tokenizer: Tokenizer, own: bool) -> dict[str, str]:
    """A built-in format writes BOS only for a model that wants one: some give that name to a turn's marker."""
    vocabulary = tokenizer.vocabulary
    ids = {
        "bos_token": tokenizer.bos_id if own or tokenizer.wants_bos else None,
        "eos_token": min(tokenizer.end_ids, default=None) if vocabulary.eos_id is None else vocabulary.eos_id,
        "unk_token": vocabulary.unknown_id,
        "pad_token": vocabulary.pad_id,
    }
    return {name: tokenizer.spelling(token_id) for name, token_id in ids.items()}


def _is_marker(token: AddedToken, template_text: str) -> bool:
    """Many models leave their markers unflagged. Added words and runs of whitespace are not markers."""
    return token.content in template_text and not re.fullmatch(r"[\w\s▁]+", token.content)


def _is_visible(spelling: str, tokenizer: Tokenizer) -> bool:
    token = tokenizer.vocabulary.added.get(spelling)
    return token is not None and not token.special
