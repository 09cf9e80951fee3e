"""What each program's history becomes. `test_importers.py` has what holds for every file."""

import json

import pytest

from fireside.chat.errors import FormatError
from fireside.chat.transfer.files import read_file
from fireside.chat.transfer.importers import format_names
from fireside.chat.transfer.importers.base import FILES, TOOL_CALLS
from tests.chat.test_importers import read_one, said, sample, zipped


def texts(listed):
    return [(each.reasoning, each.content) if each.reasoning else each.content for each in listed]


def read_json(value):
    return read_one("a.json", json.dumps(value).encode())


def test_chub():
    chat, parsed = read_one("chub.jsonl")
    assert texts(chat.messages) == ["Mind the step.", "I will.", "Come in, Tom."]
    assert (parsed.formats, texts(chat.path())) == (["Chub"], ["Mind the step.", "I will."])


def test_claude():
    chat, parsed = read_one("claude.json")
    question, first, second = chat.messages
    assert (chat.title, chat.created, chat.path(), first.content) == (
        "Sourdough",
        1740819600,
        [question, second],
        "Too cold.",
    )
    answer = "It is overproofed. ([example.org](https://example.org/proof))\n\nPlan:\n```\nBake at six.\n```"
    assert (second.reasoning, second.content) == ("Perhaps the starter.", answer)
    assert [(each.name, each.text) for each in question.attachments] == [("recipe.txt", "500 g flour")]
    assert parsed.skipped == {FILES: 1, TOOL_CALLS: 2}
    older = json.loads(sample("claude.json").replace(b"parent_message_uuid", b"unknown"))
    assert len(read_json(older)[0].path()) == 3


def test_deepseek():
    chat, parsed = read_one("deepseek.json")
    answer = "In 2061. ([Halley](https://example.org/1P_%28comet%29))"
    assert chat.path()[1].reasoning == "Add 75 years."
    assert said(chat.path()) == [("user", None, "When is Halley back?"), ("assistant", None, answer)]
    assert (chat.created, chat.messages[1].model) == (1743595200.5, "deepseek-reasoner")
    assert (parsed.formats, parsed.skipped) == (["DeepSeek"], {FILES: 1, TOOL_CALLS: 1})


def test_gemini_also_in_a_zip_under_a_name_with_no_suffix():
    data = zipped(**{"Drive/Dr. Fern": sample("gemini.json"), "Drive/notes": "{ not JSON"})
    chat, parsed = read_one("takeout.zip", data)
    assert texts(chat.path()) == ["Which fern is this?", ("The fronds are undivided.", "Hart's-tongue.")]
    assert (chat.title, chat.settings.system_prompt) == ("Dr. Fern", "Answer as a botanist.")
    assert chat.settings.sampling == {"temperature": 0.7, "top_p": 0.95, "top_k": 64, "max_tokens": 2048}
    assert (chat.messages[1].model, parsed.skipped) == ("gemini-2.5-pro", {FILES: 1, "Other files in the ZIP": 1})


def test_grok():
    chat, parsed = read_one("grok.json")
    question, first, second = chat.messages
    assert (chat.path(), question.created, second.status, parsed.skipped) == (
        [question, first],
        1746093610,
        "interrupted",
        {},
    )
    assert (first.reasoning, first.content) == (
        "It must not slip.",
        "A bowline. ([example.org](https://example.org/bowline))",
    )


def test_librechat_as_a_tree_or_a_list():
    chat, parsed = read_one("librechat.json")
    assert texts(chat.messages) == [
        "Why the lamp?",
        "Nobody knows.",
        ("Dorsal light.", "They take it for the sky."),
    ]
    assert (len(chat.path()), chat.settings.system_prompt, parsed.skipped) == (2, "Be exact.", {TOOL_CALLS: 1})
    flat = json.loads(sample("librechat.json"))
    (root,) = flat.pop("messagesTree")
    assert read_json(flat | {"messages": [*root.pop("children"), root]})[0] == chat


def test_chatbot_ui_wrapped_or_bare():
    chat, parsed = read_one("chatbot-ui.json")
    assert said(chat.path()) == [("user", None, "Best first move?"), ("assistant", None, "Pawn to e4.")]
    assert (chat.settings.system_prompt, chat.settings.sampling) == ("You coach chess.", {"temperature": 0.5})
    assert (parsed.formats, parsed.skipped) == (["chatbot-ui"], {"Saved prompts": 1})
    assert read_json(json.loads(sample("chatbot-ui.json"))["history"])[0].id == chat.id


def test_lm_studio():
    chat, parsed = read_one("lm-studio.conversation.json")
    assert texts(chat.path()) == ["Why do they dance?", ("Waggles.", "To point at flowers.")]
    assert (chat.messages[1].model, chat.messages[2].content, chat.draft.content) == (
        "qwen3-8b",
        "For joy.",
        "And wasps?",
    )
    assert (chat.settings.system_prompt, chat.settings.sampling) == (
        "You keep bees.",
        {"temperature": 0.6, "top_p": 0.9},
    )
    assert (chat.created, parsed.skipped) == (1740000000, {FILES: 1})


def test_koboldai_in_chat_instruct_and_story_modes():
    chat, parsed = read_one("koboldai.json")
    assert said(chat.path()) == [
        ("system", None, "Snow at the pass."),
        ("user", "Tom", "Is the road open?"),
        ("assistant", "Zoë", "Not until spring.\nStay."),
    ]
    (book,) = parsed.library
    assert (chat.settings.system_prompt, chat.scene.note.text) == ("Zoë keeps the inn.", "Keep it cosy.")
    assert (chat.scene.lorebooks, book.content.entries[0].keys) == ((book.record.id,), ("road", "pass"))
    marked = {"gamestarted": True, "actions": ["\n{{[INPUT]}}\nHi{{[INPUT_END]}}\n{{[OUTPUT]}}\n", "Ho"]}
    assert said(read_json(marked)[0].path()) == [("user", None, "Hi"), ("assistant", None, "Ho")]
    story = {"gamestarted": True, "prompt": "It was", "memory": "A moor.", "authorsnote": "Calm", "actions": [" dark."]}
    united = story | {"authornote": "Calm", "actions": {"actions": {"0": {"Selected Text": " dark."}}}}
    for notepad, _ in map(read_json, (story, united)):
        assert (notepad.kind, notepad.draft.content) == ("notepad", "A moor.\n\n[Author's note: Calm]\n\nIt was dark.")


def chatgpt(*listed):
    mapping = {str(n): {"parent": str(n - 1), "message": message} for n, message in enumerate(listed)}
    return read_json([{"id": "c", "mapping": mapping}])


def test_chatgpts_custom_instructions_become_the_system_prompt():
    hidden = {"author": {"role": "user"}, "metadata": {"is_visually_hidden_from_conversation": True}}
    content = {"content_type": "user_editable_context", "user_profile": "I row.", "user_instructions": "Be curt."}
    chat, parsed = chatgpt(hidden | {"content": content})
    assert (chat.settings.system_prompt, chat.messages, parsed.skipped) == ("I row.\n\nBe curt.", (), {})
    older = {"user_context_message_data": {"about_user_message": "I sail.", "about_model_message": None}}
    assert chatgpt({"author": {"role": "system"}, "metadata": older})[0].settings.system_prompt == "I sail."


def test_chatgpts_citations_become_links():
    one, two, lost = (f"\ue200cite\ue202turn0search{number}\ue201" for number in range(3))
    text = f'In \ue200entity\ue202["city","Oslo",0]\ue201【4†source】, \ue203yes\ue204 {one} {two}{lost} 【sic】'
    references = [
        {"matched_text": one, "alt": "([A](https://a.example))"},
        {"matched_text": two, "items": [{"title": "B", "url": "https://b.example"}]},
        {"matched_text": " ", "type": "sources_footnote", "alt": None},
    ]
    page = {"title": "C", "url": "https://c.example"}
    metadata = {
        "content_references": references,
        "citations": [{"start_ix": text.index("【"), "end_ix": text.index("】") + 1, "metadata": page}],
    }
    chat, parsed = chatgpt({"author": {"role": "assistant"}, "content": {"parts": [text]}, "metadata": metadata})
    links = "([C](https://c.example)), yes ([A](https://a.example)) ([B](https://b.example))"
    assert (texts(chat.messages), parsed.skipped) == (
        [f"In Oslo {links} 【sic】"],
        {"Citations and widgets with no address": 1},
    )


@pytest.mark.parametrize(
    "value",
    [
        {"history": [{"role": "user", "content": "Hi"}]},
        {"mapping": {"a": {"message": {"words": "Hi"}}}},
        {"chat": {"log": []}},
        {"name": "left-pad", "description": "A package", "version": "1.0"},
        {"entries": [{"keys": ["a"], "words": "In a spelling of its own"}]},
        {"theme": "dark", "top_p": 0.9},
    ],
    ids=str,
)
def test_an_unknown_format_is_not_taken_for_a_known_one(value):
    with pytest.raises(FormatError, match="holds nothing in a known format") as refusal:
        read_file("a.json", json.dumps(value).encode())
    assert all(name in str(refusal.value) for name in format_names())
