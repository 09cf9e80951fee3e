"""Which account of this computer made a connection."""

import os
import socket
import struct
import sys
from collections.abc import Mapping
from pathlib import Path

_ESTABLISHED = "01"


def is_own_account(environ: Mapping[str, str]) -> bool:
    """False wherever the system cannot say so: only Linux lists the owner of each socket."""
    if sys.platform != "linux":
        return False
    host = environ["REMOTE_ADDR"]
    packed = socket.inet_pton(socket.AF_INET6 if ":" in host else socket.AF_INET, host)
    address = "".join(f"{word:08X}" for (word,) in struct.iter_unpack("I", packed))
    client, server_port = f"{address}:{int(environ['REMOTE_PORT']):04X}", f":{int(environ['SERVER_PORT']):04X}"
    return any(
        local == client and remote.endswith(server_port) and state == _ESTABLISHED and int(uid) == os.getuid()
        for table in Path("/proc/net").glob("tcp*")
        for _, local, remote, state, _, _, _, uid, *_ in map(str.split, table.read_text().splitlines()[1:])
    )
