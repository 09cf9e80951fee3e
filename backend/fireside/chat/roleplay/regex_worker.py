"""The process in which patterns are compiled and run. It imports nothing of Fireside's, so that it starts quickly.

It answers each search as soon as it is done. One that takes too long or too much memory ends the process, and the
first search with no answer is then known to be the cause.
"""

import os
import pickle
import resource
import signal
import struct
import sys
import time
from contextlib import suppress

MAX_MEMORY = 256 * 2**20
PATTERN_SECONDS = 0.05  # of CPU time, so that a busy machine fails no pattern
NO_MATCH, MATCH, INVALID, TIMED_OUT = range(4)
ANSWER = struct.Struct("<Bf")  # the outcome, and the seconds that are left


def _serve() -> None:
    import regress

    for kind, limit in ((resource.RLIMIT_DATA, MAX_MEMORY), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError):  # the system's own is lower
            resource.setrlimit(kind, (limit, limit))
    while True:
        searches, seconds = pickle.load(sys.stdin.buffer)
        deadline = time.process_time() + seconds
        for source, flags, text in searches:
            outcome = TIMED_OUT
            if seconds > 0:
                signal.setitimer(signal.ITIMER_PROF, PATTERN_SECONDS)  # whose signal ends the process
                try:
                    outcome = NO_MATCH if regress.Regex(source, flags).find(text) is None else MATCH
                except regress.RegressError:
                    outcome = INVALID
                signal.setitimer(signal.ITIMER_PROF, 0)
                seconds = deadline - time.process_time()
            os.write(sys.stdout.fileno(), ANSWER.pack(outcome, seconds))


if __name__ == "__main__":
    _serve()
