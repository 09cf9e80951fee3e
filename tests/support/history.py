"""Made-up conversations of any size."""

import itertools
import json
import random
import string
from functools import cache

from fireside.chat.records import OWNER
from fireside.chat.transfer import exporting


@cache
def vocabulary():
    """By rank."""
    chance = random.Random(0)
    return ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(50_000)]


@cache
def _zipf():
    return list(itertools.accumulate(1 / rank for rank in range(1, len(vocabulary()) + 1)))


def sentence(chance, words=60):
    return " ".join(chance.choices(vocabulary(), cum_weights=_zipf(), k=words))


def export(lengths, name="c"):
    """Fireside's JSON, with conversations `name`0, `name`1 and so on. One message in ten has Chinese too."""
    chance, han = random.Random(name), [chr(0x4E00 + offset) for offset in range(3000)]

    def message(number):
        text = sentence(chance)
        if number % 10 == 0:
            text += "".join(chance.choices(han, cum_weights=_zipf()[: len(han)], k=60))
        parent = f"m{number - 1}" if number else None
        role = "assistant" if number % 2 else "user"
        return {"id": f"m{number}", "parent": parent, "role": role, "content": text, "created": 1}

    def conversation(index, length):
        messages = [*map(message, range(length))]
        return {"id": f"{name}{index}", "title": sentence(chance, 3), "created": 1, "updated": 1, "messages": messages}

    conversations = list(itertools.starmap(conversation, enumerate(lengths)))
    return json.dumps({"format": "fireside", "version": 1, "conversations": conversations}, ensure_ascii=False).encode()


def exported(database, format="json", conversation=None, person=OWNER):
    """As a whole file."""
    name, media_type, pieces = exporting.export(database, person, format, conversation)
    return exporting.File(name, media_type, b"".join(pieces))
