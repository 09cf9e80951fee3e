"""The web process: routes, sockets and access control."""
