"""A tab that loses its link, and what it saves once that is back."""

from playwright.sync_api import expect


def go_offline(tab):
    tab.page.context.set_offline(True)
    expect(tab.page.get_by_text("Not connected")).to_be_visible()


def saved_after_an_outage(tab, change_here, change_elsewhere):
    go_offline(tab)
    with tab.page.expect_event("requestfailed", lambda request: "/api/" in request.url):
        change_here()
    change_elsewhere()
    with tab.page.expect_response(lambda response: response.request.method == "PATCH") as saved:
        tab.page.context.set_offline(False)
    return saved.value.json()
