"""Sets the recorder beside PyTorch's MemTracker: the time of each, and its peak against the profiler's.

    python -m benchmarks.step_peaks [--how eager,blocks,whole] [NAME...]
    python -m benchmarks.step_peaks --ops 500000 [--keep FILE]

Each watcher sees the whole program, from before its first tensor, in a run of its own. Times are those of the second
eager step, the best of three. For fxlens they include that step's share of building the run and writing the file.
"""

import argparse
import contextlib
import gc
import itertools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import fxlens
from benchmarks import zoo
from benchmarks.training import WAYS, allocator_peak, train
from planners.memory.runs.usage import peaks


def _recorded(name: str, how: str) -> tuple[int, float]:
    with tempfile.TemporaryDirectory() as folder:
        with fxlens.capture(path := Path(folder, "run.fxl"), steps=3):
            seconds = train(name, how)
            ended = time.perf_counter()
        writing = time.perf_counter() - ended
        (graph,) = fxlens.load(path).runs
    assert graph.run is not None
    share = sum(span.stop - span.start for span in graph.run.spans if span.step == 2) / len(graph.nodes)
    return peaks(graph.run.allocations)[0].bytes, seconds + writing * share


def _mem_tracked(name: str, how: str) -> tuple[int, float]:
    from torch.distributed._tools.mem_tracker import MemTracker

    tracker = MemTracker()

    def watch(specimen: zoo.Specimen, optimizer: Any) -> MemTracker:
        tracker.track_external(specimen.model, optimizer, *filter(torch.is_tensor, specimen.inputs.values()))
        return tracker

    seconds = train(name, how, watch=watch)
    return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"], seconds


def _measure(name: str, how: str) -> dict[str, Any]:
    torch.set_num_threads(1)
    repeats = 3 if how == "eager" else 1

    def best(watcher: Callable[[str, str], tuple[int, float]]) -> tuple[int, float]:
        results = []
        for _ in range(repeats):
            gc.collect()
            results.append(watcher(name, how))
        return results[0][0], min(seconds for _, seconds in results)

    row: dict[str, Any] = {"fxlens": best(_recorded), "bare": best(lambda *case: (0, train(*case)))[1]}
    row["truth"] = allocator_peak(lambda: train(name, how))
    with contextlib.suppress(Exception):  # It raises on some compiled models, and on a module that is called twice.
        row["MemTracker"] = best(_mem_tracked)
    return row


def _compare(names: list[str], ways: list[str]) -> None:
    print("| model | how | profiler, bytes | fxlens | MemTracker | bare, ms | fxlens, ms | MemTracker, ms |")
    print("|---|---|---|---|---|---|---|---|")
    errors: dict[tuple[str, str], list[float]] = {}
    for how, name in itertools.product(ways, names):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            measuring = pool.submit(_measure, name, how)
        if (failure := measuring.exception()) is not None:
            print(f"| {name} | {how} | failed with {type(failure).__name__} | | | | | |", flush=True)
            continue
        row = measuring.result()
        shown, times = [], [f"{row['bare'] * 1000:.0f}"]
        for watcher in ("fxlens", "MemTracker"):
            if watcher in row:
                errors.setdefault((how, watcher), []).append(error := row[watcher][0] / row["truth"] - 1)
            shown.append(f"{error:+.2%}" if watcher in row else "raises")
            times.append(f"{row[watcher][1] * 1000:.0f}" if watcher in row else "")
        cells = [name, how, f"{row['truth']:,}", *shown, *(times if how == "eager" else ["", "", ""])]
        print(f"| {' | '.join(cells)} |", flush=True)
    for (how, watcher), found in errors.items():
        sizes = [abs(error) for error in found]
        print(f"{how}, {watcher}: median {statistics.median(sizes):.2%}, worst {max(sizes):.2%}, of {len(sizes)}")


def _long_step(ops: int, path: Path) -> None:
    """One step of about that many tiny ops, so that the time is the recorder's."""
    cell = torch.nn.RNNCell(8, 8)
    optimizer = torch.optim.SGD(cell.parameters())

    def step() -> float:
        started, state = time.perf_counter(), torch.zeros(2, 8)
        for _ in range(ops // 28):
            state = cell(state, state)
        state.sum().backward()
        optimizer.step()
        return time.perf_counter() - started

    bare = step()
    with fxlens.capture(path, steps=1):
        recorded = step()
    nodes = len(fxlens.load(path).runs[0].nodes)
    print(f"{nodes:,} nodes: {bare:.1f} s bare, {recorded:.1f} s recorded and written, {path.stat().st_size:,} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(zoo.ZOO))
    parser.add_argument("--how", default=",".join(WAYS))
    parser.add_argument("--ops", type=int, help="record one long step instead")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="where to leave that recording")
    arguments = parser.parse_args()
    if arguments.ops:
        with tempfile.TemporaryDirectory() as folder:
            _long_step(arguments.ops, arguments.keep or Path(folder, "long.fxl"))
    else:
        _compare(arguments.names, arguments.how.split(","))


if __name__ == "__main__":
    main()
