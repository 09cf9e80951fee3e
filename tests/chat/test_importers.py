import codecs
import io
import json
import zipfile
from datetime import datetime
from pathlib import Path

import pytest

from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.records import OWNER
from fireside.chat.store import conversations, messages
from fireside.chat.transfer import decoding, files, importers, projects
from fireside.chat.transfer.files import read_file
from fireside.chat.transfer.importers.base import NO_TIME_ZONE
from fireside.chat.transfer.importing import import_file

SAMPLES = Path(__file__).parent / "samples"
NAMES = sorted(path.name for path in SAMPLES.iterdir())


def sample(name):
    return (SAMPLES / name).read_bytes()


def read_one(name, data=None):
    parsed = read_file(name, data or sample(name))
    (conversation,) = parsed.conversations
    return conversation, parsed


def said(listed):
    return [(message.role, message.name, message.content) for message in listed]


def zipped(**entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, data in entries.items():
            bundle.writestr(name, data)
    return buffer.getvalue()


def test_chatgpt_keeps_branches_dates_and_reasoning_and_drops_tools():
    chat, parsed = read_one("chatgpt.json")
    question, first, second = chat.messages
    assert (chat.title, chat.created, chat.updated) == ("Crème brûlée", 1700000000.5, 1700000900.25)
    assert chat.path() == [question, first]
    assert (question.content, question.parent, question.created) == ("How do I brown the sugar?", None, 1700000010)
    assert (first.content, first.model) == ("With a torch.\nMove it slowly.", "gpt-4o")
    assert (second.parent, second.status) == (question.id, "interrupted")
    assert (second.reasoning, second.content) == ("No torch?", "Use a grill")
    assert parsed.skipped == {"Tool calls and their results": 2, "Pictures and other media": 1}


def test_open_webui_keeps_branches_settings_and_both_kinds_of_reasoning():
    chat, parsed = read_one("open-webui.json")
    question, first, second = chat.messages
    assert chat.path() == [question, first]
    assert (first.reasoning, first.content) == ("It's the Moon\nand 1 < 2", "The Moon.")
    assert (second.parent, second.reasoning, second.content) == (question.id, "Again", "Gravity.")
    assert (chat.pinned, chat.created, second.created) == (True, 1710000000, 1710000200)
    assert (chat.settings.system_prompt, chat.settings.sampling) == ("Be brief.", {"temperature": 0.4})
    assert parsed.skipped == {"Tool calls and their results": 1}


def test_wrapped_and_legacy_forms_read_the_same():
    wrapped = json.dumps({"conversations": json.loads(sample("chatgpt.json"))}).encode()
    assert read_one("a.json", wrapped)[0] == read_one("chatgpt.json")[0]
    legacy = json.dumps([json.loads(sample("open-webui.json"))[0]["chat"]]).encode()
    assert read_one("a.json", legacy)[0].messages == read_one("open-webui.json")[0].messages


def test_sillytavern_makes_branches_of_swipes_and_reads_every_date():
    chat, parsed = read_one("sillytavern.jsonl")
    assert said(chat.path()) == [
        ("assistant", "Zoë", "*waves* Hello!"),
        ("user", "Tom", "Is the inn open?\nI am soaked."),
        ("system", "System", "Thunder rolls."),
        ("assistant", "Zoë", "Always."),
    ]
    assert chat.path()[-1].reasoning == "Be warm."
    greetings = [message for message in chat.messages if not message.parent]
    assert [message.content for message in greetings] == ["Good evening.", "*waves* Hello!", "Who goes there?"]
    assert (greetings[0].created, greetings[0].model) == (1720779000, "mythos")
    local = [datetime(2024, 7, 12, 14, 20).timestamp(), datetime(2024, 7, 12, 14, 56, 50, 682000).timestamp()]
    assert [message.created for message in chat.path()] == [1720779630, 1720779700, *local]
    assert chat.created == datetime(2024, 7, 12, 1, 31, 37).timestamp()
    assert [message.hidden for message in chat.path()] == [False, False, False, True]
    assert (chat.scene.note.text, parsed.skipped) == ("Keep it eerie.", {NO_TIME_ZONE: 1})


def test_a_sillytavern_group_chat_has_no_header():
    headless = sample("sillytavern.jsonl").split(b"\n", 1)[1]
    assert said(read_one("a.jsonl", headless)[0].path()) == said(read_one("sillytavern.jsonl")[0].path())


def test_the_clock_of_a_scene_whose_file_has_no_date_of_its_own_does_not_stand_at_1970():
    lines = [{"chat_metadata": {}}, {"name": "Ann", "mes": "Hi.", "send_date": 1.7e12}]
    assert read_one("a.jsonl", "\n".join(map(json.dumps, lines)).encode())[0].scene.began == 1.7e9
    undated, _ = read_one("koboldai.json")
    assert undated.scene.began == undated.created


def test_exllama_takes_its_title_from_the_file_and_reports_a_bad_setting():
    chat, parsed = read_one("exllama.json")
    assert said(chat.path()) == [
        ("user", "René", "Name a fish."),
        ("assistant", "Chatbort", "Cod."),
        ("system", None, "Time passes."),
    ]
    assert (chat.title, chat.settings.system_prompt) == ("exllama", "Chatbort is helpful.")
    assert (chat.settings.pin_system, chat.settings.stop_at_newline) == (False, True)
    expected = {"temperature": 0.95, "top_p": 1, "top_k": 40, "repetition_penalty": 1.15, "max_tokens": 300}
    assert chat.settings.sampling == expected
    assert parsed.skipped == {"The setting typical, whose value cannot be used": 1}


def test_exui_takes_speakers_out_of_the_text_and_reads_notepads():
    chat, parsed = read_one("exui.json")
    assert said(chat.path()) == [("user", "Ada", "Tea or coffee?"), ("assistant", "Bo", "Note: tea.")]
    assert (chat.title, chat.settings.system_prompt) == ("Café talk", "Bo runs a café.")
    assert parsed.skipped == {"The sampler mirostat": 1}
    notepad, _ = read_one("n.json", b'{"notepad_uuid": "n", "name": "Ode", "text": "O wild"}')
    assert (notepad.kind, notepad.title, notepad.draft.content) == ("notepad", "Ode", "O wild")


def test_numbers_may_be_spelled_as_text_or_with_a_point():
    session = json.loads(sample("exllama.json")) | {"temperature": "0.95", "max_response_tokens": 300.0}
    assert read_one("a.json", json.dumps(session).encode())[0].settings == read_one("exllama.json")[0].settings


def test_a_sillytavern_chat_whose_dates_were_respelled_is_the_same_chat():
    respelled = sample("sillytavern.jsonl").replace(b"July 12, 2024 2:20pm", b"2024-07-12T14:20:00")
    assert read_one("a.jsonl", respelled)[0].id == read_one("sillytavern.jsonl")[0].id


def test_our_own_format_drops_settings_that_would_fail_every_reply():
    sampling = {"temperature": "n/a", "novel": 1, "logit_bias": {"5": 2.0}, "max_tokens": None}
    chat = {"id": "c", "title": "", "created": 1, "updated": 1, "settings": {"sampling": sampling}}
    data = json.dumps({"format": "fireside", "version": 1, "conversations": [chat]}).encode()
    read, parsed = read_one("a.json", data)
    assert (read.settings.sampling, len(parsed.skipped)) == ({"logit_bias": {"5": 2.0}, "max_tokens": None}, 2)


SAVINGS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be without a mark": lambda text: text.encode("utf-16-be"),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\n\t\n")).encode(),
    "zip": lambda text: zipped(**{"x/a.json": text, "__MACOSX/x/._a.json": b"\0\5"}),
}


@pytest.mark.parametrize("name", NAMES)
def test_however_it_is_saved_a_file_is_the_same_and_is_not_imported_twice(database, name):
    (listing,) = import_file(database, OWNER, name, sample(name)).imported
    for saving, save in SAVINGS.items():
        data = save(sample(name).decode())
        assert said(read_one(name, data)[0].messages) == said(read_one(name)[0].messages), saving
        if saving != "zip":  # which would start a process for each sample
            again = import_file(database, OWNER, "renamed.json", data)
            assert (again.imported, again.library) == ([], []), saving
    with database.read() as db:
        assert conversations.listed(db, OWNER, trashed=False) == [listing]


def test_half_emoji_and_numbers_that_json_lacks_are_mended_wherever_they_are():
    text = r'[["cut \ud83d"], {"\ude00k": {"a": ["\ud83dx", NaN], "b": "\ufeff\ud83d\ude00"}}, -Infinity, 1e999, 0.5]'
    mended = [["cut \ufffd"], {"\ufffdk": {"a": ["\ufffdx", None], "b": "\ufeff😀"}}, None, None, 0.5]
    assert decoding.parse_json(text) == mended


def test_a_later_export_adds_only_what_is_new(database):
    (first,) = import_file(database, OWNER, "a.json", sample("open-webui.json")).imported
    later = json.loads(sample("open-webui.json"))
    later[0]["chat"]["history"]["messages"]["d"] = {"parentId": "b", "role": "user", "content": "Thanks"}
    (second,) = import_file(database, OWNER, "a.json", json.dumps(later).encode()).imported
    with database.read() as db:
        assert (second.id, len(messages.everything(db, first.id))) == (first.id, 4)
        assert messages.get(db, first.id, conversations.state(db, first.id).leaf).content == "Thanks"


def test_a_message_that_has_changed_since_the_last_export_becomes_a_version_of_it(database):
    (chat,) = import_file(database, OWNER, "a.json", sample("chatbot-ui.json")).imported
    edited = sample("chatbot-ui.json").replace(b"e4", b"d4")
    assert [len(import_file(database, OWNER, "a.json", edited).imported) for _ in range(2)] == [1, 0]
    with database.read() as db:
        question, first, second = messages.everything(db, chat.id)
        assert (first.content, second.content, second.parent) == ("Pawn to e4.", "Pawn to d4.", question.id)
        assert conversations.state(db, chat.id).leaf == second.id


def test_importing_again_brings_a_missing_system_prompt_and_reports_one_that_differs(database):
    def after(prompt):
        chat = {"id": "c", "title": "Ode", "created": 1, "updated": 1, "settings": {"system_prompt": prompt}}
        data = json.dumps({"format": "fireside", "version": 1, "conversations": [chat]}).encode()
        report = import_file(database, OWNER, "a.json", data)
        with database.read() as db:
            return len(report.imported), len(report.skipped), conversations.state(db, "c").settings.system_prompt

    assert after("") == (1, 0, "")
    assert after("Be curt.") == (1, 0, "Be curt.")
    assert after("Be curt.") == after("") == (0, 0, "Be curt.")
    assert after("Be kind.") == (0, 1, "Be curt.")


def test_a_notepad_imported_again_keeps_both_texts(database):
    def texts_after(text):
        pad = {"id": "n", "kind": "notepad", "title": "Ode", "created": 1, "updated": 1, "draft": {"content": text}}
        data = json.dumps({"format": "fireside", "version": 1, "conversations": [pad]}).encode()
        report = import_file(database, OWNER, "a.json", data)
        with database.read() as db:
            listed = conversations.listed(db, OWNER, trashed=False)
            return len(report.imported), {
                each.title: conversations.draft(db, OWNER, each.id).content for each in listed
            }

    assert texts_after("O wild") == (1, {"Ode": "O wild"})
    assert texts_after("O wild west") == (1, {"Ode": "O wild west"})
    assert texts_after("O mild") == (1, {"Ode": "O wild west", "Ode (imported)": "O mild"})
    assert texts_after("O mild")[0] == texts_after("O wild west")[0] == 0


@pytest.mark.parametrize("name", NAMES)
def test_only_one_importer_and_those_that_it_extends_recognize_a_file(name):
    text = sample(name).decode()
    values = list(map(json.loads, text.splitlines())) if name.endswith(".jsonl") else json.loads(text)
    objects = values if isinstance(values, list) else [values]
    matching = files.recognizing(objects)
    assert any(all(issubclass(chosen, other) for other in matching) for chosen in matching)


def test_a_zip_reports_its_other_files_and_a_list_its_unreadable_items(database):
    listed = json.dumps([{"mapping": 3}, *json.loads(sample("chatgpt.json"))])
    data = zipped(**{"conversations.json": listed, "user.json": "{}", "a.png": "x", "b.json": sample("exui.json")})
    report = import_file(database, OWNER, "export.zip", data)
    assert (report.formats, len(report.imported)) == (["ChatGPT", "ExUI"], 2)
    assert {"Other files in the ZIP", "The file user.json, which is in no known format"} < set(report.skipped)
    assert any(line.startswith("Unreadable item 1") for line in report.skipped)


def test_a_damaged_file_in_a_zip_costs_only_itself():
    damaged = {"a.json": "{", "b.charx": zipped(**{"card.json": "{"}), "c.charx": b"PK cut short"}
    parsed = read_file("all.zip", zipped(**damaged, **{"d.json": sample("exui.json")}))
    assert (parsed.formats, len(parsed.conversations)) == (["ExUI"], 1)
    assert [line.partition(":")[0] for line in parsed.skipped if ":" in line] == [f"The file {n}" for n in damaged]


def test_presets_and_projects_with_one_id_in_a_zip_are_all_kept(database):
    def export(name):
        preset = {"id": "preset-id", "name": name, "settings": {}}
        project = {"id": "project-id", "name": "Tax", "instructions": name, "documents": [{"name": name, "text": name}]}
        held = {"conversations": [], "presets": [preset], "projects": [project]}
        return json.dumps({"format": "fireside", "version": 1, **held})

    data = zipped(**{"a.json": export("Old"), "b.json": export("New")})
    report = import_file(database, OWNER, "all.zip", data)
    with database.read() as db:
        (project,) = projects.load_all(db, OWNER)
    assert (report.presets, sorted(each.text for each in project.documents)) == (["Old", "New"], ["New", "Old"])
    assert (project.instructions, report.skipped) == ("Old", ["Other instructions for the project Tax"])
    again = import_file(database, OWNER, "all.zip", data)
    assert (again.presets, again.projects) == ([], [])


def test_half_an_emoji_a_loop_of_parents_and_a_missing_one_cost_only_themselves():
    history = {
        "a": {"role": "user", "content": "cut \ud83d"},
        "b": {"role": "user", "content": "b", "parentId": "c"},
        "c": {"role": "user", "content": "c", "parentId": "b"},
        "d": {"role": "User ", "content": "d", "parentId": "gone"},
    }
    chat, parsed = read_one("a.json", json.dumps({"history": {"messages": history}}).encode())
    assert said(chat.messages) == [("user", None, "cut \ufffd"), ("user", None, "d")]
    assert parsed.skipped == {
        "Messages that are their own ancestors": 2,
        "Links to earlier messages that the file lacks": 1,
    }


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "no character card"),
        (b"\x7fELF\x02\x01\x01" + bytes(range(256)), "not text"),
        ('{"mes": "こんにちは世界"}'.encode("shift_jis"), "Save it as UTF-8"),
        (b'{"hello": 1}', "known format"),
        (b"// A comment\n" + sample("exui.json"), "not valid JSON .line 1"),
        (b"[" * 100_000, "nested too deeply"),
        (sample("chatgpt.json")[:900], "not valid JSON"),
        (sample("sillytavern.jsonl")[:-20], "line 5"),
        (b'{"mes": "fine"}\n{"mes": 3}', "SillyTavern's format, but"),
        (b'{"format": "fireside", "version": 99, "conversations": []}', "newer Fireside"),
        (zipped(**{"a.json": sample("exui.json")})[:-30], "cannot be unpacked"),
        (zipped(**{"a.json": "{}", "b.json": "{"}), "b.json is not valid JSON"),
        (zipped(**{"a.jsonl": '{"mes": "fine"}\n{"mes": 3}'}), "SillyTavern's format, but"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_names_the_cause_and_imports_nothing(database, data, cause):
    with pytest.raises(FormatError, match=cause):
        import_file(database, OWNER, "a.json", data)
    with database.read() as db:
        assert conversations.listed(db, OWNER, trashed=False) == []


def test_the_limit_applies_to_what_a_zip_unpacks_to(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    with pytest.raises(TooLargeError, match="more than 1 MB"):
        read_file("a.zip", zipped(**{"a.json": " " * 2**21}))


def test_an_entry_with_no_name_is_passed_over():
    data = zipped(**{"a.json": sample("chatgpt.json"), "nameless": ""}).replace(b"nameless", b"\0ameless")
    assert read_file("a.zip", data).conversations == read_file("a.json", sample("chatgpt.json")).conversations


@pytest.mark.parametrize(
    ("text", "code_page"),
    [("Łódź", "cp1250"), ("Günaydın", "cp1254"), ("Привет", "cp1251"), ("Crème “brûlée”", "cp1252"), ("世界", "gbk")],
)
def test_text_reads_right_or_is_refused_for_its_encoding(text, code_page):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        assert decoding.decode_text(f"{text}\r\n".encode(encoding), "a.txt") == f"{text}\n"
    with pytest.raises(FormatError, match=r"encoding of a\.txt is not UTF-8"):
        decoding.decode_text(text.encode(code_page), "a.txt")


def test_the_contributing_guides_importer_needs_only_its_own_file(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text().partition("## An importer")[2]
    (tmp_path / "quill.py").write_text(guide.partition("```python\n")[2].partition("```")[0])
    monkeypatch.setattr(importers, "__path__", [*importers.__path__, str(tmp_path)])
    chat, parsed = read_one("a.json", b'{"quill_id": "q", "turns": [["user", "Hi"], ["assistant", "Ho"]]}')
    assert (parsed.formats, [message.content for message in chat.path()]) == (["Quill"], ["Hi", "Ho"])
    assert "Quill" in importers.format_names()
