"""Makes odd inputs from a seeded `random.Random`: values, spoiled documents, and what fits a JSON Schema."""

import copy
import re
import resource
import signal
from contextlib import contextmanager

import psutil

NUMBERS = [0, 1, -1, 2, 3, 7, 16, 100, 0.5, 1e-320, 2**24, 2**31, 2**63, -(2**63), 10**30, 1e308, float("nan")]
WORDS = [
    *("", " ", "\n", "\r\n", "\0", "\x1c", "a", "fox", "Ann", "Ann:", "ß", "İ", "北京", "🌙", "\u202e", "\ud83d"),
    *("0", "-1", "1e999", "nan", "true", "null", "x" * 300, "../..", '"', "'", "%", "\\", "<b>", "<START>", "<USER>"),
    *("<|im_end|>", "<think>", "</think>", "{% if", "user", "system", "narrator", "player", "2020-13-45", "0001-01-01"),
    *("{{", "}}", "{{char}}", "{{description}}", "{{trim}}", "{{date}}", "{{original}}", "{{lastMessage}}", "::"),
    *("{{random:", "{{pick::", "{{roll:", "99d999999999", "{{reverse:", "{{setvar::a::", "{{getvar::a}}", "{{//"),
    *("{{comment:", "{{hidden_key:", "/", "/i", "(", ")", "(a*)*b", "[", "{9999}", "(?R)", "(?<=", "\\p{", "|", ".*"),
    *("\n@@depth 0\n", "\n@@activate\n", "\n@@activate_only_every ", "\n@@exclude_keys "),
    *("\n@@ignore_on_max_context\n", ",", ":"),
]  # fmt: skip


# What one input may take. Both are far above the usual, so only a fault of another order passes them.
MOST_CPU_SECONDS, MOST_BYTES = 10, 2**29


def text(chance, most=6):
    return "".join(chance.choices(WORDS, k=chance.randint(1, chance.choice([1, most]))))


def stored_text(chance, most=6):
    """Half an emoji is mended on its way in."""
    return text(chance, most).replace("\ud83d", "\ufffd")


def pumped(chance, words=WORDS, length=100_000):
    """A few words over and over, which shows any work that grows faster than the text."""
    start, middle, end = ("".join(chance.choices(words, k=chance.randint(1, 3))) for _ in range(3))
    repeats = length // (len(middle + end) + 1)
    return (start + middle * repeats + end * chance.choice([1, repeats])).replace("\ud83d", "\ufffd")


def value(chance, depth=2):
    size = chance.randint(0, 2) if depth else 0
    return chance.choice(
        [
            lambda: chance.choice([None, True, False]),
            lambda: chance.choice(NUMBERS),
            lambda: text(chance),
            lambda: [value(chance, depth - 1) for _ in range(size)],
            lambda: {text(chance): value(chance, depth - 1) for _ in range(size)},
        ]
    )()


def places(document):
    """Every (container, key) in a JSON value."""
    keys = document if isinstance(document, dict) else range(len(document)) if isinstance(document, list) else ()
    for key in keys:
        yield document, key
        yield from places(document[key])


def spoiled(chance, document):
    """A copy in which up to three values are odd, missing or those of another place."""
    document = copy.deepcopy(document)
    for _ in range(chance.choice([1, 1, 2, 3])):
        if found := list(places(document)):
            (holder, key), (other, its_key) = chance.choices(found, k=2)
            alike = {str: text(chance), int: chance.choice(NUMBERS), float: chance.choice(NUMBERS)}
            holder[key] = chance.choice(
                [alike.get(type(holder[key]))] * 2 + [value(chance), copy.deepcopy(other[its_key])]
            )
            if chance.random() < 0.15:
                del holder[key]
    return document


def scratched(chance, data, within=None):
    """Cut short, or with a few of its first `within` bytes changed."""
    data, within = bytearray(data), within or len(data)
    if chance.random() < 0.1:
        return bytes(data[: chance.randrange(within)])
    for at in chance.choices(range(within), k=chance.choice([1, 1, 2, 8])):
        data[at] = chance.choice([0, 1, 0xFF, chance.randrange(256), data[at] ^ 1 << chance.randrange(8)])
    return bytes(data)


def fitting(chance, schema, definitions, known=None, name=""):
    """A value that the schema allows, as a rule. `known` may give the value for a field's name."""
    if known and chance.random() < 0.95 and (given := known(name, schema)) is not None:
        return given

    def inner(schema, name=name):
        return fitting(chance, schema, definitions, known, name)

    match schema:
        case {"$ref": reference}:
            return inner(definitions[reference.rpartition("/")[2]], "")
        case {"anyOf": choices}:
            return inner(chance.choice(choices))
        case {"enum": choices}:
            return chance.choice(choices)
        case {"properties": fields}:
            often = min(0.5, 4 / max(len(fields), 1))
            chosen = (each for each in fields if each in schema["required"] or chance.random() < often)
            return {each: inner(fields[each], each) for each in chosen}
        case {"type": "object"}:
            return {str(chance.randrange(400)): inner(schema.get("additionalProperties", {}), "")}
        case {"type": "array"}:
            return [inner(schema.get("items", {})) for _ in range(chance.randint(schema.get("minItems", 0), 3))]
        case {"type": "string", "pattern": pattern}:
            return next((each for each in (text(chance), "#c0ffee", "word") if re.search(pattern, each)), "")
        case {"type": "string"}:
            return (text(chance) or "a" * schema.get("minLength", 0))[: schema.get("maxLength")]
        case {"type": "integer" | "number" as kind}:
            least, most = schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1e-9), schema.get("maximum", 2**63)
            number = chance.choice([least, most, *(chance.uniform(least, min(most, least + 5)) for _ in range(2))])
            return min(round(number), int(most)) if kind == "integer" else number
        case {"type": "boolean" | "null" as kind}:
            return None if kind == "null" else chance.random() < 0.5
    return value(chance)


@contextmanager
def trying(what):
    """A failure says what was tried."""
    try:
        yield
    except BaseException as error:
        error.add_note(f"The input was {what!a:.3000}")
        raise


@contextmanager
def bounded(what):
    """`trying`, which also fails if that goes on and on, or takes much memory."""

    def give_up(*_):
        raise AssertionError(f"It took over {MOST_CPU_SECONDS} s of CPU time")

    limits, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGPROF, give_up)
    with trying(what):
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + MOST_BYTES, limits[1]))
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, handler)
            resource.setrlimit(resource.RLIMIT_DATA, limits)
