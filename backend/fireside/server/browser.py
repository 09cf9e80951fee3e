"""Opens the page on this computer."""

import os
import shutil
import subprocess
import sys
import threading
import webbrowser

# Those with an app mode, which is a window without tabs or an address bar.
_APP_BROWSERS = (
    "google-chrome",
    "chromium",
    "chromium-browser",
    "microsoft-edge",
    "brave-browser",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
    r"C:\Program Files (x86)\Microsoft\Edge\Application\msedge.exe",
)


def open_window(url: str) -> bool:
    """False if no browser here has an app mode."""
    browser = next(filter(None, map(shutil.which, _APP_BROWSERS)), None)
    if browser:
        quiet = subprocess.DEVNULL
        subprocess.Popen([browser, f"--app={url}"], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    return bool(browser)


def open_tab(url: str) -> None:
    # With no display, as over SSH, a text browser would take over the terminal.
    if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
