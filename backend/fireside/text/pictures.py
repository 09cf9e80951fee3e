"""Carries pictures through a chat template, and from a prompt's tokens to the engine."""

import re
from collections.abc import Iterator, Sequence
from itertools import count, groupby

from msgspec.structs import replace

from fireside.engine_api.messages import PromptPicture
from fireside.errors import TEXT_ONLY, PictureError
from fireside.model.vision.config import Vision
from fireside.picture import Picture
from fireside.text.messages import PICTURE_PLACE, Message
from fireside.text.tokenizer import Part, Tokenizer

# Stands for a picture, by its number, while the template runs. No text can hold it: see escaping.py.
PICTURE_MARK = "\ud803{}\ud804"
PICTURE_MARKS = re.compile(PICTURE_MARK.format(r"(\d+)"))


class PictureToken(int):
    """The id of the model's token for part of a picture. It knows which, however a prompt is cut and joined."""

    picture: Picture


def with_marks(messages: Sequence[Message]) -> list[Message]:
    """The same, with a mark in place of each picture. They are numbered through all the messages."""
    numbers, marked = count(), []
    for message in messages:
        if marks := [PICTURE_MARK.format(next(numbers)) for _ in message.pictures]:
            first, *texts = message.content.split(PICTURE_PLACE, len(marks))
            placed = (mark + text for mark, text in zip(marks, texts, strict=False))
            message = replace(message, content="".join([*marks[len(texts) :], first, *placed]), pictures=())
        marked.append(message)
    return marked


def expand_marks(
    parts: list[Part], marked: Sequence[Picture], vision: Vision | None, tokenizer: Tokenizer
) -> list[Part]:
    """With each mark replaced by its picture's tokens and the markers around them."""
    if not marked:
        return parts
    if not vision or vision.token not in tokenizer.vocabulary.added:
        raise PictureError(TEXT_ONLY)

    def expanded(text: str) -> Iterator[Part]:
        text, *rest = PICTURE_MARKS.split(text)
        for number, following in zip(rest[::2], rest[1::2], strict=True):
            token = PictureToken(tokenizer.vocabulary.added[vision.token].id)
            token.picture = marked[int(number)]
            for piece in [*vision.layout(token.picture.width, token.picture.height), following]:
                if isinstance(piece, str):
                    text += piece
                else:
                    yield from (text, [token] * piece)
                    text = ""
        yield text

    return [piece for part in parts for piece in (expanded(part) if isinstance(part, str) else [part])]


def split_pictures(token_ids: list[int]) -> tuple[list[int], tuple[PromptPicture, ...]]:
    """Plain ids, and the pictures among them."""
    if PictureToken not in map(type, token_ids):
        return token_ids, ()
    found: dict[int, PromptPicture] = {}  # by the identity of its token, since a picture may be shown twice
    start = 0
    for identity, run in groupby(token_ids, id):
        token, end = token_ids[start], start + len(list(run))
        if isinstance(token, PictureToken):
            if identity not in found:
                picture = token.picture
                found[identity] = PromptPicture(picture.read(), picture.digest, picture.width, picture.height, [])
            found[identity].runs.append((start, end))
        start = end
    return list(map(int, token_ids)), tuple(found.values())
