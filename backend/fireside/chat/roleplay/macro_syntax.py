"""Parses text with macros into a tree. Whatever is not well formed stays text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

MAX_NESTING = 8  # of braces
MAX_HEIGHT = 40  # of braces and blocks together

_BRACES = re.compile(r"(\{\{(?!\{)|\}\})")
_HEAD = re.compile(r"\s*(#?)\s*(//|\w+)\s*(?:::?)?")
_CLOSING = re.compile(r"\s*/\s*(//|\w+)\s*")
# The macros whose last argument may stand before a closing tag, and how many come before that one.
_BLOCKS = dict.fromkeys(("if", "unless", "setvar", "setglobalvar", "addvar", "addglobalvar"), 1)
_BLOCKS |= dict.fromkeys(("//", "reverse", "trim"), 0)


class Call(NamedTuple):
    """`{{parts}}`"""

    parts: Sequence["Node"]
    place: int  # in its text, which tells one draw from another
    height: int = 1


class Block(NamedTuple):
    """`{{name argument}}body{{/name}}`"""

    name: str
    argument: Sequence["Node"]
    body: Sequence["Node"]
    keeps_whitespace: bool
    height: int


Node = str | Call | Block


def parse(text: str) -> list[Node]:
    open_calls: list[list[Node]] = [[]]
    for place, part in enumerate(_BRACES.split(text)):
        if part == "{{" and len(open_calls) <= MAX_NESTING:
            open_calls.append([])
        elif part == "}}" and len(open_calls) > 1:
            parts = _with_blocks(open_calls.pop())
            open_calls[-1].append(_inline_condition(parts) or Call(parts, place, _height(parts)))
        else:
            open_calls[-1].append(part)
    return _with_blocks([node for nodes in open_calls for node in ("{{", *nodes)][1:])


def branches(body: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
    """What stands before `{{else}}`, and what after."""
    for index, node in enumerate(body):
        if _plain_text(node).strip().lower() == "else":
            return body[:index], body[index + 1 :]
    return body, ()


def stripped(nodes: Sequence[Node]) -> list[Node]:
    """Without the whitespace that was typed around them. What a macro gives stays, as for `{{space}}`."""
    kept = list(nodes)
    if kept and isinstance(kept[0], str):
        kept[0] = kept[0].lstrip()
    if kept and isinstance(kept[-1], str):
        kept[-1] = kept[-1].rstrip()
    return kept


def _with_blocks(nodes: list[Node]) -> list[Node]:
    """Each closing tag takes the nearest open tag of its name."""
    done: list[Node] = []
    opened: dict[str, list[int]] = {name: [] for name in _BLOCKS}
    for node in nodes:
        closing = _CLOSING.fullmatch(_plain_text(node))
        if closing and (starts := opened.get(closing[1].lower())):
            start = starts[-1]
            for others in opened.values():
                while others and others[-1] >= start:
                    others.pop()
            block, body = _opening(done[start]), done[start + 1 :]
            if block and (height := _height([done[start], *body])) <= MAX_HEIGHT:
                done[start:] = [block._replace(body=body, height=height)]
                continue
            opened = {name: [] for name in _BLOCKS}  # all that is around it is higher still
        elif block := _opening(node):
            opened[block.name].append(len(done))
        done.append(node)
    return done


def _opening(node: Node) -> Block | None:
    """The empty block that a call would begin, if it lacks its last argument."""
    if not isinstance(node, Call) or not (block := _head(node.parts)):
        return None
    given = len(_arguments(block.argument)) if any(stripped(block.argument)) else 0
    return block if given == _BLOCKS[block.name] else None


def _inline_condition(parts: Sequence[Node]) -> Block | None:
    """`{{if::condition::body}}`, whose body must not be evaluated before its condition."""
    block = _head(parts)
    if not block or block.name != "if" or len(arguments := _arguments(block.argument)) < 2:
        return None
    return block._replace(argument=arguments[0], body=arguments[1])


def _head(parts: Sequence[Node]) -> Block | None:
    head = _HEAD.match(parts[0]) if isinstance(parts[0], str) else None
    if not head or head[2].lower() not in _BLOCKS:
        return None
    return Block(head[2].lower(), [head.string[head.end() :], *parts[1:]], (), bool(head[1]), _height(parts))


def _arguments(nodes: Sequence[Node]) -> list[Sequence[Node]]:
    """Split at the first `::` that was typed."""
    for index, node in enumerate(nodes):
        if isinstance(node, str) and "::" in node:
            before, _, after = node.partition("::")
            return [[*nodes[:index], before], [after, *nodes[index + 1 :]]]
    return [nodes]


def _plain_text(node: Node) -> str:
    """Of a call that holds no other."""
    return node.parts[0] if isinstance(node, Call) and len(node.parts) == 1 and isinstance(node.parts[0], str) else ""


def _height(nodes: Sequence[Node]) -> int:
    return 1 + max((node.height for node in nodes if not isinstance(node, str)), default=0)
