"""A Ray cluster on loopback that contacts nothing else. Run as a program, this file is one of its machines."""

import inspect
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from fireside.cache_folder import CACHE_VARIABLE
from fireside.worker.engines import RAY_SETTINGS
from tests.support.server import wait_for

ROOT = Path(__file__).resolve().parents[2]

# For every process that imports Ray.
ISOLATION = RAY_SETTINGS | {
    "RAY_AUTH_MODE": "disabled",
    "RAY_memory_monitor_refresh_ms": "0",  # or other programs' memory could get a replica killed
}
SETTINGS = {"prestart_worker_first_driver": False, "enable_metrics_collection": False, "health_check_period_ms": 300}


class RayCluster:
    """A head with no CPUs, as a web server's machine might be, and two machines of one CPU each."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="ray")  # pytest's are too long for a socket's path
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.environment = inherited | ISOLATION | dict.fromkeys(["RAY_TMPDIR", CACHE_VARIABLE], self._folder.name)
        self.machines = []
        self.address = ""

    def __enter__(self):
        for cpus in (0, 1, 1):
            self.add_machine(cpus)
        return self

    def __exit__(self, *_):
        for machine in reversed(self.machines[:]):
            self.end_machine(machine)
        self._folder.cleanup()

    def add_machine(self, cpus):
        command = [sys.executable, "-m", "tests.support.cluster", self.address, str(cpus)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        machine = subprocess.Popen(command, cwd=ROOT, env=self.environment, start_new_session=True, **pipes)
        self.machines.append(machine)
        self.address = machine.stdout.readline().strip()
        assert self.address.startswith("127.0.0.1:"), "Ray did not start"
        return machine

    def end_machine(self, machine):
        """As if its power had failed."""
        self.machines.remove(machine)
        for process in [psutil.Process(machine.pid), *psutil.Process(machine.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        machine.communicate()

    def actors(self, machine=None, kind="Actor"):
        """The processes of Fireside's actors."""
        found = []
        for each in [machine] if machine else self.machines:
            for process in psutil.Process(each.pid).children(recursive=True):
                with suppress(psutil.Error):
                    found += [process] * "".join(process.cmdline()).startswith(f"ray::{kind}")
        return found

    def addresses(self, *others):
        """Every address at either end of a socket of its processes, or of the others and their children."""
        found = set()
        for root in (psutil.Process(each.pid) for each in (*self.machines, *others)):
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    ends = (end for link in process.net_connections() for end in (link.laddr, link.raddr) if end)
                    found |= {end.ip.removeprefix("::ffff:") for end in ends}
        return found

    def wait_until_empty(self):
        wait_for(lambda: not self.actors() + self.actors(kind="RankWorker"))


def run_machine(address, cpus):
    assert ISOLATION.items() <= os.environ.items()
    from ray._private.accelerators import get_all_accelerator_resource_names
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, **_):
            """Even with the dashboard and statistics off, that process asks the clouds' metadata addresses."""

    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes), "Ray has changed: read it again"
    accelerators = dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0)  # so that none is probed for
    parameters = RayParams(
        gcs_address=address or None,
        node_ip_address="127.0.0.1",
        num_cpus=int(cpus),
        num_gpus=0,
        resources=accelerators,
        object_store_memory=80 * 2**20,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        _system_config={} if address else SETTINGS,
    )
    node = QuietNode(parameters, head=not address)
    print(node.gcs_address, flush=True)
    sys.stdin.read()  # ends with the test's process, and Ray's then end with this one


if __name__ == "__main__":
    run_machine(*sys.argv[1:])
