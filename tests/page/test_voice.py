"""Dictation with the real speech model, and reading aloud. A headless browser has no voices, so those are stand-ins."""

import base64

import pytest
from playwright.sync_api import expect

from tests.page.driver import DESKTOP, ENDLESS, PHONE, Tab, look
from tests.page.reciter import GREETING
from tests.support.server import Server
from tests.support.speech import SENTENCE, SPOKEN, words

# The browser's own recorder takes this in place of a microphone. Its fake device would play by the clock, unseen.
MICROPHONE = f"""
    if (navigator.mediaDevices) navigator.mediaDevices.getUserMedia = async () => {{
        const context = new AudioContext(), microphone = context.createMediaStreamDestination();
        const file = Uint8Array.fromBase64("{base64.b64encode(SPOKEN).decode()}");
        const source = new AudioBufferSourceNode(context, {{ buffer: await context.decodeAudioData(file.buffer) }});
        source.connect(microphone);
        source.onended = () => (window.hasSpoken = true);
        window.speak = () => source.start(context.currentTime + 0.2);
        window.track = microphone.stream.getTracks()[0];
        return microphone.stream;
    }};
"""
VOICES = """
    window.said = [];
    window.SpeechSynthesisUtterance = class { constructor(text) { this.text = text; } };
    const voice = (name, lang, localService) => ({ name, voiceURI: name, lang, localService, default: !localService });
    const voices = [voice("Cloud", "en-US", false), voice("Hans", "de-DE", true), voice("Zarvox", "en-US", true)];
    speechSynthesis.getVoices = () => [...voices, ...["Ada", "Bo", "Cy"].map((name) => voice(name, "en-GB", true))];
    speechSynthesis.speak = (utterance) => {
        said.push([utterance.voice.name, utterance.text]);
        setTimeout(utterance.onend);
    };
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, reciter, speech_model):
    arguments = "--kernels", "reference", "--threads", 1, "--speech-model", speech_model
    with Server(tmp_path_factory.mktemp("data"), reciter, *arguments) as server:
        yield server


def with_script(tab, script):
    tab.page.add_init_script(script)
    return tab


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_recorded_sentence_becomes_a_sent_message(new_tab, screen):
    tab = with_script(new_tab(**screen), MICROPHONE).go()
    tab.box.fill("Hello.")
    tab.button("Dictate").click()
    look(tab, "dictating", tab.page.get_by_text("Listening"))
    tab.page.evaluate("speak()")
    tab.until("window.hasSpoken")
    tab.page.route("**/api/dictation", lambda route: route.abort(), times=1)
    tab.button("Finish dictating").click()
    tab.button("Try again").click()  # the recording has outlasted the lost link
    expect(tab.box).not_to_have_value("Hello.")
    assert tab.page.evaluate("track.readyState") == "ended"
    tab.button("Send").click()
    expect(tab.finished()).to_have_text(GREETING)
    heard = words(tab.stored()[0]["content"]).split()
    assert heard[0] == "hello"
    assert len(set(heard) & set(SENTENCE.split())) >= 6, heard  # a busy machine drops some of the sound


def test_replies_are_read_by_the_sentence_while_they_are_written(tab):
    with_script(tab, VOICES).open("Hi", "An **old** reply.\n\n```\ncode\n```\nAsk Dr. Bo.", settings=ENDLESS)
    tab.button("Read aloud").click()
    tab.until("said.length === 2")
    assert tab.page.evaluate("said.splice(0)") == [["Ada", "An old reply."], ["Ada", "Ask Dr Bo."]]

    tab.choose("Voice", menu="Conversation options")
    tab.dialog.get_by_role("switch", name="Read replies aloud").check()
    assert "Cloud" not in tab.dialog.inner_text()
    tab.dialog.get_by_label("Assistant").select_option(label="Cy (en-GB)")
    look(tab, "voice")
    tab.page.keyboard.press("Escape")
    tab.send("Go on")
    tab.until("said.length > 4")
    expect(tab.button("Stop")).to_be_visible()
    first = ["Assistant", "Hello from the hearth.", "Stay as long as you like.", "How a fire burns"]
    assert tab.page.evaluate("said.slice(0, 4)") == [["Cy", each] for each in first]
    tab.button("Stop reading").click()
    count = tab.page.evaluate("said.length")
    tab.grows(200)
    assert tab.page.evaluate("said.length") == count

    tab.button("Stop").click()
    expect(tab.button("Stop")).to_be_hidden()
    tab.send("Again")
    tab.until(f"said.length > {count}")
    tab.server.api.post(f"/conversations/{tab.id}/messages", {"id": "aside", "content": "Meanwhile"})
    expect(tab.messages.last).to_contain_text("Meanwhile")
    tab.until(f"said.length > {tab.page.evaluate('said.length') + 20}")  # though it is no longer the last message


def test_each_character_has_a_voice(tab):
    for id in ("ivy", "oak"):
        tab.server.api.put(f"/characters/{id}", {"name": id.title()})
    turns = [
        {"role": "assistant", "content": "Hm.", "speaker": each, "name": each} for each in ("narrator", "ivy", "oak")
    ]
    with_script(tab, VOICES).open(*turns)
    tab.server.api.patch(f"/conversations/{tab.id}", {"scene": {"cast": [{"character": "ivy"}, {"character": "oak"}]}})
    expect(tab.page.locator(".cast-members")).to_contain_text("Oak")
    for index in range(3):
        tab.messages.nth(index).hover()
        tab.button("Read aloud", tab.messages.nth(index)).click()
    assert [voice for voice, _ in tab.page.evaluate("said")] == ["Ada", "Bo", "Cy"]


def test_a_choice_in_one_tab_keeps_the_voices_chosen_in_another(tab):
    tabs = [with_script(each, VOICES).open("Hi") for each in (tab, Tab(tab.page.context.new_page(), tab.server))]
    for each in tabs:
        each.choose("Voice", "Conversation options")
    voice = tab.dialog.get_by_label("Assistant")
    chosen = voice.select_option(index=1)
    tabs[1].dialog.get_by_label("Speed").select_option("2×")
    tab.page.reload()
    tab.choose("Voice", "Conversation options")
    expect(tab.dialog.get_by_label("Speed").locator(":checked")).to_have_text("2×")
    expect(voice).to_have_value(chosen[0])
