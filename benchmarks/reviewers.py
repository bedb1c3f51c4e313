"""Twenty reviewers at once on a 10,000-node share, and one of them while a 100,000-node upload comes in.

The reviewers speak the page's protocol, so the times are the server's, without a browser's drawing.
"""

import gc
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import fxlens
from benchmarks.page_client import Visitor, server
from fxlens.model import Graph
from fxlens.settings import Settings
from viewer import cli
from viewer.service.sharing.links import token_in
from viewer.service.sharing.owner_actions import Upload
from viewer.service.sharing.remote import RemoteOwnerActions
from viewer.service.store.store import Store

REVIEWERS, COMMENTS_EACH, NODES, HUGE_NODES = 20, 3, 10_000, 100_000


def _serve_and_count() -> None:
    """`fxlens`, which also answers each line on stdin with the number of large graphs in its memory."""

    def answer() -> None:
        for _ in sys.stdin:
            gc.unfreeze()
            gc.collect()
            print(sum(type(one) is Graph and len(one.nodes) > NODES // 2 for one in gc.get_objects()), flush=True)

    threading.Thread(target=answer, daemon=True).start()
    cli.main(sys.argv[1:])


def _copies(process: subprocess.Popen[str]) -> int:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    return int(process.stdout.readline())


def _share(owner_actions: RemoteOwnerActions, path: Path) -> str:
    return owner_actions.create(Upload(path.read_bytes(), path.name, Settings(), False), "never").link or ""


def _review(link: str, node: str, together: threading.Barrier) -> tuple[Visitor, list[float]]:
    visitor, seconds = Visitor(f"{link}&node={node}&mode=focus"), []
    together.wait()
    visitor.run()
    for number in range(COMMENTS_EACH):
        started = time.monotonic()
        if not visitor.comment(f"{node} {number}"):
            visitor.errors.append("A comment was not shown.")
        seconds.append(time.monotonic() - started)
    return visitor, seconds


def _answers_during_upload(
    owner_actions: RemoteOwnerActions, visitor: Visitor, huge: Path
) -> tuple[list[float], float]:
    def upload_and_open() -> None:
        uploader = Visitor(_share(owner_actions, huge))
        uploader.run()
        visitor.errors += uploader.errors
        uploader.close()

    seconds, began = [], time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(upload_and_open)
        while not upload.done():
            started = time.monotonic()
            visitor.run()
            seconds.append(time.monotonic() - started)
            time.sleep(0.2)
        upload.result()
    return seconds, time.monotonic() - began


def main() -> int:
    from benchmarks.transformer_files import native_files

    path, huge = native_files(NODES)[0], native_files(HUGE_NODES)[0]
    names = [node.name for node in fxlens.load(path).graphs[0].nodes]
    chosen = names[:: len(names) // REVIEWERS][:REVIEWERS]
    with (
        tempfile.TemporaryDirectory() as folder,
        server(f"{folder}/shares.db", sys.executable, "-m", "benchmarks.reviewers") as (process, owner_actions),
    ):
        link, together = _share(owner_actions, path), threading.Barrier(REVIEWERS, timeout=300)
        with ThreadPoolExecutor(REVIEWERS) as pool:
            results = list(pool.map(lambda node: _review(link, node, together), chosen))
        copies, resident = _copies(process), psutil.Process(process.pid).memory_info().rss
        stored = [thread.comments[0].text for thread in Store(f"{folder}/shares.db").review(token_in(link)).threads]
        waits, upload_seconds = _answers_during_upload(owner_actions, results[0][0], huge)
        for visitor, _ in results:
            visitor.close()

    errors = [error for visitor, _ in results for error in visitor.errors]
    sent = {f"{node} {number}" for node in chosen for number in range(COMMENTS_EACH)}
    lost, seconds = len(sent - set(stored)), [one for _, times in results for one in times]
    stall = max(waits) / upload_seconds
    print(f"| {REVIEWERS} reviewers, {len(names):,} nodes | measured | target |\n|---|---|---|")
    print(f"| errors | {len(errors)} | 0 |")
    print(f"| comments lost, of {len(sent)} | {lost} | 0 |")
    print(f"| copies of the graph in the server | {copies} | 1 |")
    print(f"| the server's resident memory | {resident >> 20} MiB | |")
    print(f"| a comment while all write at once, median | {statistics.median(seconds):.2f} s | |")
    print(f"| a {HUGE_NODES:,}-node upload, until its page is sent | {upload_seconds:.1f} s | |")
    print(f"| another's click meanwhile, median and longest | {statistics.median(waits):.2f} s, {max(waits):.2f} s | |")
    print(f"| longest click ÷ upload (1 is frozen) | {stall:.2f} | at most 0.25 |")
    for error in set(errors):
        print(error, file=sys.stderr)
    return int(bool(errors or lost or copies != 1 or len(stored) != len(sent)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        _serve_and_count()
    else:
        sys.exit(main())
