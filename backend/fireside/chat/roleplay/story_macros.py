"""The macros of one prompt, and the variables that they share."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace

from fireside.chat.prompt.builder import Turn
from fireside.chat.roleplay import clock
from fireside.chat.roleplay.cast import CastCharacter, LoadedScene
from fireside.chat.roleplay.macros import Macros, without_comments
from fireside.chat.roleplay.variables import Variables

_IDLE = ("idleduration", "idle_duration")


class StoryMacros:
    def __init__(self, scene: LoadedScene, chat: Sequence[Turn], model: str, now: float) -> None:
        self._scene, self._now = scene, now
        self._depth = chat[-1].depth + 1 if chat else 0
        latest = {turn.message.role: turn.message.content for turn in chat}
        self._names = dict.fromkeys(_IDLE, "just now") | {
            "model": model,
            "lastmessage": without_comments(chat[-1].message.content) if chat else "",
            "lastusermessage": without_comments(latest.get("user", "")),
            "lastcharmessage": without_comments(latest.get("assistant", "")),
            "lastmessageid": str(chat[-1].depth) if chat else "",
        }
        said = [turn.created for turn in chat[:-1] if turn.message.role == "user"]
        self._idle = dict.fromkeys(_IDLE, clock.duration(now - said[-1])) if said else {}
        self._static = scene.card_variables()
        self._of_turn = Variables(ChainMap(self._static.changed, scene.settings.variables))

    def static(self, char: CastCharacter | None) -> Macros:
        """For the system prompt, whose draws and clock must stay as they are."""
        return self._scene.macros(char, self._static, **self._names)

    def of_turn(self, char: CastCharacter | None) -> Macros:
        """For what stands near the end."""
        macros = self.static(char).with_names(**self._idle)
        return replace(macros, moment=str(self._depth), time=self._now, variables=self._of_turn)

    def dry_run(self) -> Macros:
        """They change no variable, and give nothing of the latest messages."""
        return self._scene.macros(None, self._static.copy(), **dict.fromkeys(self._names, ""))

    def changed_variables(self) -> dict[str, str]:
        """What notes and lore have changed is kept with the reply, so that they can count."""
        stored = self._scene.settings.variables
        return {name: value for name, value in self._of_turn.changed.items() if stored.get(name) != value}
