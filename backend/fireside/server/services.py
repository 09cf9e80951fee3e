"""The server's long-lived parts, wired together once."""

import secrets
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fireside.chat.conversations.service import Shelf
from fireside.chat.errors import StorageError
from fireside.chat.generation.admission import Admission
from fireside.chat.generation.prefetch import Ahead
from fireside.chat.generation.replies import Replies, wait_until_ended
from fireside.chat.generation.turns import Turns
from fireside.chat.store import backups, conversations, messages
from fireside.chat.store.database import Database
from fireside.chat.store.folder import DataFolder
from fireside.server.auth.accounts import Accounts
from fireside.server.models import Models
from fireside.server.transport.site import Site
from fireside.worker.downloads import Downloads
from fireside.worker.remote import RemoteModel
from fireside.worker.supervisor import Choice, Supervisor

LAST_SAVE_SECONDS = 0.5


class Services:
    def __init__(self, folder: DataFolder, model_folders: Sequence[Path], site: Site) -> None:
        self.site = site
        self.terminal_secret = secrets.token_urlsafe(24)
        self.database = Database(folder.path)
        self.accounts = Accounts(self.database)
        self.admission = Admission()
        with self.database.write() as db:
            messages.interrupt_all(db)
        self.supervisor = Supervisor(folder.cache)
        self.downloads = Downloads()
        self.models = Models(self.database, self.supervisor, self.downloads, [folder.models, *model_folders])
        self.replies = Replies(self.database, self.supervisor, self.admission)
        self.ahead = Ahead(self.database, self.supervisor, self.replies)
        self.shelf = Shelf(self.database, self.supervisor, self.replies, self.ahead)
        self.turns = Turns(self.database, self.supervisor, self.replies, self.ahead)
        self.replies.on_end = self.ahead.prepare
        self.supervisor.on_ready = self._on_ready
        self.supervisor.on_forgotten = self._on_forgotten
        self._closing = threading.Event()
        threading.Thread(target=backups.keep_daily, args=(folder, self._closing), name="backups", daemon=True).start()

    def close(self) -> None:
        """Open replies are saved as interrupted while the engine writes its pages."""
        self._closing.set()
        self.database.abort_long_write()
        self.supervisor.close()
        self.database.abort_long_write()
        wait_until_ended(self.replies.open_in(), LAST_SAVE_SECONDS)
        self.database.close()

    def _on_ready(self, choice: Choice, model: RemoteModel) -> None:
        self.ahead.reopen()
        with suppress(StorageError):  # on a full disk the model still serves
            with self.database.read() as db:
                model.forget(conversations.forgotten(db))
            self.models.remember(choice)

    def _on_forgotten(self, ids: list[str]) -> None:
        with suppress(StorageError), self.database.write() as db:  # or they are forgotten once more next time
            conversations.mark_forgotten(db, ids)
