"""The server's long-lived parts, wired together once."""

from collections.abc import Sequence
from pathlib import Path

from fireside.chat.ahead import Ahead
from fireside.chat.replies import Replies, wait_until_ended
from fireside.chat.shelf import Shelf
from fireside.chat.store import messages
from fireside.chat.store.database import Database
from fireside.chat.store.folder import DataFolder
from fireside.chat.turns import Turns
from fireside.server.models import Models
from fireside.worker.downloads import Downloads
from fireside.worker.supervisor import Supervisor

LAST_SAVE_SECONDS = 0.5


class Services:
    def __init__(self, folder: DataFolder, model_folders: Sequence[Path]) -> None:
        self.database = Database(folder.path)
        with self.database.write() as db:
            messages.interrupt_all(db)
        self.supervisor = Supervisor(folder.cache)
        self.downloads = Downloads()
        self.models = Models(self.database, self.supervisor, self.downloads, [folder.models, *model_folders])
        self.replies = Replies(self.database, self.supervisor)
        self.ahead = Ahead(self.database, self.supervisor, self.replies)
        self.replies.on_end = self.ahead.prepare
        self.shelf = Shelf(self.database, self.supervisor, self.replies, self.ahead)
        self.turns = Turns(self.database, self.supervisor, self.replies, self.ahead)

    def close(self) -> None:
        """Open replies are saved as interrupted while the engine writes its pages."""
        self.supervisor.close()
        wait_until_ended(self.replies.open_in(), LAST_SAVE_SECONDS)
        self.database.close()
