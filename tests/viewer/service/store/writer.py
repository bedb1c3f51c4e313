"""Writes to the store at `argv[1]` in a child, and kills that child, again and again.

Each child is forked from a process that has done the imports. It prints a line for each write that the store
acknowledged. This process prints whether the child left an SQLite journal, and so died inside a write.
"""

import hashlib
import os
import random
import signal
import sys
import time

from tests.viewer.service.store.examples import ADA, NODE, snapshot
from viewer.service.store.keys import share_id_of
from viewer.service.store.store import Store


def content(seed):
    """Large enough to span many pages, and checkable by its first bytes."""
    return seed + hashlib.shake_128(seed).digest(100_000)


def write_for_ever(location, started):
    store = Store(location)

    def acknowledged(*words):
        os.write(1, f"{' '.join(map(str, words))}\n".encode())

    while True:
        token = store.create("Llama", snapshot(content(os.urandom(8))), [ADA])
        acknowledged("share", token, 1)
        acknowledged("comment", token, store.comment(token, 1, NODE, "Bob", "x" * 9000))
        acknowledged("share", token, store.revise(share_id_of(token), ADA, snapshot(content(os.urandom(8)))))
        os.write(started, b".")


def main(location, kills):
    chance, store = random.Random(0), Store(location)
    store.check_health()
    store.close()
    for _ in range(kills):
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            write_for_ever(location, writing)
        os.close(writing)
        assert os.read(reading, 1), "the store did not recover"
        time.sleep(chance.uniform(0, 0.03))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(reading)
        print("killed", "-", int(os.path.exists(f"{location}-journal")), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
