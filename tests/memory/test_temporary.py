from tests.support.client import Chat
from tests.support.server import wait_for
from tests.support.stories import filler


def test_a_temporary_chats_chapters_stay_in_memory_too(house):
    chat = Chat(house.ann, temporary=True, summarize=True, sampling={"ignore_eos": False})
    for number, text in enumerate(filler(16)):
        chat.add(f"zqxunkept {text * 4}", role="assistant" if number % 2 else "user")
    chat.ask("And then?")
    (chapter, *_) = wait_for(lambda: house.ann.api.get(f"{chat.path}/memory")["chapters"])
    stored = b"".join(path.read_bytes() for path in house.data_folder.glob("fireside.db*"))
    assert not any(each.encode() in stored for each in ("zqxunkept", chat.id, chapter["id"]))
    house.ann.api.delete(chat.path)
