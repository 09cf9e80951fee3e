"""A module for each format that can be imported. Any subclass of `Importer` in this folder is found by itself."""

import importlib
import pkgutil

from fireside.chat.transfer.importers.base import Importer


def all_importers() -> list[type[Importer]]:
    modules = [importlib.import_module(found.name) for found in pkgutil.iter_modules(__path__, f"{__name__}.")]
    classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    importers = [each for each in classes if issubclass(each, Importer) and each is not Importer]
    return sorted(importers, key=lambda importer: importer.name.casefold())


def format_names() -> list[str]:
    return [importer.name for importer in all_importers()]
