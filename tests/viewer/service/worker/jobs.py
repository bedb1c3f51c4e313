"""Work for a child, which must be able to import it."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fxlens import Unreadable

hoard = []


def refuse():
    raise Unreadable("a.txt", "it is bad.", 3)


def chatter():
    print("to standard output")
    return sys.stdin.read()


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def allocate(mebibytes):
    return len(bytearray(mebibytes << 20))


def grow(mebibytes):
    hoard.append(b"x" * (mebibytes << 20))
    return os.getpid()


def leave_file():
    return tempfile.mkstemp()[1]


def wait_for(path):
    yield os.getpid()
    while not Path(path).exists():
        time.sleep(0.01)
    yield "done"


def hold_the_gil():
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    yield os.getpid(), helper.pid, leave_file()
    yield sum(range(10**13))


def search_path():
    return [os.path.abspath(entry) for entry in sys.path]


def use_torch():
    import torch

    return torch.empty(2, 3, device="meta").t().stride()
