"""How long a memory snapshot takes to open, beside `python -m torch.cuda._memory_viz trace_plot` and its page.

python -m benchmarks.snapshots [--events 250000 500000 1000000] [--no-page] [--peer-page]

The peer's page loads its code from the internet, so it is timed only with --peer-page. Without that, the peer's
figure is its command alone, which is a lower bound.
"""

import argparse
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.large_runs import RUN_DRAWN
from benchmarks.snapshot_files import training
from benchmarks.viewer_drivers import FXLENS, chromium, fresh_page, serving, wait_until


def _command(*words: str | Path) -> tuple[float, int, bytes]:
    """Returns the seconds, the most resident bytes (Linux) and the output."""
    start = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{words} failed.")
    return time.perf_counter() - start, usage.ru_maxrss << 10, output


def _our_page(path: Path) -> float:
    with chromium() as browser, fresh_page(browser) as page:
        start = time.perf_counter()
        with serving(FXLENS, path) as (url, _):
            page.goto(url, wait_until="commit")
            wait_until(page, RUN_DRAWN)
            return time.perf_counter() - start


def _peer_page(html: Path) -> float:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))
        with fresh_page(browser) as page:
            start = time.perf_counter()
            page.goto(html.as_uri(), wait_until="commit")
            wait_until(page, "document.querySelector('svg polygon, canvas')")
            return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, nargs="+", default=[250_000, 500_000, 1_000_000])
    parser.add_argument("--no-page", action="store_true", help="time fxlens check, but not fxlens view")
    parser.add_argument("--peer-page", action="store_true", help="also time the peer's page")
    arguments = parser.parse_args()
    print("| Events | File | fxlens check | An event | Memory | fxlens view, to the plot | trace_plot | Its page |")
    print("|---" * 8 + "|")
    for events in arguments.events:
        with tempfile.TemporaryDirectory() as folder:
            path, html = Path(folder, "snapshot.pickle"), Path(folder, "plot.html")
            allocator = training(events)
            path.write_bytes(pickle.dumps(allocator.snapshot()))
            peak = allocator.peak_requested
            del allocator
            seconds, memory, output = _command(FXLENS.command[0], "check", path, "--json")
            if json.loads(output)["runs"][0]["peak_bytes"] != peak:
                raise RuntimeError("The peak is not the allocator's.")
            peer, _, _ = _command(sys.executable, "-m", "torch.cuda._memory_viz", "trace_plot", path, "-o", html)
            cells = [
                f"{events:,}",
                f"{path.stat().st_size / 1e6:.0f} MB",
                f"{seconds:.1f} s",
                f"{seconds / events * 1e6:.1f} µs",
                f"{memory / 1e6:,.0f} MB",
                "not timed" if arguments.no_page else f"{_our_page(path):.1f} s",
                f"{peer:.1f} s",
                f"{_peer_page(html):.1f} s" if arguments.peer_page else "not timed",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
