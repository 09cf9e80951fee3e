"""Which files of a SillyTavern user's folder are read. No other is opened, and so `secrets.json` never is."""

import re
from collections.abc import Collection

from fireside.chat.errors import FormatError

SETTINGS = "settings.json"
PRESET_FOLDERS = (
    *("TextGen Settings", "KoboldAI Settings", "NovelAI Settings", "OpenAI Settings"),
    *("instruct", "context", "sysprompt", "QuickReplies"),
)

_PICTURE = r"[^/]+\.(?:png|jpe?g|webp|gif|avif)"
_WANTED = re.compile(
    rf"settings\.json|characters/[^/]+\.png|(?:characters/[^/]+|User Avatars|backgrounds)/{_PICTURE}"
    r"|(?:chats/[^/]+|group chats)/[^/]+\.jsonl"
    rf"|(?:worlds|groups|{'|'.join(PRESET_FOLDERS)})/[^/]+\.json",
    re.IGNORECASE,
)
_SIGN = re.compile(r"(.*?/)??(?:characters|chats|group chats|User Avatars)/.+")


def find_root(name: str, paths: Collection[str]) -> str | None:
    """What the paths of the user's files begin with, as in SillyTavern's own folder. None if there is no user's."""
    roots = {found[1] or "" for path in paths if (found := _SIGN.fullmatch(path))}
    roots &= {path.removesuffix(SETTINGS) for path in paths if path.endswith(SETTINGS)}
    if len(roots) > 1:
        raise FormatError(
            f"{name} holds several SillyTavern users' folders. Import one of {', '.join(sorted(roots)[:5])}."
        )
    return next(iter(roots), None)


def is_wanted(root: str, path: str) -> bool:
    return path.startswith(root) and bool(_WANTED.fullmatch(path.removeprefix(root)))
