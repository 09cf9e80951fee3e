"""The page by keyboard alone."""

from playwright.sync_api import expect

from tests.page.driver import look

MOST_OTHER_STOPS = 12  # such as regions that scroll

# Notes each control that Tab comes to, and whether that can be seen.
WATCH_TABBING = """() => {
    const scope = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body;
    const controls = scope.querySelectorAll("a[href], button, input, select, textarea, summary");
    const walk = window.walk = { left: new Set(controls), unseen: [] };
    const isRinged = (element) => {
        const { outlineStyle, outlineWidth } = getComputedStyle(element);
        return outlineStyle !== "none" && parseFloat(outlineWidth) > 0;
    };
    const start = Object.assign(document.createElement("span"), { tabIndex: -1 });
    scope.prepend(start);
    start.focus();
    start.remove();  // Tab goes on from where it stood
    window.onkeyup = () => {
        const now = document.activeElement;
        if (!walk.left.delete(now)) return;
        const hasCaret = now.matches("textarea, input:is(:not([type]), [type=text], [type=search])");
        const isMarked = hasCaret || [now, now.parentElement, now.parentElement.parentElement].some(isRinged);
        if (!isMarked || !now.checkVisibility({ opacityProperty: true })) walk.unseen.push(now.outerHTML.slice(0, 200));
    };
}"""
LEFT = """[...walk.left]
    .filter((each) => each.checkVisibility({ visibilityProperty: true }))
    .filter((each) => !each.closest("[inert], :disabled, [type=radio]:not(:checked)"))
    .map((each) => each.outerHTML.slice(0, 200))"""
# What invites a click, and has nothing in or around it that the keyboard can reach. Arrows reach options and tokens.
POINTER_ONLY = """() => {
    const reachable = "a[href], button, input, select, textarea, summary, label, [role=option], .token";
    return [...document.querySelectorAll("#app *")]
        .filter((each) => !each.closest(reachable) && getComputedStyle(each).cursor === "pointer")
        .map((each) => each.outerHTML.slice(0, 200));
}"""


def tab_through(tab):
    """Tab must come to every control that is on show, and mark it. A trap would keep it from the rest."""
    assert not tab.page.evaluate(POINTER_ONLY)
    tab.page.evaluate(WATCH_TABBING)
    for _ in range(MOST_OTHER_STOPS):
        if not (left := tab.page.evaluate(LEFT)):
            break
        for _ in left:  # never past the last, which would leave the page for the browser's own controls
            tab.page.keyboard.press("Tab")
    assert tab.page.evaluate(f"[{LEFT}, walk.unseen]") == [[], []]


def check(tab, name, ready):
    look(tab, name, ready, schemes=["dark"], tolerated=())
    tab_through(tab)


def choose(tab, opener, item):
    opener.press("Enter")
    wanted = tab.page.get_by_role("menu").get_by_text(item, exact=True)
    expect(wanted).to_be_visible()
    for _ in range(tab.page.get_by_role("menu").locator("button").count()):
        if wanted.evaluate("item => document.activeElement.contains(item)"):
            break
        tab.page.keyboard.press("ArrowDown")
    tab.page.keyboard.press("Enter")


def visit_dialog(tab, opener, item=None):
    """Open one from a button or from its menu's `item`, check it, and close it. The focus must come back."""
    if item:
        choose(tab, opener, item)
    else:
        opener.press("Enter")
    expect(tab.dialog).to_be_visible()
    expect(tab.dialog.get_by_text("Loading…")).to_have_count(0)
    look(tab, "dialog-" + "-".join(tab.dialog.get_attribute("aria-label").split()), schemes=["light"], tolerated=())
    if tab.page.locator("dialog[open]").count():  # or else it is a popover, which Tab leaves
        tab_through(tab)
    tab.page.keyboard.press("Escape")
    expect(tab.dialog).to_have_count(0)
    expect(opener).to_be_focused()
