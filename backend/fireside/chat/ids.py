"""Ids that are made from content."""

import hashlib

import msgspec


def stable_id(*parts: object) -> str:
    """The same id whenever the same thing is imported."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:24]
