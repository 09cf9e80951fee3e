"""Each model's options and settings, and the server's flags over them."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from fireside.chat.store import models
from fireside.chat.store.database import Database
from fireside.checkpoints.hub_id import parse_hub_id
from fireside.options import DEFAULT_MODEL, ModelOptions
from fireside.validation import parse
from fireside.worker.choice import Choice, ModelSettings

# Flags that describe one model, and so apply only to the one that the server was started with.
MODEL_SPECIFIC = frozenset(
    {"draft", "lora", "mix_layers", "prompt_format", "compress_pos_emb", "rope_alpha", "rope_theta"}
)


class SavedModels:
    """Flags hold for the whole run, over the options saved for a model, and are never saved themselves."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._flags: Mapping[str, object] = {}
        self._first_model: str | None = None
        self._used: dict[str, ModelOptions] = {}  # in this run, where a choice in the page may have overruled a flag
        with database.read() as db:
            self._settings = models.settings(db)

    def remembered(self) -> dict[str, ModelOptions]:
        with self._database.read() as db:
            return models.options(db)

    def start(self, model: str | None, flags: Mapping[str, object]) -> Choice:
        choice = starting_choice(model, flags, self.remembered())
        self._flags, self._first_model = flags, choice.model
        return choice

    def choice(self, model: str, given: Mapping[str, object] | None = None) -> Choice:
        """An option that is given as None takes its default, even if a flag has set it."""
        flags = self._flags_for(model)
        if given is None:
            return Choice(
                model, self._used.get(model) or replace(self.remembered().get(model, ModelOptions()), **flags)
            )
        values = {name: value for name, value in {**flags, **given}.items() if value is not None}
        return Choice(model, parse(ModelOptions, values))

    def remember(self, choice: Choice, *, is_current: bool) -> None:
        model, options = choice.model, choice.options
        self._used[model] = options
        saved = self.remembered().get(model, ModelOptions())
        flagged = [name for name, value in self._flags_for(model).items() if getattr(options, name) == value]
        with self._database.write() as db:
            models.save_options(db, model, replace(options, **{name: getattr(saved, name) for name in flagged}))
            if is_current:
                models.mark_current(db, model)

    def settings(self, model: str) -> ModelSettings:
        return self._settings.get(model) or ModelSettings()

    def save_settings(self, model: str, settings: ModelSettings) -> None:
        with self._database.write() as db:
            models.save_settings(db, model, settings)
        self._settings[model] = settings

    def _flags_for(self, model: str) -> dict[str, object]:
        is_first = model == self._first_model
        return {name: value for name, value in self._flags.items() if is_first or name not in MODEL_SPECIFIC}


def starting_choice(model: str | None, flags: Mapping[str, object], remembered: Mapping[str, ModelOptions]) -> Choice:
    model = full_name(model or next(iter(remembered), DEFAULT_MODEL))
    return Choice(model, replace(remembered.get(model, ModelOptions()), **flags))


def full_name(model: str) -> str:
    """A path that will mean the same from any working directory, or the id that an address stands for."""
    with suppress(OSError, RuntimeError, ValueError):
        if (path := Path(model).expanduser()).exists():
            return str(path.absolute())
    return str(parse_hub_id(model.strip()) or model)
