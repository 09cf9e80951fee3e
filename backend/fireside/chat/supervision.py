"""What the model is given where a managed account is present.

It is applied to every prompt, so it also holds for what was stored before the account was managed, forked from a room
or set by another member.
"""

from msgspec.structs import replace

from fireside.chat.errors import ConflictError
from fireside.chat.records import Note, Scene, Settings
from fireside.chat.store import managed, people
from fireside.chat.store.conversations import State
from fireside.chat.store.transaction import Transaction

# The settings that hold no words for the model and offer it no tools. A new one is left out until it is listed here.
OPEN_SETTINGS = {
    "model",
    "sampling",
    "reasoning_effort",
    "reasoning_budget",
    "stop_at_newline",
    "pin_system",
    "summarize",
}


def open_settings(settings: Settings) -> Settings:
    return Settings(**{name: getattr(settings, name) for name in OPEN_SETTINGS})


def open_scene(scene: Scene) -> Scene:
    return replace(scene, scenario="", note=Note())


def applied(db: Transaction, state: State) -> State:
    """Raises ConflictError if the scene has something that is not chosen for a managed account in it."""
    if not managed.members(db, state.id):
        return state
    state = replace(state, house_instructions=managed.instructions(db))
    if not is_supervised(db, state):
        return state
    require_chosen(db, state)
    scene = state.scene and open_scene(state.scene)
    return replace(state, settings=open_settings(state.settings), scene=scene, is_supervised=True)


def is_supervised(db: Transaction, state: State) -> bool:
    """An administrator's own room is as they set it up: letting someone in is their choice of it."""
    return bool(managed.members(db, state.id)) and people.get(db, state.owner).role != "administrator"


def require_chosen(db: Transaction, state: State) -> None:
    if not (state.scene and is_supervised(db, state)):
        return
    for person in managed.members(db, state.id):
        characters, lorebooks = managed.chosen(db, person, "character"), managed.chosen(db, person, "lorebook")
        if not (characters.issuperset(state.scene.characters) and lorebooks.issuperset(state.scene.lorebooks)):
            raise ConflictError(
                f"This scene has a character or a lorebook that is not chosen for {people.get(db, person).name}. "
                "Take it out, or ask an administrator."
            )
