"""Reads other programs' conversations. `files` is the way in, and each format has a module."""
