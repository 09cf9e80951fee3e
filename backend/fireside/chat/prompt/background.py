"""What a system message says beside the conversation's own instructions."""

from typing import NamedTuple


class Background(NamedTuple):
    documents: str = ""  # a project's, where they are given whole
    instructions: str = ""  # a project's

    def around(self, own: str) -> list[str]:
        """What changes least comes first, so that most of it stays cached."""
        return [self.documents, self.instructions, own]
