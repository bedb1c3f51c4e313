"""Runs Graphviz's dot in child processes, under a deadline."""

import json
import queue
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

_DEADLINE_SECONDS = 8
_MOST_IDLE = 2
_idle: "queue.SimpleQueue[subprocess.Popen[str]]" = queue.SimpleQueue()


def warm() -> None:
    if _idle.empty():
        _idle.put(_start())


def run_dot(source: str) -> dict[str, Any] | None:
    """Returns Graphviz's JSON for a one-line DOT text, or None if Graphviz failed or was too slow."""
    try:
        child = _idle.get_nowait()
    except queue.Empty:
        child = _start()
    assert child.stdin and child.stdout
    deadline = threading.Timer(_DEADLINE_SECONDS, child.kill)
    deadline.daemon = True
    deadline.start()
    try:
        print(source, file=child.stdin, flush=True)
        result: dict[str, Any] | None = json.loads(child.stdout.readline())
    except (OSError, ValueError):
        result = None
    finally:
        deadline.cancel()
    if result is not None and _idle.qsize() < _MOST_IDLE:
        _idle.put(child)
    else:
        child.kill()
        child.communicate()
    return result


def _start() -> "subprocess.Popen[str]":
    # It ends with its standard input, so it cannot outlive the server.
    # It is named by its path, because a checkout need not be installed.
    command = [sys.executable, "-P", str(Path(__file__).with_name("dot_child.py"))]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
