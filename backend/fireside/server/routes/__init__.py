"""The HTTP routes, as docs/reference/server.md lists them. A `<conversation>` in a path has been checked for access."""

import importlib
import pkgutil

from fireside.server.routing import Routes


def all_routes() -> list[Routes]:
    """Each module here has its `routes`."""
    return [importlib.import_module(f"{__name__}.{module.name}").routes for module in pkgutil.iter_modules(__path__)]
