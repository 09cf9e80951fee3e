"""A small SillyTavern user's folder."""

import json

from tests.roleplay.test_files import picture, png
from tests.sillytavern.files import CHAT_COMPLETION, CONTEXT, INSTRUCT, SAMPLER, SYSTEM_PROMPT, script

SECRET = "sk-never-imported"


def card(name, **extensions):
    data = {
        "name": name,
        "description": f"{name} sails.",
        "first_mes": "Hi.",
        "tags": ["Sea"],
        "extensions": extensions,
    }
    return png(chara={"spec": "chara_card_v2", "spec_version": "2.0", "data": data})


def chat(*lines, **metadata):
    header = [{"user_name": "unused", "character_name": "unused", "chat_metadata": metadata}] * bool(metadata)
    said = [{"name": name, "is_user": name == "Sam", "mes": text, "send_date": 1.7e12} for name, text in lines]
    return "\n".join(map(json.dumps, header + said)).encode()


def world(content, **fields):
    return {"entries": {"0": {"uid": 0, "key": [], "constant": True, "content": content, **fields}}}


TAG = "1700000000000"
SETTINGS = {
    "main_api": "textgenerationwebui",
    "amount_gen": 77,
    "textgenerationwebui_settings": SAMPLER | {"temp": 1},
    "oai_settings": {"proxy_password": SECRET},
    "world_info_settings": {
        "world_info_depth": 5,
        "world_info": {"globalSelect": ["Everywhere"], "charLore": [{"name": "Bo", "extraBooks": ["Coast"]}]},
    },
    "power_user": {
        "instruct": INSTRUCT | {"enabled": False},
        "context": CONTEXT,
        "sysprompt": SYSTEM_PROMPT | {"enabled": True},
        "custom_stopping_strings": '["THE END"]',
        "personas": {"1-Sam.png": "Sam", "2-Sam.png": "Sam"},
        "persona_descriptions": {"1-Sam.png": {"description": "A cook."}, "2-Sam.png": {"description": "A spy."}},
    },
    "extension_settings": {"regex": [script("/^/", "> ")], "variables": {"global": {"seen": True}}},
    "tags": [{"id": TAG, "name": "Crew"}],
    "tag_map": {"Ann1.png": [TAG]},
}
GROUP = {"id": "17", "name": "Deck", "members": ["Bo.png", "Ann1.png"], "disabled_members": ["Bo.png"], "chat_id": "g1"}
FILES = {
    "settings.json": SETTINGS,
    "secrets.json": {"name": "Key", "content": SECRET},  # which would pass for a system prompt
    "characters/Ann.png": card("Ann"),
    "characters/Ann1.png": card("Ann", world="Coast", fav=True),
    "characters/Bo.png": card("Bo"),
    "characters/Bo/joy.png": picture(),
    "characters/Broken.png": b"\x89PNG\r\n\x1a\n",
    "worlds/Coast.json": world("Tides turn.", characterFilter={"isExclude": False, "names": [], "tags": [TAG]}),
    "worlds/Everywhere.json": world("Magic is rare."),
    "User Avatars/2-Sam.png": picture(),
    "backgrounds/old inn.jpg": picture("JPEG"),
    "chats/Ann1/Voyage.jsonl": chat(
        ("Annie", "> Ahoy."),
        ("Sam", "Hello."),
        persona="2-Sam.png",
        custom_background='url("backgrounds/old%20inn.jpg")',
    ),
    "chats/Gone/Lost.jsonl": chat(("Cy", "Boo."), note_prompt=""),
    "groups/17.json": GROUP | {"activation_strategy": 1, "chats": ["g1"], "chat_metadata": {"scenario": "On deck."}},
    "groups/18.json": GROUP | {"id": "18", "name": "Unplayed", "chat_id": "none"},
    "group chats/g1.jsonl": chat(("Ann", "All hands."), ("Sam", "Aye.")),
    "instruct/Hashes.json": INSTRUCT,
    "OpenAI Settings/Tidy.json": CHAT_COMPLETION | {"proxy_password": SECRET},
    "backups/chat_ann.jsonl": chat(("Ann", "An old copy."), note_prompt=""),
    "thumbnails/avatar/Ann.png": card("Thumbnail"),
}


def write(folder):
    for path, data in FILES.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return folder
