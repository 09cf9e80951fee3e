"""The HTTP routes, as docs/server.md lists them. A `<conversation>` in a path has been checked for access."""
