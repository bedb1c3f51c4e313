"""How long the page takes to open a very large run, and then to answer a click.

python -m benchmarks.large_runs [--ops 500000] [--events 1000000]

The step is really recorded: a deep stack of tiny layers, with AdamW. The snapshot is that of `snapshot_files`.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page

from benchmarks.snapshot_files import training
from benchmarks.viewer_drivers import FXLENS, chromium, fresh_page, serving, wait_until
from fxlens import capture

RUN_DRAWN = "document.querySelector('.fx-run .layer')"
_SELECTED = "document.querySelector('[data-testid=graph-canvas][data-state=drawn]')?.dataset.selected"
_OPS_PER_LAYER = 35


def record_step(path: Path, ops: int) -> None:
    import torch
    from torch import nn

    torch.set_num_threads(1)
    with capture(path, steps=1):
        blocks = (
            nn.Sequential(*(module for _ in range(20) for module in (nn.Linear(8, 8), nn.Tanh())))
            for _ in range(max(ops // (20 * _OPS_PER_LAYER), 1))
        )
        model = nn.Sequential(*blocks)
        optimizer = torch.optim.AdamW(model.parameters())
        model(torch.randn(64, 8)).sum().backward()
        optimizer.step()


def _until_selection_moves(page: Page, act: Callable[[], None]) -> float:
    before, start = page.evaluate(_SELECTED), time.perf_counter()
    act()
    wait_until(page, f"![undefined, {before!r}].includes({_SELECTED})")
    return time.perf_counter() - start


def _measure(path: Path) -> list[str]:
    with chromium() as browser, fresh_page(browser) as page:
        start = time.perf_counter()
        with serving(FXLENS, path) as (url, _):
            page.goto(url, wait_until="commit")
            wait_until(page, RUN_DRAWN)
            seconds = [time.perf_counter() - start]
            wait_until(page, "document.querySelector('.st-key-run_table table')")
            seconds.append(time.perf_counter() - start)
            nodes = int((page.locator(".fx-run").get_attribute("data-range") or "").partition("-")[2]) + 1
            box = page.locator(".fx-run .surface").bounding_box()
            assert box
            x, y = box["x"] + box["width"] * 0.9, box["y"] + box["height"] / 2
            seconds.append(_until_selection_moves(page, lambda: page.mouse.click(x, y)))
            page.get_by_label("Search nodes").fill("name:mm_7$")
            seconds.append(_until_selection_moves(page, lambda: page.keyboard.press("Enter")))
    return [f"{nodes:,}", *(f"{each:.1f} s" for each in seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ops", type=int, default=500_000, help="0 leaves the step out")
    parser.add_argument("--events", type=int, default=1_000_000, help="0 leaves the snapshot out")
    parser.add_argument("--record", type=Path, metavar="OUT.fxl", help="only record the step")
    arguments = parser.parse_args()
    if arguments.record:
        record_step(arguments.record, arguments.ops)
        return
    print("| Run | Nodes | To the plot | To the whole page | A click in the plot | The first search |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        step, snapshot = Path(folder, "step.fxl"), Path(folder, "snapshot.pickle")
        if arguments.ops:
            recording = ["-m", "benchmarks.large_runs", "--ops", str(arguments.ops), "--record", str(step)]
            subprocess.run([sys.executable, *recording], check=True)
            print(f"| One recorded step | {' | '.join(_measure(step))} |", flush=True)
        if arguments.events:
            snapshot.write_bytes(pickle.dumps(training(arguments.events).snapshot()))
            print(f"| A snapshot of {arguments.events:,} events | {' | '.join(_measure(snapshot))} |")


if __name__ == "__main__":
    main()
