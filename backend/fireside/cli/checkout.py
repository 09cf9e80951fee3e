"""Tells a checkout, which `start.sh` installs in place, from an installed package."""

from pathlib import Path


def find_checkout() -> Path | None:
    backend = Path(__file__).resolve().parents[2]
    return backend.parent if backend.name == "backend" and (backend.parent / "app.py").exists() else None
