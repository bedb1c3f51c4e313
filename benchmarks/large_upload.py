"""A million nodes of text, from the command to the graph on screen, beside commit 495fc2c.

    python -m benchmarks.large_upload [--nodes N] [--alone]

Memory is the highest sum of the resident sizes of the server and its children, up to the drawing of the memory plot.
"""

import argparse
import contextlib
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from playwright.sync_api import Browser

from benchmarks.timing import FIRST_RELEASE, first_release_command
from benchmarks.transformer_files import text_file
from benchmarks.viewer_drivers import (
    FXLENS,
    PLOT_DRAWN,
    Viewer,
    chromium,
    compile_own_modules,
    fresh_page,
    serving,
    wait_until,
)

_SAMPLE_SECONDS = 0.1


@dataclass
class Usage:
    seconds: float = 0
    with_plot: float = 0
    cpu_seconds: float = 0
    peak_bytes: int = 0


def _watch(server: psutil.Process, usage: Usage, done: threading.Event) -> None:
    spent: dict[int, float] = {}
    while not done.wait(_SAMPLE_SECONDS):
        resident = 0
        for process in (server, *server.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                resident += process.memory_info().rss
                spent[process.pid] = sum(process.cpu_times()[:2])
        usage.peak_bytes, usage.cpu_seconds = max(usage.peak_bytes, resident), sum(spent.values())


def measure(browser: Browser, viewer: Viewer, path: Path) -> Usage:
    usage, done = Usage(), threading.Event()
    with fresh_page(browser) as page:
        start = time.perf_counter()
        with serving(viewer, path) as (url, pid):
            watcher = threading.Thread(target=_watch, args=(psutil.Process(pid), usage, done), daemon=True)
            watcher.start()
            page.goto(url, wait_until="commit")
            wait_until(page, viewer.drawn)
            usage.seconds = time.perf_counter() - start
            wait_until(page, PLOT_DRAWN)
            usage.with_plot = time.perf_counter() - start
            done.set()
            watcher.join()
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--alone", action="store_true", help=f"leave out {FIRST_RELEASE}")
    arguments = parser.parse_args()
    compile_own_modules()
    path, viewers = text_file(arguments.nodes), [FXLENS]
    if not arguments.alone:
        viewers.append(replace(FXLENS, name=FIRST_RELEASE, command=(*first_release_command(), *FXLENS.command[1:])))
    print(f"| {arguments.nodes:,} nodes | Drawn | With the plot | CPU time | Memory in all |\n|---|--:|--:|--:|--:|")
    seconds = []
    with chromium() as browser:
        for viewer in viewers:
            usage = measure(browser, viewer, path)
            seconds.append(usage.seconds)
            times = " | ".join(f"{each:.1f} s" for each in (usage.seconds, usage.with_plot, usage.cpu_seconds))
            print(f"| {viewer.name} | {times} | {usage.peak_bytes / 1e9:.2f} GB |", flush=True)
    if not arguments.alone:
        print(f"\n{seconds[1] / seconds[0]:.2f} times as fast. The targets are at least 2, and under 3 GB.")


if __name__ == "__main__":
    main()
