"""Starts Fireside from a checkout, keeping its data in ./sessions."""

from pathlib import Path

from fireside.cli.main import main

if __name__ == "__main__":
    main(sessions_dir=Path(__file__).resolve().parent / "sessions")
