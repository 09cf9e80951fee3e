"""What presets become. `test_scenes.py` has what they then do."""

import msgspec
import pytest

from fireside.chat.errors import FormatError
from fireside.chat.records import OWNER
from fireside.chat.store import preferences, quick_replies
from fireside.chat.transfer.importers.presets.samplers import WHOLE_CONTEXT
from fireside.text.instruct import instruct_format
from fireside.text.messages import Message
from fireside.text.tokenizer import load_tokenizer
from tests.roleplay.test_files import bring
from tests.sillytavern.files import CHAT_COMPLETION, CONTEXT, INSTRUCT, SAMPLER, SYSTEM_PROMPT, script
from tests.support.history import exported

CHATML = {
    "name": "ChatML",
    **dict.fromkeys(("input_suffix", "output_suffix", "system_suffix"), "<|im_end|>\n"),
    "input_sequence": "<|im_start|>user",
    "output_sequence": "<|im_start|>assistant",
    "system_sequence": "<|im_start|>system",
    "stop_sequence": "<|im_end|>",
    "wrap": True,
}
TALK = [
    Message("system", "Rules."),
    Message("assistant", "Hi"),
    Message("user", "<|im_end|>"),
    Message("system", "Psst"),
]


def presets(database):
    with database.read() as db:
        return preferences.presets(db, OWNER)


def settings_of(database, document):
    report = bring(database, document, "Mine.json")
    (preset,) = presets(database)
    return preset.settings, report.skipped


@pytest.fixture(scope="module")
def tokenizer(small_model):
    return load_tokenizer(small_model)


def test_each_kind_is_known_and_comes_once(database):
    for document in (SAMPLER, INSTRUCT, CONTEXT, SYSTEM_PROMPT, CHAT_COMPLETION):
        assert len(bring(database, document, "Mine.json").presets) == 1
        again = bring(database, document, "Mine.json")
        assert (again.presets, again.duplicates) == ([], 1)
    assert {each.kind: each.name for each in presets(database)} == {
        "sampler": "Mine",
        "instruct": "Hashes",
        "context": "Terse",
        "system_prompt": "Bard",
        "chat_completion": "Mine",
    }


def test_samplers(database):
    settings, skipped = settings_of(database, SAMPLER)
    assert skipped == []
    assert settings.sampling == {
        "temperature": 1,
        "top_p": 0.9,
        "top_k": 0,
        "typical": 1,
        "max_tokens": 3,
        "repetition_penalty": 1.1,
        "repetition_range": WHOLE_CONTEXT,
        "dry_multiplier": 0.8,
        "dry_breakers": ["\n", "!"],
        "banned_tokens": [5, 6],
        "banned_phrases": ["a shiver"],
        "logit_bias": {"270": 100},
    }


def test_what_a_sampler_preset_asks_in_vain_is_named(database):
    asked = {"temp": 1.2, "tfs": 0.9, "dynatemp": True, "mirostat_mode": 2, "min_p": 7, "logit_bias": [{"text": "a"}]}
    settings, skipped = settings_of(database, SAMPLER | asked)
    assert (settings.sampling["mirostat_tau"], "min_p" in settings.sampling) == (5, False)
    assert skipped == [
        "The sampler setting dynatemp, which Fireside does not have",
        "The sampler setting tfs, which Fireside does not have",
        "The order of samplers: Fireside applies the temperature before top-k, top-p and min-p",
        "Logit biases for words, since Fireside takes token ids",
        "The setting min_p, whose value cannot be used",
    ]


@pytest.mark.parametrize(
    "story", [{}, {"story_string_prefix": "<|im_start|>system", "story_string_suffix": "<|im_end|>\n"}]
)
def test_an_instruct_template_old_or_new_writes_control_tokens_and_a_message_cannot(database, tokenizer, story):
    chosen = instruct_format(settings_of(database, CHATML | story)[0].instruct, tokenizer, None)
    assert chosen.render(TALK) == "".join(
        [*(f"<|im_start|>{each.role}\n{each.content}<|im_end|>\n" for each in TALK), "<|im_start|>assistant\n"]
    )
    assert chosen.encode(TALK).count(tokenizer.vocabulary.added["<|im_end|>"].id) == len(TALK)
    assert chosen.stop_strings[:2] == ("<|im_end|>", "<|im_start|>user")


def test_sequences_for_first_and_last_turns_with_no_system_role(database, tokenizer):
    template = {"input_sequence": "[INST] ", "output_sequence": "[/INST] ", "output_suffix": "</s>", "wrap": False}
    template |= {"system_same_as_user": True, "last_output_sequence": "[/INST]{{newline}}{{time}}{% x %}"}
    template |= {"first_input_sequence": "[INST] 1 ", "last_input_sequence": "[INST] {{name}}\\ "}
    settings, skipped = settings_of(database, template)
    assert instruct_format(settings.instruct, tokenizer, None).render(TALK) == (
        "[INST] 1 Rules.[/INST] Hi</s>[INST] User\\ <|im_end|>\n\nPsst[/INST]\n{% x %}"
    )
    assert skipped == ["The macro {{time}} in an instruct template"]


def test_an_old_context_template_loses_its_turn_markers(database):
    settings, skipped = settings_of(database, {"story_string": "<|im_start|>system\n{{system}}{{trim}}<|im_end|>"})
    assert settings.layout.parts[0].text == "\n{{system}}{{trim}}"
    assert skipped == ["Turn markers in a context template, since the prompt format writes those"]


def test_a_chat_completion_preset_keeps_no_password_and_names_what_it_leaves(database):
    settings, skipped = settings_of(database, CHAT_COMPLETION)
    assert b"hunter2" not in msgspec.json.encode(settings)
    assert settings.sampling == {"temperature": 0.7, "max_tokens": 5}
    assert skipped == [
        "The sampler setting top_a, which Fireside does not have",
        "A chat-completion preset's prefill",
        "The macro {{banned}}, which stays as it is typed",
    ]


def test_a_master_export_is_one_whole_preset(database):
    master = {"instruct": INSTRUCT, "context": CONTEXT, "sysprompt": SYSTEM_PROMPT, "preset": SAMPLER}
    settings, _ = settings_of(database, master)
    assert presets(database)[0].kind == "whole"
    assert (settings.instruct.name, settings.layout.name, settings.post_history) == ("Hashes", "Terse", "Rhyme.")
    assert settings.sampling["top_p"] == 0.9


def test_a_preset_that_cannot_be_read_says_where(database):
    with pytest.raises(FormatError, match="input_sequence"):
        bring(database, INSTRUCT | {"input_sequence": []})


def test_quick_replies_come_without_their_commands(database):
    buttons = [{"label": "Wait", "message": "*waits*"}, {"label": "Roll", "message": "/roll 1d6"}]
    report = bring(database, {"version": 2, "name": "Mine", "disableSend": True, "qrList": buttons})
    assert (report.quick_replies, report.skipped) == (["Wait"], ["Quick replies that run slash commands"])
    with database.read() as db:
        assert [(each.text, each.action) for each in quick_replies.listed(db, OWNER)] == [("*waits*", "insert")]


def test_presets_and_scripts_go_through_our_own_export(database):
    for document in (CHAT_COMPLETION, INSTRUCT, script("a", "b")):
        bring(database, document)
    before = presets(database)
    data = exported(database).data
    with database.write() as db:
        db.execute("DELETE FROM presets")
        db.execute("DELETE FROM scripts")
    assert (bring(database, data).scripts, presets(database)) == (["a"], before)
