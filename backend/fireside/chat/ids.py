"""Ids, made at random or from content."""

import hashlib
import secrets

import msgspec


def new_id() -> str:
    return secrets.token_urlsafe(12)


def stable_id(*parts: object) -> str:
    """The same id whenever the same thing is imported."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:24]
