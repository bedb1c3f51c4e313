"""Drives the system's Firefox through Marionette, its own protocol. Playwright needs a patched build."""

import base64
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time

from tests.browser.driver import PATIENCE_MS

FIREFOX = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
ENTER = "\ue007"
_FIND = "[...document.querySelectorAll(arguments[0])].find((one) => one.textContent.includes(arguments[1]))"
# Port 0 has Firefox choose one. Without DNS it reaches only the dashboard, whose address is a number.
_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}


def eventually(probe, what):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not (found := probe()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.1)
    return found


class Tab:
    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.send("NewSession", capabilities={})

    def send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, f"{command}: {error['message']}"
        return result.get("value") if isinstance(result, dict) else result

    def _receive(self):
        length = b""
        while (sign := self._stream.read(1)) not in b":":
            length += sign
        return json.loads(self._stream.read(int(length)))

    def evaluate(self, expression, *arguments):
        return self.send("ExecuteScript", script=f"return {expression}", args=list(arguments))

    def wait_for(self, expression, *arguments):
        return eventually(lambda: self.evaluate(expression, *arguments), f"{expression} with {arguments}")

    def find(self, selector, text=""):
        """Waits for the first element that matches `selector` and holds `text`."""
        return self.wait_for(_FIND, selector, text)

    def see(self, selector, text=""):
        """Waits as `find` does, for an element that the page may replace before it could be handed over."""
        self.wait_for(f"Boolean({_FIND})", selector, text)

    def click(self, selector, text=""):
        self.send("ElementClick", id=next(iter(self.find(selector, text).values())))

    def type(self, selector, text):
        self.send("ElementSendKeys", id=next(iter(self.find(selector).values())), text=text)

    def drag(self, *points):
        """Presses the mouse at the first point and lets go at the last. With one point, that is a click."""
        first, *rest = ({"type": "pointerMove", "x": round(x), "y": round(y), "duration": 100} for x, y in points)
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        actions = [first, {"type": "pause", "duration": 200}, down, *rest, up]
        self.send("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])

    def screenshot(self):
        return base64.b64decode(self.send("TakeScreenshot", full=False))


@contextlib.contextmanager
def firefox(profile):
    """Yields a tab of a headless Firefox that keeps all its files in the new folder `profile`."""
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    process = subprocess.Popen(
        [FIREFOX, "--headless", "--marionette", "--no-remote", "--profile", profile],
        env=os.environ | {"HOME": str(profile), "MOZ_HEADLESS_WIDTH": "1366", "MOZ_HEADLESS_HEIGHT": "854"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        port_file = profile / "MarionetteActivePort"
        port = eventually(lambda: port_file.exists() and port_file.read_text(), "Firefox to start")
        connection = socket.create_connection(("127.0.0.1", int(port)), PATIENCE_MS / 1000)
        with connection, connection.makefile("rwb") as stream:
            yield Tab(stream)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
