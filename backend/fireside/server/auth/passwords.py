"""Hashing passwords, and slowing those who guess them."""

import math
import threading
import time
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from werkzeug.security import check_password_hash, generate_password_hash

from fireside.errors import OptionError
from fireside.server.errors import TooManyTriesError

SHORTEST, LONGEST = 8, 256
METHOD = "scrypt:32768:8:3"  # 32 MB. A hash names its own method, so this may grow
WINDOW_SECONDS = 300
# A name takes more than one address may try, so that nobody can lock another out from a single device.
MAX_FROM_ADDRESS, MAX_FOR_NAME = 10, 30


def hashed(password: str) -> str:
    if not SHORTEST <= len(password) <= LONGEST:
        raise OptionError(f"A password has {SHORTEST} to {LONGEST} characters.")
    return generate_password_hash(_normalized(password), METHOD)


def matches(stored: str | None, password: str) -> bool:
    """An unknown name takes as long as a wrong password."""
    return check_password_hash(stored or f"{METHOD}$unknown$", _normalized(password))


def _normalized(password: str) -> str:
    return unicodedata.normalize("NFKC", password)


class Throttle:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tries = deque[tuple[float, str, str]]()  # when, from where and for whom, oldest first

    @contextmanager
    def trying(self, address: str, name: str) -> Iterator[None]:
        """A try counts from its start, so many at once gain nothing. One that raises no error is not counted."""
        with self._lock:
            this = time.monotonic(), address, name
            while self._tries and self._tries[0][0] < this[0] - WINDOW_SECONDS:
                self._tries.popleft()
            for field, most in ((1, MAX_FROM_ADDRESS), (2, MAX_FOR_NAME)):
                times = [each[0] for each in self._tries if each[field] == this[field]]
                if len(times) >= most:
                    seconds = math.ceil(times[0] + WINDOW_SECONDS - this[0])
                    raise TooManyTriesError(f"Too many wrong passwords. Try again in {seconds} seconds.", seconds)
            self._tries.append(this)
        yield
        self._discard(lambda each: each is this)

    def reset(self, name: str) -> None:
        self._discard(lambda each: each[2] == name)

    def _discard(self, is_chosen: Callable[[tuple[float, str, str]], bool]) -> None:
        with self._lock:
            self._tries = deque(each for each in self._tries if not is_chosen(each))
