"""The HTTP routes, as docs/reference/server.md lists them. A `<conversation>` in a path has been checked for access."""
