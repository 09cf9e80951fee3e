"""Conversations: the message tree, its store, and replies in flight."""
