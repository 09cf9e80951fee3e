"""What can be checked of the manual without running it."""

import re
from pathlib import Path

import click
import pytest

from fireside.cli.main import COMMANDS, commands

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]), ids=lambda page: page.name
)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_command_has_the_flags_that_it_is_shown_with(page):
    for line in re.findall(r"(?:^|`|/)(?:fireside|start\.sh) ([^`#\n]+)", page.read_text(), re.MULTILINE):
        name = first if (first := line.partition(" ")[0]) in COMMANDS else "serve"
        parameters = commands.get_command(click.Context(commands), name).params
        known = {"--help", "--version", *(flag for each in parameters for flag in (*each.opts, *each.secondary_opts))}
        assert set(re.findall(r"--[a-z][a-z-]*", line)) <= known, line
