"""Puts a message's text together: its paragraphs, and what stands for its files and for a tool call's result."""

import re
from collections.abc import Sequence

from fireside.chat import records
from fireside.chat.records import Attachment

_NO_RESULT = {
    "declined": "The user declined this call, so it was not run.",
    "pending": "The user has not approved this call, so it was not run.",
    "done": "Done, with no output.",
    "failed": "The call failed.",
}


def with_attachments(content: str, attachments: Sequence[Attachment]) -> str:
    """Files come first, so that they can be read while the question is still being typed."""
    blocks = []
    for attachment in (each for each in attachments if not each.picture):
        if attachment.document and not attachment.text:
            blocks.append(f"({attachment.name} is attached. It is long, so only passages of it are given.)")
            continue
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", attachment.text))])
        blocks.append(f"{attachment.name}:\n{fence}\n{attachment.text.rstrip()}\n{fence}")
    return "\n\n".join([*blocks, content] if content else blocks)


def paragraphs(*texts: str | None) -> str:
    return "\n\n".join(text for text in texts if text and text.strip())


def result_text(status: records.MessageStatus, content: str, error: str | None) -> str:
    """What the model is told of a tool call."""
    otherwise = "The call was stopped before its result came. It may or may not have taken effect."
    return content if content.strip() else error or _NO_RESULT.get(status, otherwise)
