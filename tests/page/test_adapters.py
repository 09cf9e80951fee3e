import os

import torch
from playwright.sync_api import expect
from safetensors.torch import save_file

from tests.page.driver import PATIENCE_MS, Tab
from tests.support.server import Server, wait_for
from tests.support.tiny import write_json, write_tiny_model


def test_a_conversation_chooses_its_adapter(browser, tmp_path):
    model, adapter = write_tiny_model(tmp_path / "tiny"), tmp_path / "pirate"
    adapter.mkdir()
    write_json(adapter / "adapter_config.json", {"peft_type": "LORA"})
    torch.manual_seed(0)
    matrix = "base_model.model.model.layers.1.mlp.down_proj"
    tensors = {f"{matrix}.lora_A.weight": torch.randn(4, 256), f"{matrix}.lora_B.weight": torch.randn(128, 4)}
    save_file(tensors, adapter / "adapter_model.safetensors")
    sampling = {"temperature": 0, "max_tokens": 16, "ignore_eos": True}

    arguments, environment = ("--lora", adapter, "--threads", 1), os.environ | {"OMP_NUM_THREADS": "1"}
    with Server(tmp_path / "data", model, *arguments, environment=environment) as server, browser.new_page() as page:
        page.set_default_timeout(PATIENCE_MS)
        tab, replies = Tab(page, server), {}
        for label, name in {"Default (pirate)": None, "none": "none", "pirate": "pirate"}.items():
            tab.open("Hi", "Hello", settings={"sampling": sampling | {"adapter": "gone"}}).open_settings()
            choice = tab.settings.get_by_label("Adapter")
            expect(choice.locator("option:checked")).to_have_text("gone (not loaded)")
            choice.select_option(label=label)
            wait_for(lambda name=name: tab.stored_settings()["sampling"].get("adapter") == name)
            replies[name] = tab.ask("Sing.").text_content()
    assert replies[None] == replies["pirate"] != replies["none"]
