"""Replies in flight, and the background jobs between them."""
