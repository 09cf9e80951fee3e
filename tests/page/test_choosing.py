"""A first start with no model named, on a computer that has Ollama, with a stand-in for Hugging Face."""

import os
import re

import pytest
from playwright.sync_api import expect

from fireside.checkpoints.hub_id import parse_hub_id
from fireside.loader.recommending import read_candidates
from fireside.options import DEFAULT_MODEL
from tests.model.gguf_writer import smollm_vocabulary, write_gguf, write_projector
from tests.page.driver import PHONE, look
from tests.page.reciter import GREETING
from tests.support.client import Chat
from tests.support.hub import Hub
from tests.support.ollama import add_to_ollama
from tests.support.server import Server
from tests.support.tiny import write_tiny_model


@pytest.fixture(scope="module")
def ggufs(tmp_path_factory):
    tiny, folder = write_tiny_model(tmp_path_factory.mktemp("tiny")), tmp_path_factory.mktemp("ggufs")
    vocabulary = smollm_vocabulary(tiny)
    vocabulary |= {"pre": "gpt-2", "merges": [" ".join(pair) for pair in vocabulary["merges"]]}
    for kind in ("Q4_0", "Q8_0"):
        write_gguf(tiny, folder / f"Ember-1B-Instruct-{kind}.gguf", kind=kind, vocabulary=vocabulary)
    write_projector(folder / "mmproj-F16.gguf", 128)
    return folder


@pytest.fixture(scope="module")
def hub(tmp_path_factory, reciter, ggufs):
    """Every recommended model is there, since which one fits depends on the computer."""
    repos = {DEFAULT_MODEL: reciter, "hearth/Ember-GGUF": ggufs, "guild/Ember-Gated": reciter}
    for repo, _, variant in (parse_hub_id(each.model) for each in read_candidates()):
        folder = repos.setdefault(repo, tmp_path_factory.mktemp("repo") if variant else reciter)
        if variant:
            (folder / f"best-{variant}.gguf").write_bytes(next(ggufs.glob("*Q8_0.gguf")).read_bytes())
    with Hub(repos) as hub:
        hub.gated = {"guild/Ember-Gated"}
        hub.cards["hearth/Ember-GGUF"] = {"downloads": 48_210, "gguf": {"architecture": "llama"}}
        hub.cards["guild/Ember-Gated"] = {"downloads": 1, "tags": ["safetensors"], "config": {"model_type": "llama"}}
        yield hub


@pytest.fixture(scope="module")
def server(tmp_path_factory, hub, ggufs):
    home = tmp_path_factory.mktemp("home")
    add_to_ollama(home / "ollama", "registry.ollama.ai/library/hare/8b", model=next(ggufs.glob("*Q4_0.gguf")))
    places = {"HOME": home, "USERPROFILE": home, "OLLAMA_MODELS": home / "ollama", "LLAMA_CACHE": home / "llama.cpp"}
    environment = os.environ | hub.environment(home) | {name: str(path) for name, path in places.items()}
    environment |= {"FIRESIDE_OTHER_PROGRAMS": "on", "HF_HUB_OFFLINE": "0"}
    with Server(tmp_path_factory.mktemp("data"), None, "--threads", 1, environment=environment) as server:
        yield server


def offer(tab):
    return tab.page.get_by_role("region", name="A better model")


def test_a_first_start_answers_and_then_offers_the_best_model_that_fits(new_tab, server, hub):
    hub.requests.clear()
    found = server.api.get("/recommendations")
    if not any(each["bytes"] < found["computer"]["free_disk_bytes"] for each in found["models"]["chat"]):
        pytest.skip("needs the free memory and disk for a recommended model")
    desk, phone = new_tab().go(), new_tab(**PHONE).go()
    expect(desk.ask("Hello")).to_have_text(GREETING)
    expect(offer(desk)).to_contain_text(re.compile(r"fits this computer\.[\d.]+ GB to download"))
    look(phone, "offer", offer(phone))
    phone.button("No thanks").click()
    expect(offer(phone)).to_have_count(0)

    phone.go("/models").page.get_by_label("Pictures").check()
    recommended = phone.page.get_by_role("list", name="Recommended models")
    expect(recommended).not_to_contain_text("SmolLM3")
    recommended.scroll_into_view_if_needed()
    look(phone, "recommended")
    assert hub.requests == []

    with desk.page.expect_request("**/api/model") as sent:
        desk.button("Download and use").click()
    expect(desk.page.get_by_role("button", name=re.compile("^Model: (best-|SmolLM3)")).last).to_be_visible()
    expect(offer(desk)).to_have_count(0)
    assert server.api.get("/status")["model"]["name"] == sent.value.post_data_json["model"]


def test_a_search_leads_to_a_file_and_its_companion_or_explains_the_token(new_tab, hub):
    desk, phone = new_tab(), new_tab(**PHONE)
    for tab in (desk, phone):
        tab.go("/models").page.get_by_label("Search words").fill("ember")
        tab.button("Search", tab.page.get_by_role("main")).click()
    results = desk.page.get_by_role("list", name="Search results").get_by_role("listitem")
    expect(results).to_have_text([re.compile("hearth · GGUF · 48,210 downloads"), re.compile("^Ember-GatedGated")])

    phone.button("Files of guild/Ember-Gated").click()
    expect(phone.dialog).to_contain_text(re.compile("Accept the terms.*Make a token.*hf auth login"))
    look(phone, "gated")
    hub.gated = set()
    phone.button("Check again").click()
    expect(phone.button("Download model.safetensors")).to_be_visible()

    desk.button("Files of hearth/Ember-GGUF").click()
    facts = re.compile(r"Fits\d+ kB with pictures · On the [CG]PU · 512-token context")
    expect(desk.dialog.get_by_role("listitem")).to_have_text([facts, facts])
    look(desk, "files")
    desk.button("Download Ember-1B-Instruct-Q4_0.gguf").click()
    expect(desk.page.get_by_role("list", name="Downloads")).to_contain_text("Downloaded")
    whole = {path.rpartition("/")[2] for method, path, span in hub.requests if method == "GET" and not span}
    assert {name for name in whole if "Ember" in name or "mmproj" in name} == {
        "Ember-1B-Instruct-Q4_0.gguf",
        "mmproj-F16.gguf",
    }


def test_a_size_that_a_mirror_does_not_give_is_left_out(new_tab, hub):
    def without_sizes(route):
        preview = route.fetch().json()
        route.fulfill(json=preview | {"files": [file | {"bytes": 0} for file in preview["files"]]})

    tab = new_tab().go("/models")
    tab.page.route("**/api/hub/previews", without_sizes)
    tab.page.get_by_label("Search words").fill("hearth/Ember-GGUF")
    tab.button("Files").click()
    expect(tab.dialog.get_by_role("listitem").first).to_contain_text(re.compile("Fitswith pictures · On the"))


def test_a_model_of_ollama_is_listed_and_answers(new_tab, server):
    tab = new_tab().go("/models")
    expect(tab.page.get_by_role("listitem").filter(has_text="hare:8b")).to_contain_text("Ollama · ")
    tab.button("Load hare:8b").click()
    expect(tab.page.get_by_role("region", name="Loaded model").get_by_role("heading")).to_have_text("hare:8b")
    assert Chat(server, sampling={"max_tokens": 3}).ask("Hello")["model"] == "hare:8b"
