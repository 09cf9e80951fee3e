"""Runs a model's Jinja template as transformers does, but within limits of time and memory.

A template comes with a download, so it is not trusted. Jinja's own sandbox hides Python's internals. On top of that,
every loop and call checks the time, every value that is built is measured, and the few operations that can build a
huge value in one go are sized beforehand or left out.
"""

import functools
import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

MAX_SOURCE_CHARACTERS = 200_000
MAX_CPU_SECONDS = 1.0  # for one rendering, and as much again for each 50,000 characters given, up to ten times
SPARE_CHARACTERS = 2**20  # a value may be this long, plus four times what the template is given
MAX_INTEGER_BITS = 1024
MAX_WIDTH = 10_000

# Each of these filters and methods can fill the memory or the CPU in one call. No chat template needs the first lot.
LEFT_OUT = {"encode", "expandtabs", "pprint", "striptags", "to_bytes", "translate", "urlize", "wordwrap"}
TAKE_A_WIDTH = {"batch", "center", "ljust", "rjust", "round", "slice", "zfill"}


class TemplateFailure(Exception):
    """A template is malformed, refuses what it was given, or went past a limit."""


class Template:
    def __init__(self, source: str) -> None:
        if len(source) > MAX_SOURCE_CHARACTERS:
            raise TemplateFailure(f"it is longer than {MAX_SOURCE_CHARACTERS:,} characters")
        environment = _Environment()
        try:
            tree = _AddChecks().visit(environment.parse(source))
            self._template = environment.from_string(tree.set_environment(environment))
        except (jinja2.TemplateError, RecursionError, SyntaxError, ValueError) as error:
            raise TemplateFailure(_describe(error)) from None

    def render(self, variables: Mapping[str, object]) -> str:
        given = _size(variables, float("inf"))
        token = _budget.set(_Budget(SPARE_CHARACTERS + 4 * given, MAX_CPU_SECONDS * min(1 + given / 50_000, 10)))
        try:
            return self._template.render(variables)
        except Exception as error:  # a template can cause any of them
            raise TemplateFailure(_describe(error)) from None
        finally:
            _budget.reset(token)


def _describe(error: Exception) -> str:
    line = f" on line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
    text = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
    return text.encode(errors="ignore").decode() + line


class _Budget:
    def __init__(self, max_size: int, seconds: float) -> None:
        self.max_size = max_size
        # CPU time decides, so that a busy machine fails no honest template. The clock is cheaper to ask first.
        self._deadline, self._cpu_deadline = time.monotonic() + seconds, time.thread_time() + seconds

    def allow(self, size: float = 0) -> None:
        if size > self.max_size:
            raise SecurityError("it builds too large a value")
        if time.monotonic() > self._deadline and time.thread_time() > self._cpu_deadline:
            raise SecurityError("it takes too long")


_budget: ContextVar[_Budget] = ContextVar("budget")


def _size(value: object, limit: float) -> int:
    """About how many characters `value` takes when written out. Measuring ends once past `limit`."""
    if type(value) is str:
        return len(value) + 4
    total, pending = 0, [value]
    while pending and total <= limit:
        item = pending.pop()
        total += 4
        if isinstance(item, str):
            total += len(item)
        elif isinstance(item, dict):
            pending += (*item, *item.values())
        elif isinstance(item, range):
            total += 4 * len(item)
        elif isinstance(item, list | tuple | set | MappingView):
            pending += item  # type: ignore[arg-type]
        elif isinstance(item, int) and item.bit_length() > MAX_INTEGER_BITS:
            raise SecurityError("it builds too large a number")
    return total


def _checked(value: Any) -> Any:
    budget = _budget.get()
    budget.allow(_size(value, budget.max_size))
    return value


def _checked_items(items: Iterable[Any]) -> Iterator[Any]:
    budget, total = _budget.get(), 0
    for item in items:
        total += _size(item, budget.max_size)
        budget.allow(total)
        yield item


def _timed_items(items: Iterable[Any]) -> Iterator[Any]:
    budget = _budget.get()
    for item in items:
        budget.allow()
        yield item


def _allow_formatting(pattern: str, values: object) -> None:
    """Any number in a pattern may be a width, and any field may repeat the values."""
    if re.search(r"%[^a-zA-Z%]*\*|\{[^}]*\{[^{]", pattern.replace("{{", "")):
        raise SecurityError("it formats text to a computed width")
    budget = _budget.get()
    widths = sum(int(width) for width in re.findall(r"(?:%|\{[^{}:]*:)[^a-zA-Z{}%]*?(\d+)", pattern))
    budget.allow(widths + (pattern.count("%") + pattern.count("{")) * _size(values, budget.max_size))


def _allow_call(name: str, subject: Any, arguments: list[Any]) -> None:
    """Refuse a filter or string method whose result could be far larger than its inputs, if it is too large."""
    budget = _budget.get()
    if name == "format":
        _allow_formatting(str(subject), arguments)
    elif name in TAKE_A_WIDTH and any(isinstance(value, int) and abs(value) > MAX_WIDTH for value in arguments):
        raise SecurityError("it builds too large a value")
    elif name == "sum" and any(isinstance(value, list | tuple) for value in arguments):
        raise SecurityError("it adds up lists, which is not allowed")
    elif name in ("replace", "join", "indent", "tojson") and arguments:
        widest = max(abs(value) if isinstance(value, int) else len(str(value)) for value in arguments)
        if name == "replace":
            places = str(subject).count(str(arguments[0]))
        else:
            places = len(subject) if name == "join" else len(re.findall(r"[\s,]", str(subject))) + 1
        budget.allow(places * widest)


def _guard_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    subject = 1 if hasattr(function, "jinja_pass_arg") else 0  # some filters take Jinja's context first

    @functools.wraps(function)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        values = list(arguments)
        if name == "join":
            values[subject] = list(values[subject])
        _allow_call(name, values[subject], _checked([*values[subject + 1 :], *keywords.values()]))
        result = function(*values, **keywords)
        return _checked_items(result) if isinstance(result, Iterator) else _checked(result)

    return guarded


class _AddChecks(NodeTransformer):
    """Sends each loop, and each value built by syntax rather than by a call, through a checking filter."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        _break_when_done(node)
        self.generic_visit(node)
        node.iter = self._through("_timed", node.iter)
        return node

    def visit_List(self, node: nodes.Expr) -> nodes.Node:
        self.generic_visit(node)
        return node if getattr(node, "ctx", "load") != "load" else self._through("_checked", node)

    visit_Tuple = visit_Dict = visit_Compare = visit_List

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return self._through("join", nodes.List(node.nodes, lineno=node.lineno))

    @staticmethod
    def _through(name: str, node: nodes.Node) -> nodes.Filter:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _break_when_done(loop: nodes.For) -> None:
    """Ends a loop whose whole body is under `if not state.done`, as soon as nothing more can happen in it.

    Gemma 4's template has one for each message, over all earlier ones, which takes seconds in a long story.
    """
    match loop:
        case nodes.For(
            target=nodes.Name(name=item),
            body=[
                nodes.If(test=nodes.Not(node=nodes.Getattr(node=nodes.Name(name=state))), elif_=[], else_=[]) as guard
            ],
            else_=[],
            test=None,
        ) if state not in (item, "loop"):
            guard.else_ = [nodes.Break(lineno=guard.lineno)]


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing here."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Namespace(Namespace):
    def __repr__(self) -> str:
        return "<Namespace>"  # its contents are not measured, so they cannot be written out in one go


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "-", "*", "**", "%"})

    def __init__(self) -> None:
        # The optimiser would run filters while compiling, outside any budget.
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation], optimized=False)
        filters: dict[str, Any] = {**self.filters, "tojson": _to_json}
        self.filters = {name: _guard_filter(name, run) for name, run in filters.items() if name not in LEFT_OUT}
        self.filters |= {"_checked": _checked, "_timed": _timed_items}
        self.globals |= {"namespace": _Namespace, "raise_exception": _refuse, "strftime_now": format_time}
        del self.globals["lipsum"]

    @staticmethod
    def concat(parts: Iterable[str]) -> str:
        return "".join(_checked_items(parts))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        left_out = isinstance(obj, str | int) and attr in LEFT_OUT
        return not left_out and super().is_safe_attribute(obj, attr, value)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        raise SecurityError(f"it reaches for {type(obj).__name__}.{attribute}, which is not allowed")

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        format_text = super().wrap_str_format(value)
        return format_text and _guard_format(value.__self__, format_text)

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        owner = getattr(function, "__self__", None)
        if isinstance(owner, str) and function.__name__ == "join" and arguments:
            arguments = (list(arguments[0]), *arguments[1:])
            _allow_call("join", arguments[0], [owner])
        elif isinstance(owner, str):
            _allow_call(function.__name__, owner, list(arguments))
        _checked(arguments)
        return _checked(super().call(context, function, *arguments, **keywords))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        budget = _budget.get()
        if operator == "*":
            for repeated, times in ((left, right), (right, left)):
                if isinstance(repeated, str | list | tuple) and isinstance(times, int):
                    budget.allow(len(repeated) * times)
        elif operator == "**" and isinstance(right, int) and right > MAX_INTEGER_BITS:
            raise SecurityError("it builds too large a number")
        elif operator == "%" and isinstance(left, str):
            _allow_formatting(left, right)
        return _checked(super().call_binop(context, operator, left, right))


def _guard_format(pattern: str, format_text: Callable[..., str]) -> Callable[..., str]:
    def guarded(*arguments: Any, **keywords: Any) -> str:
        _allow_formatting(pattern, (arguments, keywords))
        return format_text(*arguments, **keywords)

    return guarded


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's own, it escapes no HTML and keeps the order of keys."""
    encoder = json.JSONEncoder(ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
    return _Environment.concat(encoder.iterencode(value))


def _refuse(message: object) -> NoReturn:
    raise jinja2.TemplateError(str(message))


def format_time(pattern: str, *, moment: datetime | None = None) -> str:
    _allow_formatting(pattern, ())
    if sys.platform == "win32":
        pattern = pattern.replace("%-", "%#")  # its spelling of "no leading zero"
    return (moment or datetime.now()).strftime(pattern)
