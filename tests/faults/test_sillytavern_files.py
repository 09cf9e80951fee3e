"""A spoiled preset, script or user folder is read or refused in words, and what is read can be stored and read back."""

import json

import msgspec

from fireside.chat.errors import FormatError
from fireside.chat.records import Preset, Scene, Scripts
from fireside.chat.settings import checked
from fireside.chat.transfer.files import read_file
from tests.faults import odd
from tests.roleplay.test_files import zipped
from tests.sillytavern.files import CHAT_COMPLETION, CONTEXT, INSTRUCT, SAMPLER, SYSTEM_PROMPT, script
from tests.sillytavern.folder import FILES

DOCUMENTS = [CHAT_COMPLETION, CONTEXT, INSTRUCT, SAMPLER, SYSTEM_PROMPT, script("/a/g", "$1"), {"instruct": INSTRUCT}]
DOCUMENTS += [{"qrList": [{"label": "Wait", "message": "*waits*", "isHidden": False}], "disableSend": False}]


def check(parsed):
    scenes = [each.scene for each in parsed.conversations]
    for value, shape in ((parsed.presets, list[Preset]), (parsed.scripts, Scripts), (scenes, list[Scene])):
        msgspec.json.decode(msgspec.json.encode(value), type=shape)
    for preset in parsed.presets:
        checked(preset.settings)


def test_presets_and_scripts(chance):
    read = 0
    for _ in range(400):
        with odd.trying(data := json.dumps(odd.spoiled(chance, chance.choice(DOCUMENTS))).encode()):
            try:
                check(read_file("odd.json", data))
                read += 1
            except FormatError:
                pass
    assert read > 100


def test_a_user_folder(chance):
    for _ in range(40):
        spoiled = {path: odd.spoiled(chance, data) for path, data in FILES.items() if isinstance(data, dict)}
        with odd.trying(spoiled):
            parsed = read_file("odd.zip", zipped(FILES | spoiled))
            check(parsed)
            assert len(parsed.conversations) >= 3
