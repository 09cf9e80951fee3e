"""Character cards as SillyTavern writes them, and the page's ways with a scene."""

import base64
import io
import json

from PIL import Image, PngImagePlugin


def card(name, **fields):
    return {"spec": "chara_card_v2", "spec_version": "2.0", "data": {"name": name, "description": "", **fields}}


def book(*entries, name="Lore"):
    return {"name": name, "entries": [{"enabled": True, "insertion_order": 100} | entry for entry in entries]}


def png(document=None):
    notes, file = PngImagePlugin.PngInfo(), io.BytesIO()
    if document:
        notes.add_text("chara", base64.b64encode(json.dumps(document).encode()).decode())
    Image.new("RGB", (40, 60), "teal").save(file, "PNG", pnginfo=notes)
    return file.getvalue()


def drop(tab, files):
    """Drop files, given by name as bytes or as JSON, on the library."""
    listed = [
        [name, list(data if isinstance(data, bytes) else json.dumps(data).encode())] for name, data in files.items()
    ]
    held = tab.page.evaluate_handle(
        """(files) => {
            const held = new DataTransfer();
            for (const [name, bytes] of files) held.items.add(new File([new Uint8Array(bytes)], name));
            return held;
        }""",
        listed,
    )
    tab.page.get_by_role("main").filter(has=tab.button("Import")).dispatch_event("drop", {"dataTransfer": held})


def pick(tab, *names, action):
    for name in names:
        tab.page.get_by_role("checkbox", name=name, exact=True).check()
    tab.button(action).click()


def open_scene(tab, *folds):
    tab.button("Scene").click()
    panel = tab.page.get_by_role("complementary", name="Scene")
    for fold in folds:
        panel.get_by_text(fold, exact=True).click()
    return panel


def rested(tab, messages):
    """The stored path, once it is that long and nobody is speaking."""
    tab.until(f"document.querySelectorAll('article').length >= {messages} && !document.querySelector('.stop')")
    return tab.stored()
