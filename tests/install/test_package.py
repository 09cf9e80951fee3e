"""Fireside as a package, in an empty environment outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.page.driver import PATIENCE_MS, Tab, launch
from tests.support.server import Server

SOURCE = os.environ.get("FIRESIDE_TEST_INSTALL", "wheel")  # or "git", which installs the last commit
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, **options):
    ended = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def build_wheel(root, folder):
    """From a copy, without what has been built in the checkout."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=root).split("\0")
    for name in (name for name in listed if (root / name).is_file()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, folder / name)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ".", cwd=folder)
    (wheel,) = folder.glob("fireside-*-py3-none-*.whl")
    return wheel


@pytest.fixture
def installed(pytestconfig, tmp_path):
    """The environment's folder. Its gigabyte is not left for pytest to keep."""
    root, venv = pytestconfig.rootpath, tmp_path / "install" / "venv"
    if not (root / ".git").exists():
        pytest.skip("needs a git checkout")
    run(sys.executable, "-m", "venv", venv)
    package = f"git+{root.as_uri()}" if SOURCE == "git" else build_wheel(root, venv.with_name("source"))
    steps = 'source scripts/setup.sh; python=$1; install_torch && pip_install "$2"'
    run("bash", "-c", steps, "bash", venv / "bin/python", package, cwd=root)
    shutil.rmtree(venv.with_name("source"), ignore_errors=True)
    yield venv
    shutil.rmtree(venv.parent)


@pytest.mark.timeout(1200)
def test_the_installed_command_serves_the_page_and_answers(installed, pytestconfig, small_model, tmp_path):
    (package,) = installed.glob("lib/*/site-packages/fireside")
    for source, place in [("backend/fireside", package), ("csrc/cuda", package / "kernels/cuda/csrc")]:
        names = run("git", "ls-files", cwd=pytestconfig.rootpath / source).splitlines()
        assert [name for name in names if not (place / name).exists()] == []

    program = [installed / "bin/fireside"]
    assert "installed as a package" in run(*program, "doctor", "--sessions-dir", tmp_path)
    server = Server(tmp_path / "data", small_model, "--device", "cpu", environment=ENVIRONMENT, program=program)
    with server, sync_playwright() as playwright:
        assert server.api.get("/status")["model"]["info"]["kernels"] == "cpu"
        page, missing = launch(playwright).new_page(), []
        page.on("response", lambda response: response.status >= 400 and missing.append(response.url))
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        tab = Tab(page, server).go()
        tab.open_settings()
        tab.settings.get_by_role("textbox", name="Temperature").fill("0")
        expect(tab.ask("What is the capital of France?")).to_contain_text("Paris")
        assert missing == []
