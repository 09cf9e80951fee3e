import os
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.page.driver import PATIENCE_MS, Tab, enter, launch, open_page, tell_no_date
from tests.page.reciter import write_reciter
from tests.support.people import HOST, House, Person
from tests.support.server import Server

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright, f"--host-resolver-rules=MAP {HOST} 127.0.0.1")


@pytest.fixture(scope="package")
def reciter(tmp_path_factory):
    return write_reciter(tmp_path_factory.mktemp("models") / "reciter", layers=4)


@pytest.fixture(scope="package")
def server(tmp_path_factory, reciter):
    """The reference kernels are slow enough for a reply to be watched."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    arguments = "--kernels", "reference", "--threads", 1, "--prefill-chunk", 64
    with Server(tmp_path_factory.mktemp("data"), reciter, *arguments, environment=environment) as server:
        yield server


@pytest.fixture
def new_tab(browser, server):
    """Opens tabs, each in a browser profile of its own. A script error or a breach of the policy fails the test."""
    tabs, faults = [], []

    def new_tab(**options):
        tabs.append(Tab(open_page(browser, faults, **options), server))
        return tabs[-1]

    yield new_tab
    for tab in tabs:
        tab.page.context.close()
    for listing in server.api.get("/conversations"):
        if listing["replying"]:
            server.api.post(f"/conversations/{listing['id']}/stop")
    assert not faults


@pytest.fixture
def tab(new_tab):
    return new_tab()


@pytest.fixture(scope="package")
def house(tmp_path_factory, reciter, browser):
    """Its owner comes in by the terminal's link. Its cache is so small that two long replies must take turns."""
    arguments = "--threads", 1, "--no-speculate", "--context", 4096, "--cache-tokens", 4096
    with House(tmp_path_factory.mktemp("data"), reciter, *arguments) as house:
        with browser.new_context() as context:
            tab = Tab(context.new_page(), house).go()
            expect(tab.page.get_by_role("main")).to_contain_text("open the link in its terminal")
            enter(tab.go(f"/join#{house.owner_secret()}"), "Olive", "Join")
            expect(tab.link("People")).to_be_visible()
        house.owner = Person(house, house.sign_in("Olive"))
        yield house
        assert "Traceback" not in house.output()


@pytest.fixture
def visit(browser, house):
    """Opens an address in a new profile, as a stranger or signed in."""
    tabs, faults = [], []
    site = SimpleNamespace(url=f"http://{HOST}:{house.port}")

    def visit(path, person=None, **options):
        page = open_page(browser, faults, **options)
        if person:
            tell_no_date(person)
            name, _, value = person.api.headers["Cookie"].partition("=")
            page.context.add_cookies([{"name": name, "value": value, "url": site.url}])
        tabs.append(Tab(page, site))
        return tabs[-1].go(path.removeprefix(site.url))

    yield visit
    for tab in tabs:
        tab.page.context.close()
    assert not faults
