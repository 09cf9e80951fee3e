"""Roleplay: characters, lore and scenes."""
