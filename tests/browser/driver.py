"""Starts the dashboard and Chromium, both on this machine."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

FXLENS = [str(Path(sys.executable).with_name("fxlens"))]
DRAWN = '[data-testid="graph-canvas"][data-state="drawn"]'
PATIENCE_MS = 90_000
# The headless shell has no windows to draw, and opens a page on about a third less CPU than the full browser.
_CHROMIUMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
# Without a GPU, Streamlit's spinners and placeholders take nearly as much CPU as loading the page.
_NO_ANIMATIONS = """addEventListener("DOMContentLoaded", () => {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync("*, ::before, ::after { animation-duration: 0s !important; transition-duration: 0s !important }");
  document.adoptedStyleSheets.push(sheet);
})"""

expect.set_options(timeout=PATIENCE_MS)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def dashboard(*arguments, port=0, env=None, cwd=None):
    """Runs `fxlens view ARGUMENTS`, and yields the URL that it prints."""
    command = [*FXLENS, "view", *map(str, arguments), "--no-browser", "--port", str(port)]
    server = subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | (env or {}), cwd=cwd, start_new_session=True
    )
    try:
        yield next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
        server.stdout.close()


@contextlib.contextmanager
def chromium():
    """The system's Chromium, or the one named by $CHROMIUM, or else Playwright's own."""
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _CHROMIUMS)), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


def new_page(browser, width=1366, height=768, dark=False, **options):
    """A page in a browser context of its own."""
    size, scheme = {"width": width, "height": height}, "dark" if dark else "light"
    context = browser.new_context(viewport=size, color_scheme=scheme, **options)
    context.set_default_timeout(PATIENCE_MS)
    context.add_init_script(_NO_ANIMATIONS)
    return context.new_page()
