"""What a child process does before it loads a model on its own machine."""

import importlib

from fireside.checkpoints.source import home_of
from fireside.collector import collector_paused
from fireside.loader.fetching import fetch_weights
from fireside.options import ModelOptions
from fireside.progress import OnProgress, Progress
from fireside.text.chat_format import load_chat_format
from fireside.text.tokenizer import load_tokenizer


def import_engine(model: str, on_progress: OnProgress) -> None:
    fetch_weights(model, on_progress)  # refuses a wrong name without the wait for torch
    on_progress(Progress("loading"))
    with collector_paused():
        importlib.import_module("fireside.engine.engine")


def check_local_model(model: str, options: ModelOptions, on_progress: OnProgress) -> None:
    """Raises what loading would, short of a want of memory."""
    import_engine(model, on_progress)
    from fireside.loader.loading import check_model

    vision = check_model(model, options, on_progress)
    home = home_of(fetch_weights(model, on_progress))
    load_chat_format(home, load_tokenizer(home), options.prompt_format, vision)
