"""Runs `fxlens serve` on loopback."""

import contextlib
import os
import signal
import subprocess
import time
from dataclasses import dataclass

import requests

from tests.browser.driver import FXLENS, PATIENCE_MS, free_port

TOKEN = "a-token-for-the-tests"


@dataclass
class Server:
    url: str
    """The server's own address, without a prefix or a final slash."""
    process: subprocess.Popen

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextlib.contextmanager
def team_server(database, *arguments, port=None, env=None, cwd=None):
    port = port or free_port()
    command = [*FXLENS, "serve", "--port", str(port), "--database", str(database), *arguments]
    environment = os.environ | {"FXLENS_API_TOKENS": TOKEN} | (env or {})
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, cwd=cwd, start_new_session=True)
    server = Server(f"http://127.0.0.1:{port}", process)
    try:
        assert process.stdout.readline().startswith(b"http")
        requests.get(f"{server.url}/health", timeout=PATIENCE_MS / 1000)
        yield server
    finally:
        server.kill()
        process.stdout.close()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
