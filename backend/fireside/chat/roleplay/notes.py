"""What stands among a scene's last turns for one reply: lore, the author's note, and those of a card and a preset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from msgspec.structs import replace

from fireside.chat.records import Layout, Note
from fireside.chat.roleplay import layouts
from fireside.chat.roleplay.cast import LoadedScene, Speaker
from fireside.chat.roleplay.macros import Macros
from fireside.chat.roleplay.prompt_text import joined
from fireside.chat.roleplay.scene_lore import texts_at
from fireside.chat.roleplay.story_macros import StoryMacros
from fireside.chat.roleplay.world_info import Activation

NOTE_OVERHEAD = 8  # tokens of a template around a note, about


@dataclass(frozen=True)
class SceneNotes:
    scene: LoadedScene
    macros: StoryMacros
    layout: Layout
    post_history: str

    def for_reply(self, lore: Sequence[Activation], speaker: Speaker | None, is_answering: bool) -> list[Note]:
        """With `is_answering` the last message is not a reply, and so has the last word over the lore."""
        settings, cast = self.scene.settings, self.scene.cast
        author = self.macros.of_turn(None).expand(settings.note.text)
        entries = [(each.text, each.source.rule.entry) for each in lore]
        notes = [Note(text, entry.depth, entry.role) for text, entry in entries if entry.position == "depth"]
        if settings.lore_placement == "end":
            others = [text for text, entry in entries if entry.position != "depth"]
            notes.append(Note(joined(others), int(is_answering)))
        else:
            author = joined([*texts_at(lore, "before_note"), author, *texts_at(lore, "after_note")])
        notes.append(replace(settings.note, text=author))
        alone = cast[0] if len(cast) == 1 and not speaker else None
        closing: list[Note] = []
        if char := next((char for char in cast if speaker and char.id == speaker.id), alone):
            macros, own = self.macros.of_turn(char), char.card.depth_prompt
            notes.append(Note(macros.expand(own.text), own.depth, own.role))
            placed, closing = self._of_preset(macros, char.card.post_history_instructions)
            notes += placed
        return _merged(notes, closing)

    def room(self, count: Callable[[str], int]) -> int:
        """The most tokens that they can take, beside the lore."""

        def size(*texts: str) -> int:
            return sum(count(text) + NOTE_OVERHEAD for text in texts if text)

        cards = (size(char.card.depth_prompt.text, char.card.post_history_instructions) for char in self.scene.cast)
        placed, closing = self._of_preset(self.macros.dry_run(), "")
        return size(*(note.text for note in (self.scene.settings.note, *placed, *closing))) + max(cards, default=0)

    def _of_preset(self, macros: Macros, own_post_history: str) -> tuple[list[Note], list[Note]]:
        post_history = layouts.overridden(self.post_history, own_post_history)
        return layouts.notes(self.layout, macros, post_history, in_group=len(self.scene.cast) > 1)


def _merged(notes: Sequence[Note], closing: Sequence[Note]) -> list[Note]:
    """One for each depth and role. A preset's closing turns keep their order."""
    merged: dict[tuple[int, str], Note] = {}
    for note in (note for note in notes if note.text.strip()):
        text = joined([merged.get((note.depth, note.role), Note()).text, note.text])
        merged[note.depth, note.role] = replace(note, text=text)
    placed = [note for note in merged.values() if note.depth]
    last = [note for note in (*merged.values(), *closing) if note.text.strip() and not note.depth]
    runs = groupby(last, key=lambda note: note.role)
    return [*placed, *(Note(joined([note.text for note in run]), 0, role) for role, run in runs)]
