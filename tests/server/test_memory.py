"""What the model is given as a conversation grows, and how little of that it has to read."""

from tests.support.client import WORDS, Chat, Tab, new_id
from tests.support.server import idle, wait_for

RECALL_TOKENS = 64  # at most, in a context of 512


def read(reply):
    return reply["usage"]["prompt_tokens"] - reply["usage"]["cached_tokens"]


def test_no_turn_reads_more_than_itself_as_the_window_steps(server):
    chat = Chat(server, title="", system_prompt=f"Rule {new_id()}.", sampling=WORDS)
    chat.ask("Turn 0")
    starts = set()
    for turn in range(1, 36):
        idle(server)
        assert read(chat.ask(f"Turn {turn}")) <= 24, turn
        starts.add(chat.conversation()["memory"]["start"])
    assert 4 < len(starts) < 14  # it steps, but most turns leave it where it is
    assert chat.conversation()["title"]

    idle(server)
    memory, prompt = chat.conversation()["memory"], server.api.get(f"{chat.path}/prompt")
    assert f"user\n{chat.message(memory['start'])['content']}<" in prompt["text"].split("<|im_start|>")[2]
    assert prompt["text"].startswith("<|im_start|>system\nRule")
    assert prompt["tokens"] <= memory["tokens"] < prompt["tokens"] + 16
    chat.configure(pin_system=False)
    assert "Rule" not in chat.prompt()


def test_a_chapter_is_ready_when_the_window_steps_and_the_summary_replaces_it(talker):
    chat = Chat(talker, summarize=True, system_prompt="Be kind.", sampling={"max_tokens": 12, "temperature": 0})
    chat.ask("My dog is called Biscuit.")
    while not chat.conversation()["memory"]["start"]:
        idle(talker)
        assert read(chat.ask("Tell me something about dogs. " * 8)) < 70 + RECALL_TOKENS
    idle(talker)
    assert read(chat.ask("Thanks.")) < 16 + RECALL_TOKENS
    summary = chat.conversation()["memory"]["summary"]
    assert "dog" in summary.lower()
    assert f"Be kind.\n\nSummary of the earlier conversation:\n{summary}<" in chat.prompt()
    chat.change(summary="The dog is Rex.")
    idle(talker)
    assert "conversation:\nThe dog is Rex.<" in chat.prompt()
    chat.configure(summarize=False)
    assert "Rex" not in chat.prompt()


def test_a_reply_goes_on_past_the_edge_of_the_context(server):
    reply = Chat(server, sampling=WORDS | {"max_tokens": 1200}).ask("Go on")
    assert (reply["status"], reply["usage"]["reply_tokens"]) == ("length", 1200)
    unlimited = Chat(server, sampling=WORDS | {"max_tokens": None}).ask("Go on")
    assert (unlimited["status"], unlimited["usage"]["reply_tokens"]) == ("length", 512)


def test_a_draft_is_read_while_it_is_typed(server):
    chat, text = Chat(server), new_id() * 20
    assert server.api.put(f"{chat.path}/draft", {"content": text})["tokens"] > 200
    idle(server)
    assert read(chat.ask(text)) == 1


def test_opening_a_conversation_reads_its_history(server):
    chat = Chat(server)
    message = {"id": "m", "parent": None, "role": "user", "content": new_id() * 20, "created": 1}
    whole = {"id": chat.id, "title": "", "created": 1, "updated": 1, "leaf": "m", "messages": [message]}
    server.api.post("/import", {"format": "fireside", "version": 1, "conversations": [whole]})
    with Tab(server, chat) as tab:
        wait_for(lambda: tab.conversation and tab.conversation["memory"]["tokens"] > 200)
    idle(server)
    assert read(chat.ask("Hi")) < 20


def test_a_long_read_reports_progress(talker):
    chat = Chat(talker)
    with Tab(talker, chat) as tab:
        id = chat.send(f"{new_id()} " + "one two three four " * 90)
        reply = tab.ended(id)
    readings = [update["reading"] for update in tab.updates if update["reading"]]
    assert readings[0]["message"] == id
    assert 0 < readings[0]["read_tokens"] < readings[0]["prompt_tokens"] == reply["usage"]["prompt_tokens"]
