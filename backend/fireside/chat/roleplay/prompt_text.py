"""What the model is told about a scene. Nothing here depends on who speaks next, so it stays cached."""

import re
from collections.abc import Callable, Sequence

from fireside.chat.roleplay.cast import CastCharacter, LoadedScene, Speaker
from fireside.chat.roleplay.macros import Macros

CHAT_START = "[The scene begins.]"
CONTINUE_NUDGE = "[The scene goes on.]"
EXAMPLE_SEPARATOR = "[A sample of style, not part of the story:]"

_SOLO = (
    "This is a roleplay in which you play {{char}}, opposite {{user}}. Write {{char}}'s next turn and nothing else, "
    'in character, with speech in "quotes" and actions in *asterisks*. React to what has just happened, and move the '
    "story on. Never speak or act for {{user}}."
)
_GROUP = (
    "This is a roleplay in which you play {{group}}, opposite {{user}}. Each turn belongs to one character and begins "
    'with their name. Write only what that character says and does, in their own voice, with speech in "quotes" and '
    "actions in *asterisks*. React to what has just happened, and move the story on. Never speak or act for {{user}}: "
    'when it is their turn, write only "{{user}}:".'
)

MacrosOf = Callable[[CastCharacter | None], Macros]


def usual_instruction(scene: LoadedScene) -> str:
    return _GROUP if len(scene.cast) > 1 else _SOLO if scene.cast else ""


def main_prompt(scene: LoadedScene, system_prompt: str, macros_of: MacrosOf) -> str:
    """A lone character's system prompt replaces ours. In a group it stands with the rest of that card."""
    macros = macros_of(None)
    original = macros.expand(system_prompt if system_prompt.strip() else usual_instruction(scene))
    if len(scene.cast) == 1 and scene.cast[0].card.system_prompt.strip():
        return macros.with_names(original=original).expand(scene.cast[0].card.system_prompt)
    return original


def definitions(scene: LoadedScene, macros_of: MacrosOf) -> list[str]:
    return [*cards(scene, macros_of), *players(scene, macros_of), _section("Scenario", scenarios(scene, macros_of))]


def cards(scene: LoadedScene, macros_of: MacrosOf) -> list[str]:
    """Every one, muted or not."""
    sections = []
    for char in scene.cast:
        card = char.card
        personality = f"Personality: {card.personality}" if card.personality.strip() else ""
        parts = [card.description, personality, card.system_prompt if len(scene.cast) > 1 else ""]
        sections.append(_section(char.name, [macros_of(char).expand(part) for part in parts]))
    return sections


def players(scene: LoadedScene, macros_of: MacrosOf) -> list[str]:
    described = (
        (each.name, macros_of(None).with_names(user=each.name).expand(each.description))
        for each in scene.players.values()
    )
    return [_section(f"{name}, played by the user", [description]) for name, description in described]


def scenarios(scene: LoadedScene, macros_of: MacrosOf) -> list[str]:
    own = [macros_of(char).expand(char.card.scenario) for char in scene.cast]
    chosen = [macros_of(None).expand(scene.settings.scenario)] if scene.settings.scenario.strip() else own
    return list(filter(None, dict.fromkeys(map(str.strip, chosen))))


def examples(scene: LoadedScene, macros_of: MacrosOf, separator: str) -> list[str]:
    """The cards' sample dialogues: everyone's first, then everyone's second, so that a cut is fair."""
    numbered: list[tuple[int, str]] = []
    for char in scene.cast:
        dialogues = re.split("<START>", macros_of(char).expand(char.card.mes_example), flags=re.IGNORECASE)
        numbered += enumerate(filter(None, map(str.strip, dialogues)))
    heading = macros_of(None).expand(separator)
    return [f"{heading}\n{text}".lstrip() for _, text in sorted(numbered, key=lambda n: n[0])]


def impersonation_nudge(speaker: Speaker) -> str:
    """The main prompt asks for no turn of the player's or the narrator's. A small model needs this at the end."""
    if speaker.role == "user":
        style = 'in the first person, with speech in "quotes" and actions in *asterisks*'
        return f"[The scene goes on. Write the next turn for {speaker.name}, {style}.]"
    return "[The scene goes on. Write the next turn for the narrator, who tells what happens around the characters.]"


def whisper_mark(hearers: Sequence[str]) -> str:
    return f"(whispering to {' and '.join(hearers)})" if hearers else "(in secret)"


def name_stop_strings(names: Sequence[str]) -> list[str]:
    """The ways in which a model begins another's lines, the commonest first."""
    plain = [f"\n{name}{colon}" for colon in ":：" for name in names if colon == ":" or not name.isascii()]
    return [f"\n{CONTINUE_NUDGE}", *plain, *(f"\n**{name}{ending}" for ending in (":", "**:") for name in names)]


def joined(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, map(str.strip, parts)))


def _section(title: str, parts: Sequence[str]) -> str:
    body = "\n".join(filter(None, map(str.strip, parts)))
    return f"## {title}\n{body}" if body else ""
