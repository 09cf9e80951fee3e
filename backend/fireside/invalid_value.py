"""Says in plain words why msgspec refused a value."""

import re

import msgspec
from msgspec import inspect

from fireside.errors import OptionError

_TYPES = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a set of named values",
    "null": "empty",
}
_BOUNDS = {">=": "at least", "<=": "at most", ">": "more than", "<": "less than", None: "exactly"}


class InvalidValueError(OptionError):
    def __init__(self, error: msgspec.ValidationError, shape: object = None, name: str = "request") -> None:
        """`shape` is the type that was asked for, and `name` what to call the value as a whole."""
        path, requirement = _read(str(error), shape)
        self.path = path or name
        self._requirement = requirement or f"cannot be used: {_problem(str(error))}"
        super().__init__(f"Bad value for {self.path}: it {self._requirement}.")

    def for_people(self) -> str:
        """Without the spelling and the nesting that a program uses."""
        field = _fields(self.path)[-1].replace("_", " ")
        return f"The {field} {self._requirement}."


def explain(error: Exception) -> str:
    """A clause about a file. An error that is not the validator's own keeps its words."""
    path, requirement = _read(str(error), None)
    return f"{path or 'it'} {requirement}" if requirement else _problem(str(error))


def _problem(message: str) -> str:
    return _split(message)[0].rstrip(".")


def _split(message: str) -> tuple[str, str]:
    problem, at, place = message.rpartition(" - at `")
    return (problem, place.partition("$")[2].strip(".`").replace("[...]", "")) if at else (message, "")


def _fields(path: str) -> list[str]:
    return re.findall(r"[^\W\d]\w*", path)


def _read(message: str, shape: object) -> tuple[str, str | None]:
    """Where the value is, and what it must be. None for a message that is not msgspec's."""
    problem, path = _split(message)
    if field := re.fullmatch(r"Object (missing required|contains unknown) field `(.*)`", problem, re.DOTALL):
        if field[1] == "missing required":
            return f"{path}.{field[2]}".lstrip("."), "must be given"
        return path, f"cannot have a field {field[2]!r:.60}"
    if value := re.fullmatch(r"Invalid (?:enum )?value (.*)", problem, re.DOTALL):
        choices = _choices(shape, path)
        return path, (f"must be {_either(choices)}, not " if choices else "cannot be ") + value[1][:60]
    if problem.endswith("out of range"):
        return path, "must be a smaller number"
    expected = re.fullmatch(r"Expected `([\w |]+)`(.*)", problem, re.DOTALL)
    return path, _requirement(expected[1], expected[2]) if expected else None


def _requirement(types: str, constraint: str) -> str:
    if bound := re.fullmatch(r" ([<>]=?) (\S+)", constraint):
        return f"must be {_BOUNDS[bound[1]]} {float(bound[2]):,.16g}"
    if length := re.match(r" of (at least |at most )?length (?:([<>]=) )?(\d+)", constraint):
        extent, count = (length[1] or _BOUNDS[length[2]]).strip(), int(length[3])
        unit = ("character" if types == "str" else "item") + "s" * (count != 1)
        return f"{'can' if extent == 'at most' else 'must'} have {extent} {count:,} {unit}"
    if constraint.startswith(" matching regex"):
        return "must not be blank" if constraint.endswith(r"'\\S'") else "must be in the form that the manual gives"
    return f"must be {_either([_TYPES.get(each, each) for each in types.split(' | ')])}"


def _choices(shape: object, path: str) -> list[str]:
    """The values of a Literal, which msgspec's message leaves out."""
    found = _alternatives(inspect.type_info(shape))
    for name in _fields(path):
        structs = [each for each in found if isinstance(each, inspect.StructType)]
        found = [
            kind
            for each in structs
            for field in each.fields
            if field.name == name
            for kind in _alternatives(field.type)
        ]
    return [repr(value) for each in found if isinstance(each, inspect.LiteralType) for value in each.values]


def _alternatives(kind: inspect.Type) -> list[inspect.Type]:
    """What a value of this type, or an item of it, can be."""
    match kind:
        case inspect.Metadata():
            return _alternatives(kind.type)
        case inspect.CollectionType():
            return _alternatives(kind.item_type)
        case inspect.UnionType():
            return [each for member in kind.types for each in _alternatives(member)]
    return [kind]


def _either(words: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
