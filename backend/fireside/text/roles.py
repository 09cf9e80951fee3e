"""Rearranges a conversation for a template that has no system role, or that needs the roles to take turns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fireside.text.messages import Message, Role

JOINER = "\n\n"


class RoleRules(NamedTuple):
    """What a template accepts."""

    system: bool  # a system prompt at the start
    late_system: bool  # and further ones anywhere
    assistant_first: bool
    repeats: bool  # a role twice in a row
    any_last: bool  # the system prompt stays, though the last word is not the user's
    no_user: bool  # a conversation without one

    @classmethod
    def discover(cls, accepts: Callable[[Sequence[Role]], bool]) -> "RoleRules":
        """Try each order of roles on the template, which may refuse it or silently drop a message."""
        return cls(
            system=accepts(["system", "user"]) and accepts(["system", "user", "assistant", "user"]),
            late_system=accepts(["system", "system", "user", "system", "assistant", "system", "user"]),
            assistant_first=accepts(["assistant", "user"]),
            repeats=accepts(["user", "user", "assistant", "assistant", "user"]),
            any_last=accepts(["system", "user", "assistant"]) or not accepts(["system", "user"]),
            no_user=accepts(["system"]) and accepts(["assistant"]),
        )

    def arrange(self, messages: Sequence[Message]) -> list[Message]:
        """The same texts in an order that the template accepts. A list that it accepts already is unchanged."""
        arranged: list[Message] = []
        folding = False  # the last message is a system one that became the user's
        for message in messages:
            opening = not arranged or (len(arranged) == 1 and arranged[0].role == "system")
            fold = message.role == "system" and not self.late_system and not (self.system and opening)
            if fold:
                message = replace(message, role="user")
            must_merge = folding or fold or not (self.late_system if message.role == "system" else self.repeats)
            if must_merge and arranged and arranged[-1].role == message.role != "tool":
                arranged[-1] = _merged(arranged[-1], message)
            else:
                if opening and message.role == "assistant" and not (self.assistant_first and self.repeats):
                    arranged.append(Message("user", ""))
                arranged.append(message)
            folding = fold
        roles = [message.role for message in arranged]
        if not roles or ("user" not in roles and not self.no_user):
            arranged.insert(roles.index("assistant") if "assistant" in roles else len(roles), Message("user", ""))
        last = arranged[-1].role
        if (last == "assistant" and not self.repeats) or (last in ("assistant", "system") and not self.any_last):
            arranged.append(Message("user", ""))
        return arranged


def _merged(first: Message, second: Message) -> Message:
    content = JOINER.join(filter(None, (first.content, second.content)))
    name = first.name if first.name == second.name else None
    return replace(first, content=content, name=name, calls=(*first.calls, *second.calls))
