"""fxlens beside Netron and Model Explorer, from the command to the graph on screen in Chromium.

python -m benchmarks.viewers [--only 1000 10000 100000] [--runs 3] [--screenshots FOLDER]
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from playwright.sync_api import Browser, Page

from benchmarks.transformer_files import native_files, pt2_file, sequential_file
from benchmarks.viewer_drivers import (
    FXLENS,
    MODEL_EXPLORER,
    NETRON,
    PLOT_DRAWN,
    Viewer,
    chromium,
    compile_own_modules,
    drop,
    fresh_page,
    install_peers,
    serving,
    wait_until,
)

_CLICKS = 7
_SETTLE_SECONDS = 1.0
_BOX_CENTRES = """() => {
  const canvas = document.querySelector('[data-testid="graph-canvas"]').canvas;
  const stage = canvas.stage.getBoundingClientRect();
  return canvas.scene.boxes.filter((box) => box.node && box.id !== canvas.selectedId).map((box) => {
    const { x, y } = canvas.network.canvasToDOM({ x: box.x + box.width / 2, y: box.y + 10 });
    return x > 60 && x < stage.width - 90 && y > 10 && y < stage.height - 10 && [box.node, stage.x + x, stage.y + y];
  }).filter(Boolean);
}"""


@dataclass
class Opened:
    seconds: float
    plot_delay: float = 0
    click_seconds: float = 0
    server_bytes: int = 0


def from_command(browser: Browser, viewer: Viewer, path: Path, click: bool = False) -> Opened:
    with fresh_page(browser) as page:
        start = time.perf_counter()
        with serving(viewer, path) as (url, pid):
            page.goto(url, wait_until="commit")
            wait_until(page, viewer.drawn)
            opened = Opened(time.perf_counter() - start)
            if viewer is FXLENS:
                wait_until(page, PLOT_DRAWN)
                opened.plot_delay = time.perf_counter() - start - opened.seconds
                opened.click_seconds = statistics.median(_clicks(page)) if click else 0
                opened.server_bytes = _peak_bytes(pid)
            return opened


def from_drop(browser: Browser, viewer: Viewer, path: Path) -> Opened:
    with fresh_page(browser) as page, serving(viewer) as (url, _):
        page.goto(url)
        page.wait_for_selector(viewer.ready_for_file)
        time.sleep(3 * _SETTLE_SECONDS)
        start = time.perf_counter()
        drop(page, path)
        wait_until(page, viewer.drawn)
        return Opened(time.perf_counter() - start)


def _clicks(page: Page) -> Iterator[float]:
    for number in range(_CLICKS):
        time.sleep(_SETTLE_SECONDS)
        boxes = page.evaluate(_BOX_CENTRES)
        name, x, y = boxes[number % len(boxes)]
        start = time.perf_counter()
        page.mouse.click(x, y)
        wait_until(page, f"document.querySelector('[data-testid=node-details] h4')?.firstChild.data === '{name}'")
        yield time.perf_counter() - start


def _peak_bytes(pid: int) -> int:
    """The sum of the highest resident sizes of the server and of its children that are still there (Linux)."""
    server = psutil.Process(pid)
    statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in (server, *server.children(True))]
    return sum(int(status.partition("VmHWM:")[2].split()[0]) << 10 for status in statuses if "VmHWM:" in status)


def _medians(pairs: list[tuple[Opened, Opened]]) -> tuple[Opened, Opened]:
    def median(runs: tuple[Opened, ...]) -> Opened:
        return Opened(**{name: statistics.median(vars(run)[name] for run in runs) for name in vars(runs[0])})

    ours, theirs = zip(*pairs, strict=True)
    return median(ours), median(theirs)


def _race(case: str, peer: Viewer, ours: Opened, theirs: Opened, target: float) -> None:
    plot = f", plot {ours.plot_delay:.2f} s later" if ours.plot_delay else ""
    speed = f"{theirs.seconds / ours.seconds:.2f} times as fast"
    _row(case, f"{ours.seconds:.2f} s{plot}", f"{peer.name} {theirs.seconds:.2f} s", speed, f"at least {target}")


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _compare(browser: Browser, nodes: int, times: int) -> None:
    peer, target = {1000: (NETRON, 1), 10_000: (MODEL_EXPLORER, 8), 100_000: (MODEL_EXPLORER, 3)}[nodes]
    huge = nodes == 100_000
    ours_file, their_file = native_files(nodes) if huge else (pt2_file(nodes),) * 2
    runs = [
        (from_command(browser, FXLENS, ours_file, huge), from_command(browser, peer, their_file)) for _ in range(times)
    ]
    ours, theirs = _medians(runs)
    _race(f"{nodes:,} nodes, {'own format' if huge else '.pt2'}", peer, ours, theirs, target)
    if peer is NETRON:
        plain = sequential_file()
        runs = [(from_command(browser, FXLENS, plain), from_command(browser, peer, plain)) for _ in range(times)]
        _race(f"{nodes:,} nodes, nn.Sequential, .pt2", peer, *_medians(runs), 1)
        drops = [(from_drop(browser, FXLENS, ours_file), from_drop(browser, peer, their_file)) for _ in range(times)]
        _race(f"{nodes:,} nodes, dropped on an open page", peer, *_medians(drops), 2)
    if huge:
        _row("Server and children at 100,000 nodes", f"{ours.server_bytes / 1e6:.0f} MB", "", "", "under 1,000 MB")
        small = statistics.median(
            from_command(browser, FXLENS, native_files(1000)[0], True).click_seconds for _ in range(times)
        )
        ratio = f"{ours.click_seconds / small:.2f} times as long"
        _row("Click to details", f"{ours.click_seconds:.2f} s", f"at 1,000 nodes {small:.2f} s", ratio, "at most 1.5")


def _screenshots(browser: Browser, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for viewer in (FXLENS, NETRON, MODEL_EXPLORER):
        with serving(viewer, pt2_file(1000)) as (url, _):
            for width, height, dark in (
                (*size, dark) for size in ((1366, 768), (1920, 1080)) for dark in (False, True)
            ):
                with fresh_page(browser, width, height, dark) as page:
                    page.goto(url)
                    wait_until(page, PLOT_DRAWN if viewer is FXLENS else viewer.drawn)
                    time.sleep(2 * _SETTLE_SECONDS)
                    page.screenshot(path=folder / f"{width}_{'dark' if dark else 'light'}_{viewer.name}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = [1000, 10_000, 100_000]
    parser.add_argument("--only", type=int, nargs="+", choices=sizes, default=sizes)
    parser.add_argument("--runs", type=int, default=3, help="of how many runs to take the median")
    parser.add_argument(
        "--screenshots", type=Path, metavar="FOLDER", help="take pictures of all three, and time nothing"
    )
    arguments = parser.parse_args()
    compile_own_modules()
    install_peers()
    with chromium() as browser:
        if arguments.screenshots:
            _screenshots(browser, arguments.screenshots)
            return
        _row("Case", "fxlens", "Peer", "Ratio", "Target")
        _row(*["---"] * 5)
        for nodes in arguments.only:
            _compare(browser, nodes, arguments.runs)


if __name__ == "__main__":
    main()
