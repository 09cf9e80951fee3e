"""Reads attached files as text."""
