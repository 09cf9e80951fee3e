"""How a reply begins and what it may hold: a grammar for the engine, and states for the parser."""

from dataclasses import dataclass

from fireside.engine_api.messages import Reasoning
from fireside.text.grammar import TEXT, Lark, quoted
from fireside.text.messages import Message
from fireside.text.output_parser import OutputSyntax
from fireside.text.prompt import RenderedPrompt
from fireside.text.reasoning import HARMONY, ReasoningSyntax, State, Transitions
from fireside.text.tokenizer import Tokenizer
from fireside.text.tool_calls.offer import ToolOffer

_TAIL_TOKENS = 16  # enough to hold a marker and the whitespace after it
_LINE_BREAKS = r"/[ \n]{1,2}/?"


@dataclass(frozen=True)
class ReplyFormat:
    tokenizer: Tokenizer
    syntax: ReasoningSyntax
    may_reason: bool = True
    budget: int | None = None

    def prefill(self, prompt: str, begun: Message, *, may_call: bool) -> str:
        """What follows a template's generation prompt: any reasoning so far, closed if the answer has begun."""
        syntax, state = self.syntax, self._state_after(prompt)
        if state == "answer":
            return ""
        reasoning = begun.reasoning if self.may_reason else ""
        text = syntax.opening + reasoning if reasoning and state != "reasoning" else reasoning
        if self.may_reason and not begun.content:
            return text
        closing = syntax.closing if text or state == "reasoning" else ""
        if not text:  # as the template would write it with its own switch off
            closing = closing if prompt[-1:].isspace() else closing.strip()
        return text + closing + ("" if may_call and not begun.content else syntax.answer)

    def prompt(
        self, token_ids: list[int], begun: Message | None, answer: str | None, offer: ToolOffer | None
    ) -> RenderedPrompt:
        tokenizer, syntax = self.tokenizer, self.syntax
        state = self._state_after(tokenizer.spelled(token_ids[-_TAIL_TOKENS:]).decode(errors="ignore"))
        if begun and (begun.content or (begun.reasoning and self.may_reason and state != "answer")):
            state = "answer" if begun.content else "reasoning"
        # The engine knows the markers by their tokens, so reasoning in ordinary ones is like any text to it.
        is_marked = state != "answer" and syntax.end in tokenizer.vocabulary.added
        markers = syntax.start, syntax.end, syntax.closing.partition(syntax.end)[0]
        start, end, before_end = (tuple(tokenizer.encode_marker(marker)) for marker in markers)
        opening = () if state == "reasoning" else start
        reasoning = Reasoning(end=end, start=opening, budget=self.budget, before_end=before_end)
        transitions = self._transitions(answer, offer)
        is_plain = state == "answer" and "answer" not in transitions
        continues = bool(begun and begun.reasoning)
        return RenderedPrompt(
            token_ids,
            grammar=self._grammar(state, answer, offer, is_marked) if answer or offer else None,
            banned_tokens=start if is_marked and not self.may_reason and len(start) == 1 else (),
            reasoning=reasoning if is_marked and self.may_reason else None,
            syntax=None if is_plain else OutputSyntax(tokenizer, state, transitions, offer, continues),
        )

    def _state_after(self, prompt: str) -> State:
        """Some templates open the reasoning themselves, and some close it at once to switch it off."""
        syntax, visible = self.syntax, prompt[-200:].rstrip()
        if visible.endswith(syntax.answer or syntax.end):
            return "answer"
        if visible.endswith(syntax.opening.rstrip()):
            return "reasoning"
        return "header" if syntax is HARMONY else "opening"

    def _grammar(self, state: State, answer: str | None, offer: ToolOffer | None, is_marked: bool) -> str:
        """For what follows the reasoning."""
        lark, syntax = Lark(self.tokenizer), self.syntax
        may_answer = not (offer and offer.required)
        if syntax is HARMONY and state != "answer":
            choices = [f"{lark.spelled(syntax.answer)} ({answer or TEXT})"] if may_answer else []
            preamble = f"({lark.spelled('<|channel|>commentary<|message|>')} {TEXT} {lark.spelled(syntax.closing)})?"
            choices += [f"{preamble if may_answer and not answer else ''} {offer.calls(lark)}"] if offer else []
            return lark.source(f"({lark.spelled('<|start|>assistant')})? ({' | '.join(choices)})")
        if offer and may_answer and not answer:
            return lark.source(offer.text_or_calls(lark))
        choices = [*([answer] if answer and may_answer else []), *([offer.calls(lark)] if offer else [])]
        before = _LINE_BREAKS if is_marked and self.may_reason else ""
        if state == "reasoning" and not is_marked:
            before = f"{lark.rule(f'{TEXT} {quoted(syntax.end)}', lazy=True)} {_LINE_BREAKS}"
        return lark.source(f"{before} ({' | '.join(choices)})")

    def _transitions(self, answer: str | None, offer: ToolOffer | None) -> Transitions:
        """Calls may begin anywhere in a free answer, and otherwise only in its place."""
        own = self.syntax.transitions
        if not offer:
            return own
        states: list[State] = ["opening", "after reasoning"] if answer else ["opening", "after reasoning", "answer"]
        states = ["header", "reasoning header"] if self.syntax is HARMONY else states
        triggers: dict[str, State] = dict.fromkeys(offer.triggers(self.tokenizer), "calls")
        return {**own, **{state: {**own.get(state, {}), **triggers} for state in states}}
