"""Kills `fxlens serve` while it takes shares and comments again and again, and then checks the database.

    python -m benchmarks.server_kills [KILLS [DATABASE_URL]]

It times nothing, and takes a few seconds for each kill. The database should be an empty one.
"""

import contextlib
import itertools
import os
import random
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from websockets.exceptions import ConnectionClosed

import fxlens
import samples
from benchmarks.page_client import OWNER_KEY, Visitor, server
from fxlens import fxl
from fxlens.errors import FxlensError
from fxlens.settings import Settings
from viewer.service.sharing.links import link, token_in
from viewer.service.sharing.owner_actions import Upload
from viewer.service.sharing.remote import RemoteOwnerActions
from viewer.service.store.keys import Identity
from viewer.service.store.store import Store

_COMMENT = "comment " * 500
_numbers = itertools.count()


@dataclass
class Acknowledged:
    tokens: list[str] = field(default_factory=list)
    comments: list[tuple[str, str]] = field(default_factory=list)
    kills_inside_a_transaction: int = 0
    """Those that left an SQLite journal."""


def _share_until_killed(owner_actions: RemoteOwnerActions, upload: Upload, written: Acknowledged) -> None:
    with contextlib.suppress(FxlensError):
        while True:
            written.tokens.append(token_in(owner_actions.create(upload, "never").link or ""))


def _comment_until_killed(
    owner_actions: RemoteOwnerActions, token: str, written: Acknowledged, under_way: threading.Event
) -> None:
    visitor = Visitor(f"{link(owner_actions.base, token)}&panel=nodes")
    with contextlib.suppress(ConnectionClosed):
        visitor.load()
        while True:
            text = f"{_COMMENT}{next(_numbers)}."
            if not visitor.comment(text):
                raise RuntimeError(f"A comment failed: {visitor.errors}")
            written.comments.append((token, text))
            under_way.set()


def _write_and_kill(database: str, upload: Upload, written: Acknowledged, delay: float) -> None:
    under_way, journal = threading.Event(), f"{database}-journal"
    with ThreadPoolExecutor(2) as pool, server(database) as (process, owner_actions):
        token = token_in(owner_actions.create(upload, "never").link or "")
        written.tokens.append(token)
        writers = [pool.submit(_comment_until_killed, owner_actions, token, written, under_way)]
        while not under_way.wait(0.1):
            if writers[0].done():
                raise RuntimeError("The server took no comment.") from writers[0].exception()
        writers.append(pool.submit(_share_until_killed, owner_actions, upload, written))
        time.sleep(delay)
        deadline = time.monotonic() + 5
        while "://" not in database and not os.path.exists(journal) and time.monotonic() < deadline:
            time.sleep(0.0002)  # A journal is there only while a write is under way.
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        written.kills_inside_a_transaction += os.path.exists(journal)
    for writer in writers:
        writer.result()


def _faults(database: str, nodes: int, written: Acknowledged) -> tuple[int, int]:
    """How many writes were lost, and how many are half there."""
    store = Store(database)
    shares = store.owned_by(Identity(Identity.of_key(OWNER_KEY).digest, OWNER_KEY, administrator=True))
    reviews = {share.token: store.review(share.token) for share in shares if share.token}
    comments = {(token, thread.comments[0].text) for token, review in reviews.items() for thread in review.threads}
    lost = len(set(written.tokens) - set(reviews)) + len(set(written.comments) - comments)
    broken = (
        len(shares) - len(reviews) + sum(not (text.startswith(_COMMENT) and text[-1] == ".") for _, text in comments)
    )
    for token, review in reviews.items():
        whole = review.revisions and len(fxl.loads(store.data(token, 1)).graphs[0].nodes) == nodes
        broken += not whole or review.share.changes != len(review.threads)
    store.close()
    return lost, broken


def main(kills: int, database_url: str | None = None) -> int:
    graph = fxlens.load(next(sample.path for sample in samples.catalogue() if sample.key == "self_loop")).graphs[-1]
    upload = Upload(fxl.dumps(fxlens.Bundle([graph])), "Kill", Settings(), False)
    written, chance = Acknowledged(), random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        database = database_url or f"{folder}/shares.db"
        for _ in range(kills):
            _write_and_kill(database, upload, written, chance.uniform(0, 0.3))
        lost, broken = _faults(database, len(graph.nodes), written)
    print(f"| {kills} kills | measured | target |\n|---|---|---|")
    if not database_url:
        print(f"| kills inside a transaction | {written.kills_inside_a_transaction} | |")
    print(f"| acknowledged | {len(written.tokens)} shares, {len(written.comments)} comments | |")
    print(f"| lost | {lost} | 0 |\n| half written | {broken} | 0 |")
    return int(bool(lost or broken))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 50, *sys.argv[2:3]))
