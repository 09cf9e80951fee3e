"""How each family of models marks its reasoning, and how much of it is asked for."""

from collections.abc import Container, Mapping
from typing import Literal, NamedTuple

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# What an effort comes to in tokens, for a template that knows only on and off. Higher ones have no limit.
EFFORT_BUDGETS: dict[Effort | None, int] = {"minimal": 256, "low": 1024, "medium": 4096}

# The states of text/output_parser.py. Text in a header is not shown.
State = Literal["opening", "header", "reasoning header", "reasoning", "after reasoning", "answer", "calls"]
Transitions = Mapping[State, Mapping[str, State]]  # the markers that end each state, and where they lead


class ReasoningSyntax(NamedTuple):
    start: str
    end: str
    opening: str  # `start` as the model lays it out, and so for `closing`
    closing: str
    transitions: Transitions
    answer: str = ""  # what every answer begins with


def _tagged(start: str, end: str, line_break: str) -> ReasoningSyntax:
    transitions: Transitions = {"opening": {start: "reasoning"}, "reasoning": {end: "after reasoning"}}
    return ReasoningSyntax(start, end, start + line_break, line_break + end + 2 * line_break, transitions)


THINK = _tagged("<think>", "</think>", "\n")
MISTRAL = _tagged("[THINK]", "[/THINK]", "")
GEMMA = ReasoningSyntax(
    start="<|channel>",
    end="<channel|>",
    opening="<|channel>thought\n",
    closing="<channel|>",
    transitions={
        "opening": {"<|channel>": "reasoning header"},
        "reasoning header": {"\n": "reasoning", "<channel|>": "after reasoning"},
        "reasoning": {"<channel|>": "after reasoning"},
    },
)
HARMONY = ReasoningSyntax(
    start="<|channel|>analysis<|message|>",
    end="<|end|>",
    opening="<|channel|>analysis<|message|>",
    closing="<|end|><|start|>assistant",
    transitions={
        "header": {"<|channel|>analysis": "reasoning header", "<|message|>": "answer"},
        "reasoning header": {"<|message|>": "reasoning"},
        "reasoning": {"<|end|>": "header"},
        "answer": {"<|end|>": "header"},
    },
    answer="<|channel|>final<|message|>",
)


def find_reasoning_syntax(template: str, added_tokens: Container[str]) -> ReasoningSyntax:
    """Any model may write `<think>`, even in ordinary tokens."""
    for syntax in HARMONY, GEMMA, MISTRAL:
        if (syntax.answer or syntax.start) in template and syntax.end in added_tokens:
            return syntax
    return THINK
