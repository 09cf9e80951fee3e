"""The message boundaries of a real chat template reach the cache of a model with windows or recurrent state."""

import pytest

from fireside.kernels.paging import PAGE_TOKENS
from tests.server.test_memory import read
from tests.support.client import WORDS, Chat
from tests.support.families import write_family
from tests.support.server import Server, idle

TURN_TOKENS = 24  # a short message, with the template's tokens around it


@pytest.mark.parametrize("family", ["qwen3_5", "gemma4_e"])
def test_a_turn_a_swipe_an_edit_and_a_restart_prefill_little(tmp_path, family):
    model = write_family(tmp_path / "model", family, max_position_embeddings=2048)
    with Server(tmp_path / "data", model) as server:
        chat = Chat(server, sampling=WORDS)
        questions = [chat.add(f"Question {number}. " * 12) for number in range(3)]
        first = chat.reply()
        assert first["usage"]["prompt_tokens"] > 400
        assert read(chat.reply(replaces=first["id"])) <= PAGE_TOKENS
        assert read(chat.ask("Go on")) <= TURN_TOKENS + PAGE_TOKENS
        idle(server)
        server.restart()
        assert read(chat.ask("More")) <= TURN_TOKENS + PAGE_TOKENS
        assert read(chat.ask("No", replaces=questions[-1])) <= TURN_TOKENS + PAGE_TOKENS
