import re

from playwright.sync_api import expect

from fireside.engine_api.settings import describe_settings
from tests.page.driver import ENDLESS
from tests.page.reciter import GREETING
from tests.support.server import wait_for

AS_TEXT = {
    "phrases": ("\\nUser:\nC:\\\\n", ["\nUser:", "C:\\n"]),
    "token_ids": ("5, 6", [5, 6]),
    "token_biases": ("7: -2.5", {"7": -2.5}),
}


def example_for(field):
    """What to type, and the value that it stands for."""
    if field.type in AS_TEXT:
        return AS_TEXT[field.type]
    value = 7 if field.type == "integer" else field.maximum - 0.125
    return str(value), value


def test_every_declared_setting_can_be_set_and_is_explained(tab):
    fields = describe_settings()
    folds = list(dict.fromkeys(field.group for field in fields))[1:]
    typed = [field for field in fields if field.type != "boolean"]
    tab.open("Hi").open_settings(*folds)
    expect(tab.settings.get_by_label("Top-k")).to_have_value("1")  # the model's own default
    expected = {}
    for field in fields:
        control = tab.settings.get_by_label(field.label, exact=True)
        expect(control).to_have_accessible_description(field.help)
        if field in typed:
            text, expected[field.name] = example_for(field)
            control.fill(text)
        else:
            control.click()
            expected[field.name] = not field.default
    wait_for(lambda: tab.stored_settings()["sampling"] == expected)

    tab.page.reload()
    tab.open_settings(*folds)
    for field in typed:
        expect(tab.settings.get_by_label(field.label, exact=True)).to_have_value(example_for(field)[0])


def type_into(box, text):
    box.select_text()
    box.press_sequentially(text)
    box.blur()


def test_numbers_are_read_as_people_type_them(tab):
    tab.open("Hi").open_settings()
    for label, text, shown in [
        ("Temperature", "0,5", "0.5"),
        ("Temperature", "1,250", "1.25"),
        ("Temperature", "\uff10\uff0e\uff17", "0.7"),
        ("Temperature", "0", "0"),
        ("Reply length", "2,000", "2000"),
        ("Reply length", "3.000", "3000"),
        ("Reply length", "1 500", "1500"),
        ("Reply length", "4k", "4096"),
    ]:
        type_into(box := tab.settings.get_by_label(label, exact=True), text)
        expect(box).to_have_value(shown)
    wait_for(lambda: tab.stored_settings()["sampling"] == {"temperature": 0, "max_tokens": 4096})


def test_a_number_that_cannot_be_used_says_why_and_changes_nothing(tab):
    tab.open("Hi", settings={"sampling": {"temperature": 0.3, "max_tokens": 9}}).open_settings()
    for label, text, why in [
        ("Temperature", "15", "The most it can be is 10. It stays 0.3."),
        ("Temperature", "1x", "“1x” is not a number. It stays 0.3."),
        ("Reply length", "0", "The least it can be is 1. It stays 9."),
        ("Reply length", "2.5", "It must be a whole number. It stays 9."),
    ]:
        type_into(box := tab.settings.get_by_label(label, exact=True), text)
        expect(tab.alert.filter(has_text=why)).to_be_visible()
        expect(box).to_have_value(text)
    tab.ask("Go")  # which saves the settings first
    assert tab.stored_settings()["sampling"] == {"temperature": 0.3, "max_tokens": 9}
    tab.settings.get_by_label("Temperature slider").fill("1")
    expect(tab.settings.get_by_label("Temperature", exact=True)).to_have_value("1")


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
    expect(preset.get_by_role("option")).to_have_text(["The model’s defaults", "Story", "Custom"])
    preset.select_option(label="The model’s defaults")
    expect(prompt).to_have_value("")
