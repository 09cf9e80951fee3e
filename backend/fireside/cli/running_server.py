"""The data folder has one writer, so a command that finds a server running there asks it to do the work."""

import ssl
import urllib.error
import urllib.request

import msgspec

from fireside.chat.errors import StorageError
from fireside.chat.store.folder import FolderInUseError
from fireside.errors import FiresideError


def post(server: FolderInUseError, path: str, data: bytes) -> bytes:
    if not server.url:
        raise server
    # The address is this computer's own, which the server's certificate need not name.
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    request = urllib.request.Request(server.url + path, data, {"Authorization": f"Bearer {server.secret}"})
    try:
        with direct.open(request) as response:
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        try:
            message = msgspec.json.decode(error.read())["error"]["message"]
        except (msgspec.DecodeError, LookupError, TypeError):
            message = f"The server at {server.url} answered {error.code} {error.reason}. Stop it and try again."
        raise FiresideError(message) from None
    except OSError as error:
        raise StorageError(f"The server at {server.url} did not answer ({error}). Stop it and try again.") from None
