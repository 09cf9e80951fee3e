"""A scene's system prompt and standing notes, in Fireside's own order or as a preset's layout arranges them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fireside.chat.records import Layout, Note, Scene, Settings
from fireside.chat.roleplay import prompt_text
from fireside.chat.roleplay.cast import LoadedScene, Player
from fireside.chat.roleplay.macros import Macros, unknown_macros
from fireside.chat.roleplay.prompt_text import MacrosOf, joined
from fireside.chat.roleplay.story_macros import StoryMacros

Lore = Mapping[str, Sequence[str]]  # texts by position
POSITIONS = ("before_character", "after_character", "before_examples", "after_examples")
USUAL = Layout(
    example_separator=prompt_text.EXAMPLE_SEPARATOR,
    chat_start=prompt_text.CHAT_START,
    group_chat_start=prompt_text.CHAT_START,
)

_ORIGINAL = re.compile(r"\{\{original\}\}", re.IGNORECASE)
# What a layout's parts may name besides the usual macros. The last two are for extensions, and stay empty.
NAMES = ("system", "posthistory", "wibefore", "lorebefore", "wiafter", "loreafter", "anchorbefore", "anchorafter")


class UsualOpening:
    """Making one sets the variables that the cards set, which lore may then read."""

    def __init__(self, scene: LoadedScene, settings: Settings, macros_of: MacrosOf) -> None:
        self._instruction = prompt_text.main_prompt(scene, settings.system_prompt, macros_of)
        self._definitions = prompt_text.definitions(scene, macros_of)

    def text(self, lore: Lore) -> str:
        before, *after = (lore.get(position, ()) for position in POSITIONS)
        return joined([self._instruction, *before, *self._definitions, *(text for texts in after for text in texts)])


class LaidOutOpening:
    """In a group, `{{description}}` holds every card, so that a change of speaker leaves the prompt as it is."""

    def __init__(self, layout: Layout, scene: LoadedScene, settings: Settings, macros_of: MacrosOf) -> None:
        self._parts = [part.text for part in layout.parts if part.enabled and part.place == "system"]
        macros = macros_of(None)
        fields = {"scenario": "\n".join(prompt_text.scenarios(scene, macros_of))}
        if len(scene.cast) > 1:
            fields |= {"description": joined(prompt_text.cards(scene, macros_of)), "personality": ""}
        if len(scene.players) > 1:
            fields["persona"] = joined(prompt_text.players(scene, macros_of))
        for name in ("description", "personality", "persona"):
            fields[name] = fields[name] if name in fields else (macros.constant(name) or "").strip()
        if _names(self._parts, "mesexamples(raw)?"):
            samples = "\n".join(prompt_text.examples(scene, macros_of, layout.example_separator))
            fields |= {"mesexamples": samples}
        own = scene.cast[0].card.system_prompt if len(scene.cast) == 1 else ""
        instruction = overridden(settings.system_prompt.strip() or prompt_text.usual_instruction(scene), own)
        variables = replace(macros.variables, sets_defaults=False)  # a preset's switches must take effect
        texts = {**macros.texts, "system": instruction}
        macros = replace(macros.with_names(**fields), texts=texts, variables=variables)
        self._macros = macros.dry_run()
        self._expanded(macros, "", "")  # which sets the variables

    def text(self, lore: Lore) -> str:
        """Lore for which the layout has no place comes last."""
        before, after, *others = ("\n".join(lore.get(position, ())) for position in POSITIONS)
        unplaced = [
            text for text, side in ((before, "before"), (after, "after")) if not _names(self._parts, f"(wi|lore){side}")
        ]
        return joined([*self._expanded(self._macros.dry_run(), before, after), *unplaced, *others])

    def _expanded(self, macros: Macros, before: str, after: str) -> list[str]:
        macros = macros.with_names(**dict.fromkeys(NAMES[1:], ""))
        macros = macros.with_names(wibefore=before, lorebefore=before, wiafter=after, loreafter=after)
        return list(map(macros.expand, self._parts))


def has_own_examples(layout: Layout) -> bool:
    """Whether example dialogue stands anywhere but in a turn of its own."""
    return _names([part.text for part in layout.parts if part.enabled], "mesexamples(raw)?")


def notes(layout: Layout, macros: Macros, post_history: str, in_group: bool) -> tuple[list[Note], list[Note]]:
    """Those at a depth, and those that follow the story, in their order."""
    parts = [part for part in layout.parts if part.enabled and part.place != "system"]
    macros = replace(macros, texts={**macros.texts, "posthistory": post_history})
    macros = macros.with_names(**{name: "" for name in NAMES if name != "posthistory"})
    written = [
        (part.place, Note(macros.expand(part.text), part.depth * (part.place == "depth"), part.role)) for part in parts
    ]
    closing = [Note(macros.expand(layout.group_nudge))] if in_group else []
    closing += [note for place, note in written if place == "end"]
    if not _names([part.text for part in layout.parts], "posthistory"):
        closing.append(Note(macros.expand(post_history)))
    return [note for place, note in written if place == "depth"], closing


def unknown_macros_in(settings: Settings) -> list[str]:
    parts = [part.text for part in settings.layout.parts if part.enabled] if settings.layout else []
    macros = StoryMacros(LoadedScene(Scene(), [], {"": Player(None, "", "user")}, []), (), "", 0).static(None)
    known = *macros.names, *macros.texts, *NAMES
    return unknown_macros("\n".join([settings.system_prompt, settings.post_history, *parts]), known)


def overridden(original: str, own: str) -> str:
    """A card's text takes the place of the user's, which is `{{original}}` in it."""
    return _ORIGINAL.sub(lambda _: original, own) if own.strip() else original


def _names(texts: Sequence[str], macro: str) -> bool:
    return any(re.search(rf"\{{\{{\s*{macro}\s*\}}\}}", text, re.IGNORECASE) for text in texts)
