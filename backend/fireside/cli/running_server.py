"""A command that finds a server running in its data folder asks that to do the work."""

from contextlib import suppress

from fireside.chat.errors import StorageError
from fireside.chat.store.folder import DataFolder, FolderInUseError
from fireside.client import Client


def find(folder: DataFolder) -> Client | None:
    """The lock decides, since a server that was killed leaves its address, and any program may now have that port."""
    with suppress(StorageError):
        try:
            if folder.has_address():
                with folder.held():
                    pass
        except FolderInUseError as server:
            return client_of(server)
    return None


def client_of(server: FolderInUseError) -> Client:
    if not server.url:
        raise server
    return Client(server.url, server.secret, verify=False)  # its certificate need not name this computer's own address
