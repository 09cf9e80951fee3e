"""The server's long-lived parts, wired together once.

A temporary chat gets a copy of them, in which those of `_open_chats` are its own and work on a database in memory.
"""

import copy
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fireside.chat.commands import NewConversation
from fireside.chat.conversations.memory import MemoryService
from fireside.chat.conversations.service import ConversationService
from fireside.chat.conversations.temporary import TemporaryChats
from fireside.chat.errors import StorageError
from fireside.chat.generation.admission import Admission
from fireside.chat.generation.context import ChatContext
from fireside.chat.generation.daily_limit import DailyLimit
from fireside.chat.generation.prefetch import Prefetcher
from fireside.chat.generation.replies import Replies, wait_until_ended
from fireside.chat.generation.turns import Turns
from fireside.chat.memory.recall import Recaller
from fireside.chat.models.choosing import Models
from fireside.chat.models.on_disk import ModelsOnDisk
from fireside.chat.models.saved import SavedModels
from fireside.chat.profile.prompt import with_profile
from fireside.chat.projects.prompt import with_project
from fireside.chat.prompt.builder import History
from fireside.chat.records import Settings
from fireside.chat.retrieval.indexer import Indexer
from fireside.chat.retrieval.retriever import Retriever
from fireside.chat.roleplay.house_items import Borrowed
from fireside.chat.roleplay.meanings import Meanings
from fireside.chat.roleplay.prompt import with_scene
from fireside.chat.roleplay.speaking import SceneSpeakers
from fireside.chat.roleplay.temporary_scenes import withdrawing
from fireside.chat.store import backups, conversations, messages
from fireside.chat.store.database import Database
from fireside.chat.store.erasure import Eraser
from fireside.chat.store.folder import DataFolder
from fireside.chat.store.temporary import TemporaryDatabase
from fireside.chat.store.transaction import Transaction
from fireside.chat.tools.prompt import with_tools
from fireside.chat.tools.toolbox import Toolbox
from fireside.server.auth.accounts import Accounts
from fireside.server.models import ModelManager
from fireside.server.realtime.notifier import Notifier
from fireside.server.transport.loop import Loop, Mode, Tls
from fireside.server.transport.site import Site
from fireside.worker.choice import Choice
from fireside.worker.downloads import Downloads
from fireside.worker.embedder import Embedder
from fireside.worker.supervisor import MOST_MODELS, Hooks, Supervisor
from fireside.worker.transcriber import Transcriber

LAST_SAVE_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    folder: DataFolder
    site: Site
    tls: Tls | None = None
    mode: Mode = "gevent"
    model: str | None = None
    flags: Mapping[str, object]  # the model options that were given
    model_folders: Sequence[Path] = ()
    embedding_model: str | None = None
    most_models: int = MOST_MODELS
    speech_model: str | None = None


class Services:
    def __init__(self, config: ServerConfig, loop: Loop, on_model_change: Callable[["Services"], None]) -> None:
        folder = config.folder
        self._on_model_change = on_model_change
        self.stored = self  # also in a temporary chat's copy
        self.site = config.site
        self.terminal_secret = secrets.token_urlsafe(24)
        self.notifier = Notifier(loop)
        self.database = Database(folder.path, on_change=self.notifier.conversation_changed)
        self.accounts = Accounts(self.database, self.notifier.credentials_changed)
        self.admission = Admission(DailyLimit(self.database))
        with self.database.write() as db:
            messages.interrupt_all(db)
        self.saved_models = saved = SavedModels(self.database)
        self._on_disk = ModelsOnDisk([folder.models, *config.model_folders], saved.remembered)
        hooks = Hooks(self._on_model_state, self._on_current, self._on_loaded, self._on_forgotten, saved.settings)
        self.supervisor = Supervisor(folder.cache, hooks, config.most_models)
        self.models = Models(self.database, self.supervisor, saved, self._on_disk)
        self.downloads = Downloads(self._on_download)
        self.toolbox = Toolbox(self.database)
        self.embedder = Embedder(config.embedding_model)
        self._meanings = Meanings(self.embedder)
        # Two processes, so that a program's hour of audio does not hold up a person's sentence.
        self.dictation, self.transcriber = Transcriber(config.speech_model), Transcriber(config.speech_model)
        self.temporary = TemporaryChats(self.notifier.presence.presences.__contains__, self._on_temporary_end)
        self._open_chats()
        self.model_manager = ModelManager(
            self.database, self.supervisor, saved, self._on_disk, self.downloads, self._count_queued
        )
        self._closing = threading.Event()
        self.conversations.delete_unused_uploads()
        self._eraser = Eraser(self.database)
        keep_daily = partial(backups.keep_daily, folder, self._closing, self.database.mark_damaged)
        threading.Thread(target=keep_daily, name="backups", daemon=True).start()
        threading.Thread(target=self.temporary.keep_ending_idle, args=(self._closing,), daemon=True).start()

    def _open_chats(self) -> None:
        """All that reads or writes what is said in a conversation."""
        self.indexer = Indexer(self.database, self.embedder)
        self.retriever = Retriever(self.database, self.embedder, self.indexer)
        build_prompt = partial(_build_prompt, self._meanings)
        recaller = Recaller(self.database, self.embedder)
        chat = ChatContext(
            self.database, self.models, build_prompt, SceneSpeakers(), self.toolbox, self.retriever, recaller
        )
        self.replies = Replies(chat, self.admission, self.notifier.reply_grew, self._on_reply_end)
        self.prefetcher = Prefetcher(chat, self.replies)
        self.conversations = ConversationService(chat, self.replies, self.prefetcher)
        self.memory = MemoryService(chat, self.prefetcher)
        self.turns = Turns(chat, self.replies, self.prefetcher)

    def holding(self, person: str | None, conversation: str | None) -> "Services":
        return self.temporary.use(person, conversation) or self.stored

    def with_temporary(self) -> list["Services"]:
        """The stored conversations' services, and those of each temporary chat."""
        return [self.stored, *self.temporary.parts().values()]

    def withdrawing(self) -> AbstractContextManager[tuple[Transaction, Borrowed]]:
        """In place of a write, where a character or a lorebook may be withdrawn or deleted."""
        return withdrawing(self.database, [(id, own.database) for id, own in self.temporary.parts().items()])

    def begin_temporary(self, person: str, settings: Settings | None) -> str:
        def make(id: str) -> Services:
            own = copy.copy(self.stored)
            on_change = partial(self.notifier.conversation_changed, is_listed=False)
            own.database = database = TemporaryDatabase(own.database, on_change)
            own._open_chats()
            own.conversations.create(person, NewConversation(id, title="Temporary chat", settings=settings))
            database.seal()
            return own

        return self.temporary.begin(person, make)

    def erase_deleted(self) -> None:
        self.conversations.purge_cache()
        self.conversations.delete_unused_uploads()
        self._eraser.flush()

    def close(self) -> None:
        """Open replies are saved as interrupted while the engine writes its pages."""
        self._closing.set()
        self._eraser.close()
        self.database.abort_long_write()
        self.supervisor.close()
        self.toolbox.close()
        self.database.abort_long_write()
        wait_until_ended(self.replies.open_in(), LAST_SAVE_SECONDS)
        self.database.close()

    def _count_queued(self) -> int:
        return sum(each.replies.count_queued() for each in self.with_temporary())

    def _on_temporary_end(self, person: str, id: str, own: "Services") -> None:
        own.replies.stop(id)
        own.database.close()
        self.supervisor.forget([id])
        self.notifier.conversation_changed(id, [person])

    def _send_status(self) -> None:
        self.notifier.status_changed(self.model_manager.status)

    def _on_download(self) -> None:
        self._on_disk.mark_stale()
        self._send_status()

    def _on_model_state(self) -> None:
        if not self._closing.is_set():
            self._send_status()
            self._on_model_change(self)

    def _on_reply_end(self, person: str, conversation: str) -> None:
        self.conversations.purge_cache()
        self.prefetcher.prepare(person, conversation)

    def _on_loaded(self) -> None:
        for each in self.with_temporary():
            each.prefetcher.reopen()
        self.conversations.purge_cache()

    def _on_current(self, choice: Choice) -> None:
        with suppress(StorageError):  # on a full disk the model still serves
            self.saved_models.remember(choice, is_current=True)

    def _on_forgotten(self, ids: list[str]) -> None:
        with suppress(StorageError), self.database.write() as db:  # or they are forgotten once more next time
            conversations.mark_forgotten(db, ids)


def _build_prompt(meanings: Meanings, database: Database, history: History, person: str) -> History:
    history = with_project(database, with_tools(database, history, person))
    return with_scene(database, with_profile(database, history, person), person, meanings)
