"""Conversations as wholes: changes to them, and updates for their watchers."""
