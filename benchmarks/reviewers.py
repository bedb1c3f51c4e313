"""Twenty reviewers at once on a 10,000-node share, and one of them while a 100,000-node upload comes in.

    python -m benchmarks.reviewers [CHECKOUT]

The comments are also timed on commit 495fc2c, which is taken from CHECKOUT or else from this repository's history.
The reviewers speak the page's protocol, so the times are the server's, without a browser's drawing.
"""

import gc
import gzip
import json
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
from benchmarks.timing import FIRST_RELEASE, first_release_command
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


def _share(owner_actions: RemoteOwnerActions, data: bytes) -> str:
    return owner_actions.create(Upload(data, "Decoder", Settings(), False), "never").link or ""


def _in_first_format(path: Path) -> bytes:
    """The two versions of the format differ in their notes, which the benchmark does not need."""
    file = json.loads(gzip.decompress(path.read_bytes()))
    for holder in (file["bundle"], *file["bundle"]["graphs"]):
        holder.pop("notes", None)
    return gzip.compress(json.dumps(file | {"version": 1}).encode())


def _texts(node: str, polling: bool) -> list[str]:
    return [f"{node} {polling} {number}" for number in range(COMMENTS_EACH)]


def _review(link: str, node: str, together: threading.Barrier) -> tuple[Visitor, dict[bool, list[float]]]:
    """Times comments that follow one another at once, and then some between which the page looks for news."""
    visitor = Visitor(f"{link}&node={node}&mode=focus")
    seconds: dict[bool, list[float]] = {False: [], True: []}
    visitor.load()
    for polling, times in seconds.items():
        together.wait()
        for text in _texts(node, polling):
            started = time.monotonic()
            if not visitor.comment(text):
                visitor.errors.append("A comment was not shown.")
            times.append(time.monotonic() - started)
            if polling:
                visitor.poll()
    return visitor, seconds


def _review_together(link: str, nodes: list[str]) -> tuple[list[Visitor], dict[bool, float]]:
    together = threading.Barrier(len(nodes), timeout=300)
    with ThreadPoolExecutor(len(nodes)) as pool:
        visitors, seconds = zip(*pool.map(lambda node: _review(link, node, together), nodes), strict=True)
    medians = {polling: statistics.median(one for own in seconds for one in own[polling]) for polling in seconds[0]}
    return list(visitors), medians


def _first_release(checkout: str | None, data: bytes, nodes: list[str]) -> tuple[dict[bool, float], list[str]]:
    program = first_release_command(checkout)
    with tempfile.TemporaryDirectory() as folder, server(f"{folder}/shares.db", *program) as (_, owner_actions):
        visitors, medians = _review_together(_share(owner_actions, data), nodes)
        for visitor in visitors:
            visitor.close()
    return medians, [f"{FIRST_RELEASE}: {error}" for visitor in visitors for error in visitor.errors]


def _answers_during_upload(
    owner_actions: RemoteOwnerActions, visitor: Visitor, huge: Path
) -> tuple[list[float], float]:
    def upload_and_open() -> None:
        uploader = Visitor(_share(owner_actions, huge.read_bytes()))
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


def main(checkout: str | None = None) -> int:
    from benchmarks.transformer_files import native_files

    path, huge = native_files(NODES)[0], native_files(HUGE_NODES)[0]
    names = [node.name for node in fxlens.load(path).graphs[0].nodes]
    chosen = names[:: len(names) // REVIEWERS][:REVIEWERS]
    data = _in_first_format(path)
    before, errors = _first_release(checkout, data, chosen)
    with (
        tempfile.TemporaryDirectory() as folder,
        server(f"{folder}/shares.db", sys.executable, "-m", "benchmarks.reviewers") as (process, owner_actions),
    ):
        link = _share(owner_actions, data)
        visitors, medians = _review_together(link, chosen)
        copies, resident = _copies(process), psutil.Process(process.pid).memory_info().rss
        stored = [thread.comments[0].text for thread in Store(f"{folder}/shares.db").review(token_in(link)).threads]
        waits, upload_seconds = _answers_during_upload(owner_actions, visitors[0], huge)
        for visitor in visitors:
            visitor.close()

    errors += [error for visitor in visitors for error in visitor.errors]
    sent = {text for node in chosen for polling in medians for text in _texts(node, polling)}
    lost = len(sent - set(stored))
    stall = max(waits) / upload_seconds
    print(f"| {REVIEWERS} reviewers, {len(names):,} nodes | measured | target |\n|---|---|---|")
    print(f"| errors | {len(errors)} | 0 |")
    print(f"| comments lost, of {len(sent)} | {lost} | 0 |")
    print(f"| copies of the graph in the server | {copies} | 1 |")
    print(f"| the server's resident memory | {resident >> 20} MiB | |")
    for polling, case in ((False, "while all write at once"), (True, "while all write, and look for news in between")):
        now, then = medians[polling], before[polling]
        print(f"| a comment {case}, median | {now:.2f} s, against {then:.2f} s in {FIRST_RELEASE} | |")
        print(f"| that ÷ {FIRST_RELEASE} | {now / then:.2f} | under 0.25 |")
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
        sys.exit(main(*sys.argv[1:2]))
