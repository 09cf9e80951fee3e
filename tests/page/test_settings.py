import re

import msgspec
from playwright.sync_api import expect

from fireside.engine.settings import Sampling
from tests.page.driver import ENDLESS
from tests.page.reciter import GREETING
from tests.support.server import wait_for

FOLDS = "Sampling", "Repetition", "Surprise", "Stopping", "Memory and format", "Bans and biases"
TYPED = {
    "Temperature": ("temperature", "1.25", 1.25),
    "Reply length": ("max_tokens", "64", 64),
    "Top-p": ("top_p", "0.5", 0.5),
    "Min-p": ("min_p", "0.05", 0.05),
    "Typical": ("typical", "0.9", 0.9),
    "Top-k": ("top_k", "40", 40),
    "Seed": ("seed", "-7", -7),
    "Repetition penalty": ("repetition_penalty", "1.1", 1.1),
    "Range": ("repetition_range", "256", 256),
    "Decay": ("repetition_decay", "128", 128),
    "Presence penalty": ("presence_penalty", "-0.5", -0.5),
    "Frequency penalty": ("frequency_penalty", "0.25", 0.25),
    "Stop strings": ("stop", "\\nUser:\nC:\\\\n", ["\nUser:", "C:\\n"]),
    "DRY strength": ("dry_multiplier", "0.8", 0.8),
    "DRY base": ("dry_base", "2", 2),
    "DRY free length": ("dry_allowed_length", "3", 3),
    "DRY range": ("dry_range", "512", 512),
    "DRY breakers": ("dry_breakers", "", []),
    "XTC chance": ("xtc_probability", "0.5", 0.5),
    "XTC threshold": ("xtc_threshold", "0.2", 0.2),
    "Mirostat target": ("mirostat_tau", "5", 5),
    "Mirostat rate": ("mirostat_eta", "0.3", 0.3),
    "Banned phrases": ("banned_phrases", "shivers\ntapestry", ["shivers", "tapestry"]),
    "Banned tokens": ("banned_tokens", "5, 6", [5, 6]),
    "Logit bias": ("logit_bias", "7: -2.5", {"7": -2.5}),
}


def test_every_sampler_can_be_set_and_is_explained(tab):
    switches = {"adapter", "ignore_eos", "logprobs", "token_healing"}
    fields = {field.name for field in msgspec.structs.fields(Sampling)}
    assert {name for name, _, _ in TYPED.values()} == fields - switches

    tab.open("Hi").open_settings(*FOLDS)
    expect(tab.settings.get_by_label("Top-k")).to_have_value("1")  # the model's own default
    for label, (_, text, _) in TYPED.items():
        tab.settings.get_by_label(label, exact=True).fill(text)
    expected = {name: value for name, _, value in TYPED.values()}
    wait_for(lambda: tab.stored_settings()["sampling"] == expected)

    tab.page.reload()
    tab.open_settings(*FOLDS)
    for label, (_, text, _) in TYPED.items():
        expect(tab.settings.get_by_label(label, exact=True)).to_have_value(text)
        expect(tab.settings.get_by_label(label, exact=True)).to_have_accessible_description(re.compile(r"\w+ \w+"))


def test_a_value_out_of_range_is_marked_and_not_kept(tab):
    tab.open("Hi").open_settings("Sampling")
    top_p = tab.settings.get_by_label("Top-p", exact=True)
    top_p.fill("7")
    expect(top_p).to_have_attribute("aria-invalid", "true")
    top_p.blur()
    expect(top_p).to_have_value("0.95")


def test_settings_made_just_before_sending_shape_the_reply_of_that_conversation_alone(tab):
    tab.go().open_settings("Stopping", "Memory and format")
    tab.settings.get_by_label("System prompt", exact=True).fill("Speak softly.")
    tab.settings.get_by_label("Prompt format").select_option(label="alpaca")
    tab.settings.get_by_label("Stop strings").fill(". Stay")
    expect(tab.ask("Hi")).to_have_text("Hello from the hearth")
    tab.choose("Show the exact prompt", "Conversation options")
    expect(tab.dialog).to_contain_text(re.compile(r"Speak softly\.\s+### Instruction:\s+Hi"))
    tab.button("Close").click()
    tab.link("New chat").click()
    expect(tab.settings.get_by_label("System prompt", exact=True)).to_have_value("")


def test_a_reply_can_stop_at_a_new_line(tab):
    tab.open(settings=ENDLESS).open_settings("Stopping")
    tab.settings.get_by_label("Stop at a new line").check()
    expect(tab.ask("Hi")).to_have_text(GREETING)


def test_a_preset_carries_settings_to_another_conversation(tab):
    preset, prompt = tab.settings.get_by_label("Preset"), tab.settings.get_by_label("System prompt", exact=True)
    tab.open("Hi").open_settings()
    prompt.fill("Answer in verse.")
    tab.button("Save as a preset").click()
    tab.page.keyboard.type("Poet\n")
    expect(preset.locator(":checked")).to_have_text("Poet")

    tab.open("Hello").open_settings()
    preset.select_option(label="Poet")
    expect(prompt).to_have_value("Answer in verse.")
    wait_for(lambda: tab.stored_settings()["system_prompt"] == "Answer in verse.")
    tab.button("Delete this preset").click()
    expect(preset.get_by_role("option")).to_have_text(["The model’s defaults", "Custom"])
    preset.select_option(label="The model’s defaults")
    expect(prompt).to_have_value("")
