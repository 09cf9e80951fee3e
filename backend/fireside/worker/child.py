"""The parent's end of the pipes to one child process."""

import threading
from collections.abc import Iterator
from contextlib import suppress

import psutil

from fireside.errors import describe_exit
from fireside.processes import start_python
from fireside.worker import protocol

EXIT_SECONDS = 3.5  # for the engine to flush its pages


class Child:
    def __init__(self, first: protocol.Command, module: str = "fireside.worker") -> None:
        frame = protocol.frame_of([first])  # before there is a process to leave behind
        self._process = start_python("-m", module)  # it ends in order when its input closes
        assert self._process.stdin
        assert self._process.stdout
        self._commands, self._reports = self._process.stdin, self._process.stdout
        self._send_lock = threading.Lock()
        self._write(frame)

    def send(self, command: protocol.Command) -> None:
        """Safe from any thread. If the child has gone, `reports` ends, which is how its owner finds out."""
        self._write(protocol.frame_of([command]))

    def reports(self) -> Iterator[protocol.Report]:
        """All that the child says. When this ends, the child has exited and its memory is free."""
        was_downloading = False
        with self._reports:
            for report in protocol.read_reports(self._reports):
                was_downloading = isinstance(report, protocol.Progressed) and report.progress.stage == "downloading"
                yield report
        self.stop()
        self._process.wait()
        if was_downloading:
            from fireside.checkpoints.hub import delete_partial_files  # slow to import

            delete_partial_files()

    def stop(self) -> None:
        """Ask it to exit, and see to it if it does not."""
        deadline = threading.Timer(EXIT_SECONDS, self._process.kill)
        deadline.daemon = True
        deadline.start()
        with self._send_lock, suppress(OSError):
            self._commands.close()

    def resident_bytes(self) -> int:
        """With the ranks that it has started."""
        total = 0
        with suppress(psutil.Error):
            driver = psutil.Process(self._process.pid)
            for process in (driver, *driver.children(recursive=True)):
                total += process.memory_info().rss
        return total

    def exit_reason(self) -> str:
        status = self._process.returncode
        return describe_exit(status) + ("; the terminal has the details" if status >= 0 else "")

    def _write(self, frame: bytes) -> None:
        with self._send_lock, suppress(OSError):
            if not self._commands.closed:
                protocol.write_frame(self._commands, frame)
