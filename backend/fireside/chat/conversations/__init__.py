"""Conversations as wholes: their settings, members and updates."""
