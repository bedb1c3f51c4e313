"""Starts fxlens, Netron and Model Explorer on loopback, and tells when each has drawn a graph in Chromium."""

import compileall
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

PEERS = Path(os.environ.get("FXLENS_PEERS", Path(__file__).parent / ".cache" / "peers"))
_PEER_PACKAGES = ("torch==2.13.0", "netron==9.3.8", "ai-edge-model-explorer==0.1.34")
_PATIENCE_MS = 300_000


@dataclass(frozen=True)
class Viewer:
    name: str
    command: tuple[str, ...]
    drawn: str
    """A JavaScript expression that is true once the graph is on screen."""
    ready_for_file: str = ""


FXLENS = Viewer(
    "fxlens",
    (str(Path(sys.executable).with_name("fxlens")), "view", "--no-browser"),
    # The list names what was checked only once every pass has run.
    """document.querySelector('[data-testid="graph-canvas"][data-state="drawn"]')
       && /checked|found/i.test(document.querySelector('.fx-findings')?.textContent)""",
    ".st-key-samples button",
)
NETRON = Viewer(
    "Netron",
    (str(PEERS / "bin" / "netron"), "--host", "127.0.0.1"),
    "document.body?.classList.contains('default') && document.querySelector('#nodes .node')",
    "body.welcome:not(.spinner)",
)
MODEL_EXPLORER = Viewer(
    "Model Explorer",
    (str(PEERS / "bin" / "model-explorer"), "--host", "127.0.0.1", "--no_open_in_browser", "--skip_health_check"),
    "document.querySelector('webgl-renderer canvas')",
)
PLOT_DRAWN = "document.querySelector('.st-key-panel_memory .js-plotly-plot .scatterlayer .trace')"


def compile_own_modules() -> None:
    """Does what pip does for an installed package."""
    for package in ("fxlens", "planners", "viewer", "samples"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=2)


def install_peers() -> None:
    if not (PEERS / "bin" / "model-explorer").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        subprocess.run([PEERS / "bin" / "pip", "install", "--quiet", *_PEER_PACKAGES], check=True)


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    # The peers ask for fonts and report usage. No name resolves, so those requests fail at once.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--enable-unsafe-swiftshader"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"), args=flags
        )
        yield browser
        browser.close()


@contextlib.contextmanager
def fresh_page(browser: Browser, width: int = 1366, height: int = 768, dark: bool = False) -> Iterator[Page]:
    """A page with an empty cache, and with the peers' welcome notices already answered."""
    with browser.new_context(
        viewport={"width": width, "height": height}, color_scheme="dark" if dark else "light"
    ) as context:
        context.add_cookies([{"name": "consent", "value": "1", "url": "http://127.0.0.1"}])
        context.add_init_script("localStorage.setItem('model_explorer_show_welcome_card', 'false')")
        # Netron replaces eval, with which Playwright polls.
        context.add_init_script(
            "{ const own = eval; Object.defineProperty(window, 'eval', {get: () => own, set() {}}) }"
        )
        context.set_default_timeout(_PATIENCE_MS)
        yield context.new_page()


@contextlib.contextmanager
def serving(viewer: Viewer, *paths: Path) -> Iterator[tuple[str, int]]:
    """Yields the URL, once it accepts connections, and the server's process id."""
    port = _free_port()
    # Model Explorer looks for a newer release; a proxy on a closed local port keeps that on this machine.
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "https_proxy": f"http://127.0.0.1:{_free_port()}"}
    server = subprocess.Popen(
        [*viewer.command, "--port", str(port), *map(str, paths)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
        start_new_session=True,
    )
    assert server.stdout
    try:
        url = next(found[0] for line in server.stdout if (found := re.search(r"http://127\.0\.0\.1\S+", line)))
        _await_port(port)
        yield url, server.pid
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.communicate()


def drop(page: Page, path: Path) -> None:
    """Drops a file or a folder on the page, as from a file manager."""
    browser = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(path.resolve())], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": step, "x": 600, "y": 500, "data": dragged})


def wait_until(page: Page, expression: str) -> None:
    page.wait_for_function(f"() => Boolean({expression})", polling=20)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _await_port(port: int) -> None:
    for _ in range(6000):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.01)
    raise TimeoutError(f"Nothing listens on port {port}.")
