import gc
import weakref
from contextlib import closing

import pytest

from fireside.chat.generation.context import ChatContext
from fireside.chat.generation.reply import Reply, ReplyTask
from fireside.chat.memory.recall import Recaller
from fireside.chat.models.choosing import Models
from fireside.chat.records import OWNER, Message, Settings
from fireside.chat.roleplay.speaking import SceneSpeakers
from fireside.chat.store import conversations, messages, tree
from fireside.options import ModelOptions
from fireside.worker.choice import Choice
from fireside.worker.embedder import Embedder
from fireside.worker.supervisor import Hooks, Supervisor
from tests.support.client import WORDS
from tests.support.server import wait_for
from tests.support.tiny import write_tiny_model


def stored_task(database, max_tokens):
    with database.write() as db:
        conversations.create(db, OWNER, "c", "chat", "", Settings(sampling=WORDS | {"max_tokens": max_tokens}))
        tree.add(db, "c", Message(id="q", role="user", content="Go on", created=1))
        row = tree.add(db, "c", Message(id="r", role="assistant", content="", created=1, status="writing"))
    return ReplyTask("c", OWNER, row)


def context_of(database, supervisor):
    return ChatContext(
        database,
        Models(database, supervisor, None, None),
        lambda database, history, person: history,
        SceneSpeakers(),
        toolbox=None,
        retriever=None,
        recaller=Recaller(database, Embedder(None)),
    )


@pytest.mark.parametrize("max_tokens", [700, None])
def test_a_reply_outlives_a_context_that_shrinks_after_its_prompt_was_made(database, tmp_path, max_tokens):
    model, prompts = str(write_tiny_model(tmp_path / "tiny")), []

    class Overtaken(Reply):
        def _generate(self, history, prompt, *rest):
            prompts.append(len(prompt.token_ids))
            if len(prompts) == 2:  # its second window
                supervisor.load(Choice(model, ModelOptions(context=128)))
                wait_for(lambda: history.model.info.context == 128)
            return super()._generate(history, prompt, *rest)

    task = stored_task(database, max_tokens)
    with closing(Supervisor(tmp_path / "cache", Hooks())) as supervisor:
        supervisor.load(Choice(model, ModelOptions(context=512)))
        Overtaken(context_of(database, supervisor), task, lambda _: None, None).run([])
    with database.read() as db:
        reply = messages.get(db, "c", "r")
    assert prompts[1] >= 128
    assert (reply.status, reply.error) == ("length", None)
    assert reply.usage.reply_tokens == (max_tokens or 512 - prompts[0])


def test_an_ended_reply_is_freed_without_the_garbage_collector(database, tmp_path):
    with closing(Supervisor(tmp_path / "cache", Hooks())) as supervisor:
        supervisor.load(Choice(str(write_tiny_model(tmp_path / "tiny")), ModelOptions(context=512)))
        reply = Reply(context_of(database, supervisor), stored_task(database, 4), lambda _: None, None)
        reply.run([])
    assert reply.text
    held = weakref.ref(reply), weakref.ref(reply.request)
    gc.disable()
    try:
        del reply
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()
