"""Runs the real `python app.py` on a loopback port, for tests and benchmarks."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import requests

APP = Path(__file__).resolve().parents[2] / "app.py"
ASYNC_MODE = os.environ.get("FIRESIDE_TEST_ASYNC_MODE", "gevent")  # for every server that names none


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.03)
    return value


def idle(server, seconds=60):
    """Wait as a user would between turns: until neither process has anything left to do."""
    web = psutil.Process(server.process.pid)
    processes = [web, *web.children()]

    def all_asleep():
        time.sleep(0.004)
        with suppress(psutil.NoSuchProcess):  # a thread has just ended
            threads = [psutil.Process(thread.id) for process in processes for thread in process.threads()]
            return all(thread.status() == psutil.STATUS_SLEEPING for thread in threads)

    wait_for(lambda: all(all_asleep() for _ in range(10)), seconds)


def run(*arguments, prefix=()):
    """A command other than `serve`, to its end."""
    command = [str(part) for part in (*prefix, sys.executable, APP, *arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Api:
    """Calls routes under /api. The verbs return the answer's JSON and fail on an error; `call` returns the response."""

    patience = 60  # seconds

    def __init__(self, url, headers=None):
        self.url, self.headers = url, headers or {}

    def call(self, method, path, body=None, headers=None, **options):
        options["headers"] = self.headers | (headers or {})
        return requests.request(method, f"{self.url}/api{path}", json=body, timeout=self.patience, **options)

    def _answer(self, method, path, body=None, **options):
        response = self.call(method, path, body, **options)
        assert response.ok, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def get(self, path, **query):
        return self._answer("GET", path, params=query)

    def delete(self, path, **query):
        return self._answer("DELETE", path, params=query)

    def post(self, path, body=None, **options):
        return self._answer("POST", path, body, **options)

    def put(self, path, body=None, **options):
        return self._answer("PUT", path, body, **options)

    def patch(self, path, body):
        return self._answer("PATCH", path, body)


class Server:
    """One data folder and one port, over any number of starts. As a context manager it starts and stops."""

    def __init__(self, data_folder, model, *arguments, port=None, environment=None, prefix=(), program=None):
        self.data_folder = Path(data_folder)
        self.model = model  # None names no model
        self.arguments = arguments
        self.environment = environment
        self.prefix = prefix  # a command that becomes the server, such as nsenter
        self.program = program or (sys.executable, APP)
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = Api(self.url)
        self.process = None
        self._log = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        self._log.close()

    def launch(self):
        """Start the process without waiting for anything."""
        self._log = self._log or tempfile.TemporaryFile("a+")  # noqa: SIM115  (it outlives each process)
        command = [*self.prefix, *self.program, *([self.model] if self.model else []), "--port", self.port]
        command += ["--sessions-dir", self.data_folder, "--no-browser", "--async-mode", ASYNC_MODE]
        command += ["--embedding-model", "none", "--speech-model", "none", *self.arguments]
        environment = {"FIRESIDE_OTHER_PROGRAMS": "off", **(self.environment or os.environ)}
        self.process = subprocess.Popen(
            [str(part) for part in command], stdout=self._log, stderr=self._log, env=environment
        )
        return self

    def start(self, wait=True):
        """Return once the model is ready, or with `wait=False` once the port answers."""
        self.launch()
        try:
            wait_for(lambda: self.health() in ((200,) if wait else (200, 503)), seconds=240)
        except BaseException:
            self.kill()
            raise
        return self

    def health(self):
        assert self.process.poll() is None, f"the server exited with {self.process.returncode}:\n{self.output()}"
        try:
            return requests.get(f"{self.url}/health", timeout=30).status_code
        except requests.ConnectionError:
            return None

    def stop(self, how=signal.SIGTERM):
        """End the server and return its exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self, wait=True):
        self.stop()
        return self.start(wait)

    def refusal(self):
        """The one line with which it declines to start."""
        with tempfile.TemporaryFile("a+") as self._log:
            try:
                assert self.launch().process.wait(60) == 1, self.output()
            finally:
                self.kill()
            (line,) = self.output().splitlines()
        return line

    def engine(self):
        (engine,) = filter(_is_engine, psutil.Process(self.process.pid).children())
        return engine

    def output(self):
        """All that the server has printed, over every start."""
        self._log.seek(0)
        return self._log.read()


def _is_engine(process):
    """The server's other children, such as one that reads an upload, come and go."""
    try:
        return process.cmdline()[-1:] == ["fireside.worker"]
    except psutil.NoSuchProcess:
        return False
