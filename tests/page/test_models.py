import os
import re

import psutil
import pytest
from playwright.sync_api import expect

from tests.page.driver import PHONE, look
from tests.page.reciter import GREETING, write_reciter
from tests.support.hub import Hub
from tests.support.server import Server
from tests.support.tiny import write_tiny_model

REPO, LATE_REPO = "hearth/ember", "hearth/cinder"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = write_reciter(tmp_path_factory.mktemp("repo"), inner_size=4096)
    with Hub({REPO: folder, LATE_REPO: folder}) as hub:
        yield hub


@pytest.fixture(scope="module")
def server(tmp_path_factory, hub, reciter):
    folder = tmp_path_factory.mktemp("shelf")
    write_tiny_model(folder / "lame", config={"num_hidden_layers": 3})  # its weights have only two
    environment = os.environ | hub.environment(tmp_path_factory.mktemp("cache"))
    arguments = "--models-dir", folder, "--threads", 1
    with Server(tmp_path_factory.mktemp("data"), reciter, *arguments, environment=environment) as server:
        yield server


def loaded(tab):
    return tab.page.get_by_role("region", name="Loaded model")


def expect_ready(tab, name):
    expect(loaded(tab).get_by_role("heading")).to_have_text(name)


def test_a_download_is_cancelled_and_begun_again(tab, hub):
    hub.hold_at = 12_000_000
    downloads = tab.go("/models").page.get_by_role("list", name="Downloads")
    tab.page.get_by_label("Hugging Face id or path").fill(f"https://huggingface.co/{REPO}/tree/main")
    tab.button("Download").click()
    expect(downloads).to_contain_text(re.compile(r"\d MB of 14 MB"))
    tab.button("Cancel", downloads).click()
    expect(downloads).to_have_count(0)

    hub.release()
    tab.button("Download").click()
    expect(downloads).to_contain_text("Downloaded")
    row = tab.page.get_by_role("listitem").filter(has=tab.button(f"Load {REPO}"))
    expect(row).to_contain_text(re.compile(r"^emberFitshearth · 14 MB on disk · needs about"))
    expect(tab.button("Load", downloads)).to_be_visible()


def test_a_chat_shows_a_model_arriving_and_is_answered_once_it_has(tab, hub, server):
    hub.hold_at = 12_000_000
    hub.released.clear()
    server.api.delete("/model")
    server.api.put("/model", {"model": LATE_REPO})
    expect(tab.go().page.get_by_role("progressbar", name="Downloading cinder")).to_be_visible()
    tab.send("Are you there?")
    expect(tab.last).to_contain_text("Waiting for the model")
    hub.release()
    expect(tab.finished()).to_have_text(GREETING)
    expect(tab.button("Model: cinder")).to_be_visible()


def test_a_phone_shows_whole_names_and_how_each_model_would_fit(new_tab):
    """The list is made up, since only a computer with a GPU has a model that spills from it."""
    sizes = {"source": "hub", "bytes": 14 * 10**9, "needs_bytes": 5 * 10**9, "problem": None, "options": {}}
    verdicts = {"Fits": (True, False), "Partly on the CPU": (True, True), "Too large": (False, False)}
    names = [f"mistralai/Mistral-7B-Instruct-v0.{number}" for number in (1, 2, 3)]
    listed = [
        sizes | {"model": name, "name": name, "fits": fits, "spills": spills}
        for name, (fits, spills) in zip(names, verdicts.values(), strict=True)
    ]
    phone = new_tab(**PHONE)
    phone.page.route("**/api/models", lambda route: route.fulfill(json=listed))
    rows = phone.go("/models").page.get_by_role("list", name="Models on this computer")
    expect(rows.locator(".badge")).to_have_text(list(verdicts))
    assert all(name.bounding_box()["height"] < 30 for name in rows.locator("strong").all())  # one line
    look(phone, "models")


def test_an_unknown_id_is_explained(tab):
    tab.go("/models").page.get_by_label("Hugging Face id or path").fill("hearth/nothing")
    tab.button("Download").click()
    expect(tab.alert).to_contain_text("Check the spelling")
    tab.button("Dismiss hearth/nothing").click()
    expect(tab.alert).to_have_count(0)


def test_the_old_model_stays_when_a_new_one_fails_or_is_cancelled(tab):
    before = tab.go("/models").page.get_by_role("region").get_by_role("heading").text_content()
    tab.button("Load lame").click()
    expect(loaded(tab).get_by_role("alert")).to_contain_text("layers.2")
    expect_ready(tab, before)
    tab.button("Dismiss the error").click()
    expect(tab.alert).to_have_count(0)
    engine = tab.server.engine().pid
    tab.button("Load reciter").click()
    tab.button("Cancel", loaded(tab)).click()
    expect_ready(tab, before)
    assert psutil.pid_exists(engine)


def test_the_context_changes_without_a_reload_and_is_remembered(tab, server):
    def processes():
        return {child.pid for child in psutil.Process(server.process.pid).children()}

    name = loaded(tab.go("/models")).get_by_role("heading").text_content()
    before = processes()
    tab.button("Options").click()
    tab.dialog.get_by_label("Context").fill("0")
    tab.button("Apply").click()
    expect(tab.dialog.get_by_role("alert")).to_contain_text("The least it can be is 1.")
    tab.dialog.get_by_label("Context").fill("8k")
    tab.button("Apply").click()
    expect(loaded(tab)).to_contain_text("made for 4096 tokens and may ramble past them; “RoPE alpha” stretches")
    tab.button("Options").click()
    tab.dialog.get_by_label("Context").fill("1,024")
    tab.button("Apply").click()
    expect(loaded(tab)).to_contain_text("1,024-token context")
    assert processes() == before

    tab.button("Unload").click()
    tab.link("New chat").click()
    tab.box.fill("Anyone there?")
    tab.box.press("Enter")
    expect(tab.alert).to_contain_text("model")
    tab.link("Choose one").click()
    tab.page.get_by_role("button", name=re.compile(f"^Load .*{name}$")).click()
    expect(loaded(tab)).to_contain_text("1,024-token context")
    tab.link("New chat").click()
    tab.box.press("Enter")
    expect(tab.contents).to_have_text(["Anyone there?", GREETING])


def test_a_model_is_shared_among_ranks_and_its_plan_is_shown(new_tab):
    tab = new_tab()
    tab.go("/models").button("Options").click()
    tab.dialog.get_by_text("Several devices").click()
    tab.dialog.get_by_label("GPUs", exact=True).fill("98, cuda:99")
    tab.dialog.get_by_label("GPU split").fill("20, 7.5")
    look(tab, "placement-options")
    with tab.page.expect_request("**/api/model") as sent:
        tab.button("Apply").click()
    assert {"device": "cuda:98,cuda:99", "gpu_split": [20, 7.5]}.items() <= sent.value.post_data_json["options"].items()
    expect(loaded(tab).get_by_role("alert")).to_contain_text("There is no device cuda:98 here. Choose from cpu")

    tab.button("Options").click()
    tab.dialog.get_by_label("Device", exact=True).select_option(label="CPU")
    tab.dialog.get_by_text("Several devices").click()
    tab.dialog.get_by_label("Tensor parallel").fill("2")
    tab.button("Apply").click()
    expect(loaded(tab).get_by_role("rowheader")).to_have_text(["cpu, rank 0", "cpu, rank 1"])
    leader = tab.server.engine()
    assert tab.server.api.get("/status")["memory"]["engine_bytes"] > 1.3 * leader.memory_info().rss
    look(tab, "placement-models")
    expect(tab.go().ask("Hello")).to_have_text(GREETING)

    phone = new_tab(**PHONE)
    rows = phone.go("/status").page.get_by_role("region", name="Placement").get_by_role("row")
    expect(rows).to_have_text(
        [re.compile("^DeviceLayers"), *[re.compile(r"^cpu, rank \d0.\d([\d.]+ [kMGT]B){4}$")] * 2]
    )
    rows.last.scroll_into_view_if_needed()
    look(phone, "placement-status")
