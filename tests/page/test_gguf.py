import pytest
from playwright.sync_api import expect

from tests.model.gguf_writer import smollm_vocabulary, write_gguf
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory, small_model):
    path = tmp_path_factory.mktemp("models") / "smol.Q8_0.gguf"
    write_gguf(small_model, path, kind="Q8_0", vocabulary=smollm_vocabulary(small_model))
    with Server(tmp_path_factory.mktemp("data"), path, "--threads", 1) as server:
        yield server


def test_a_lone_gguf_file_chats_with_the_tokenizer_and_template_inside_it(tab):
    tab.go().open_settings()
    tab.settings.get_by_role("textbox", name="Temperature").fill("0")
    expect(tab.ask("What is the capital of France?")).to_contain_text("Paris")
    tab.choose("Show the exact prompt", "Conversation options")
    expect(tab.dialog.locator("pre")).to_contain_text("<|im_start|>user")
