"""Fireside as a package, in an empty environment outside the checkout."""

import os
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from playwright.sync_api import expect, sync_playwright

from fireside.kernels.cpu.library import INSTRUCTION_SETS, supported_instruction_sets
from tests.page.driver import PATIENCE_MS, Tab, launch
from tests.support.server import Server

# "wheel" or "git" (the last commit) is installed by `uv tool install`, with all that it depends on.
SOURCE = os.environ.get("FIRESIDE_TEST_INSTALL")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, cwd=None, **variables):
    ended = subprocess.run(command, cwd=cwd, env=ENVIRONMENT | variables, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def build_wheel(root, folder):
    """From a copy, without what has been built in the checkout. It has only the kernels that this processor loads."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=root).split("\0")
    for name in (name for name in listed if (root / name).is_file()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, folder / name)
    kernels = ";".join({"portable", supported_instruction_sets()[0]})
    quickly = {
        "SKBUILD_BUILD_TARGETS": kernels,
        "SKBUILD_INSTALL_COMPONENTS": kernels,
        "SKBUILD_CMAKE_DEFINE": "CMAKE_CXX_FLAGS_RELEASE=-Og",
    }
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ".", cwd=folder, **quickly)
    (wheel,) = folder.glob("fireside-*-py3-none-*.whl")
    return wheel


def needed(requirements, extras, found):
    """Those installed packages and what they require in turn, by name and extras."""
    for each in map(Requirement, requirements):
        is_wanted = not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if is_wanted and (key := (each.name, *sorted(each.extras))) not in found:
            found[key] = metadata.distribution(each.name)
            needed(found[key].requires or [], each.extras, found)
    return found


def install_by_links(wheel, venv):
    """The declared dependencies are links to this environment's files, which saves minutes of unpacking."""
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (packages,) = venv.glob("lib/*/site-packages")
    (fireside,) = metadata.distributions(path=[str(wheel)])
    files = {name: name.locate() for each in needed(fireside.requires, [], {}).values() for name in each.files}
    for name, path in files.items():
        if ".." not in name.parts:
            (packages / name).parent.mkdir(parents=True, exist_ok=True)
            (packages / name).symlink_to(path)
    run(sys.executable, "-m", "pip", "--python", venv, "install", "--no-index", "--no-compile", wheel)


@pytest.fixture
def installed(pytestconfig, tmp_path):
    """The environment's folder, which is not left for pytest to keep."""
    root, folder = pytestconfig.rootpath, tmp_path / "install"
    if not (root / ".git").exists():
        pytest.skip("needs a git checkout")
    package = f"git+{root.as_uri()}" if SOURCE == "git" else build_wheel(root, folder / "source")
    if SOURCE:
        places = {"UV_TOOL_DIR": str(folder), "UV_TOOL_BIN_DIR": str(folder / "bin"), "UV_PYTHON": sys.executable}
        run("uv", "tool", "install", "--constraints", root / "constraints.txt", package, **places)
    else:
        install_by_links(package, folder / "fireside")
    shutil.rmtree(folder / "source", ignore_errors=True)
    yield folder / "fireside"
    shutil.rmtree(folder)


@pytest.mark.timeout(1200)
def test_the_installed_command_serves_the_page_and_answers(installed, pytestconfig, small_model, tmp_path):
    (package,) = installed.glob("lib/*/site-packages/fireside")
    for source, place in [("backend/fireside", package), ("csrc/cuda", package / "kernels/cuda/csrc")]:
        names = run("git", "ls-files", cwd=pytestconfig.rootpath / source).splitlines()
        assert [name for name in names if not (place / name).exists()] == []

    program = [installed / "bin/fireside"]
    report = run(*program, "doctor", "--sessions-dir", tmp_path, cwd=tmp_path)
    assert "installed as a package" in report
    assert INSTRUCTION_SETS[supported_instruction_sets()[0]] in report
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
