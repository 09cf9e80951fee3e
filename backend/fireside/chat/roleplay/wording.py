"""What the model is told about a scene. Nothing here depends on who speaks next, so it stays cached."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from fireside.chat.roleplay.macros import Macros
from fireside.chat.roleplay.stage import Actor, Speaker, Stage

BEGINS = "[The scene begins.]"
GOES_ON = "[The scene goes on.]"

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

MacrosOf = Callable[[Actor | None], Macros]


def instruction(stage: Stage, system_prompt: str, macros_of: MacrosOf) -> str:
    """A lone character's system prompt replaces ours. In a group it stands with the rest of that card."""
    macros = macros_of(None)
    usual = _GROUP if len(stage.cast) > 1 else _SOLO if stage.cast else ""
    original = macros.expand(system_prompt if system_prompt.strip() else usual)
    if len(stage.cast) == 1 and stage.cast[0].card.system_prompt.strip():
        return replace(macros, names={**macros.names, "original": original}).expand(stage.cast[0].card.system_prompt)
    return original


def definitions(stage: Stage, macros_of: MacrosOf) -> list[str]:
    """Every card, muted or not, then the players, then the scenario."""
    sections = []
    for actor in stage.cast:
        card = actor.card
        personality = f"Personality: {card.personality}" if card.personality.strip() else ""
        parts = [card.description, personality, card.system_prompt if len(stage.cast) > 1 else ""]
        sections.append(_section(actor.name, [macros_of(actor).expand(part) for part in parts]))
    for player in stage.players.values():
        macros = macros_of(None)
        described = replace(macros, names={**macros.names, "user": player.name}).expand(player.description)
        sections.append(_section(f"{player.name}, played by the user", [described]))
    own = [macros_of(actor).expand(actor.card.scenario) for actor in stage.cast]
    scenarios = [macros_of(None).expand(stage.scene.scenario)] if stage.scene.scenario.strip() else own
    return [*sections, _section("Scenario", list(dict.fromkeys(scenarios)))]


def examples(stage: Stage, macros_of: MacrosOf) -> list[str]:
    """The cards' sample dialogues: everyone's first, then everyone's second, so that a cut is fair."""
    numbered: list[tuple[int, str]] = []
    for actor in stage.cast:
        dialogues = re.split("<START>", macros_of(actor).expand(actor.card.mes_example), flags=re.IGNORECASE)
        numbered += enumerate(filter(None, map(str.strip, dialogues)))
    return [f"[A sample of style, not part of the story:]\n{text}" for _, text in sorted(numbered, key=lambda n: n[0])]


def direction(speaker: Speaker) -> str:
    """The opening asks for neither the player's turn nor the narrator's. A small model needs this as the last word."""
    if speaker.role == "user":
        style = 'in the first person, with speech in "quotes" and actions in *asterisks*'
        return f"[The scene goes on. Write the next turn for {speaker.name}, {style}.]"
    return "[The scene goes on. Write the next turn for the narrator, who tells what happens around the characters.]"


def turn_openings(names: Sequence[str]) -> list[str]:
    """The ways in which a model begins another's lines, the commonest first."""
    plain = [f"\n{name}{colon}" for colon in ":：" for name in names if colon == ":" or not name.isascii()]
    return [f"\n{GOES_ON}", *plain, *(f"\n**{name}{ending}" for ending in (":", "**:") for name in names)]


def joined(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, map(str.strip, parts)))


def _section(title: str, parts: Sequence[str]) -> str:
    body = "\n".join(filter(None, map(str.strip, parts)))
    return f"## {title}\n{body}" if body else ""
