"""Our peaks for compiled graphs, and Inductor's estimate, against the peaks of real runs.

python -m benchmarks.zoo_captures      # once: compiles, runs and measures the models
python -m benchmarks.memory_accuracy
"""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

import fxlens
from benchmarks.zoo_captures import FOLDER, measured_graphs
from fxlens.model import Graph
from planners.memory import memory_profile

COLUMNS = ("with the wrapper", "predicted", "from two dump files", "Inductor's estimate")


@dataclass
class Row:
    model: str
    graph: Graph
    measured: int
    peaks: dict[str, int]
    """By column."""

    def error(self, column: str) -> float:
        return self.peaks[column] / self.measured - 1


def peak(graph: Graph) -> int:
    profile = memory_profile(graph)
    return profile.peak_bytes if profile else 0


def rows() -> Iterator[Row]:
    for model, graph, facts in measured_graphs():
        files = [FOLDER / facts["dumps"] / name for name in ("ir_post_fusion.txt", "fx_graph_readable.py")]
        dumped = next(other for other in fxlens.load(*files).graphs if other.kind == "scheduler")
        peaks = peak(graph), peak(replace(graph, wrapper=[])), peak(dumped), facts["inductor_peak_bytes"]
        yield Row(model, graph, facts["measured_peak_bytes"], dict(zip(COLUMNS, peaks, strict=True)))


def percent(share: float) -> str:
    return "0" if share == 0 else f"{share:+.2%}"


def main() -> None:
    found = list(rows())
    print(f"| model | graph | nodes | measured bytes | {' | '.join(COLUMNS)} |\n|---|---|{'--:|' * 6}")
    for row in found:
        errors = " | ".join(percent(row.error(column)) for column in COLUMNS)
        print(f"| {row.model} | {row.graph.phase} | {len(row.graph.nodes)} | {row.measured:,} | {errors} |")
    print(
        f"\n| {len(found)} graphs | exact | within 1% | within 5% | mean error | lowest | highest |\n|---|{'--:|' * 6}"
    )
    for column in COLUMNS:
        signed = [row.error(column) for row in found]
        within = " | ".join(str(sum(abs(error) <= limit for error in signed)) for limit in (0, 0.01, 0.05))
        mean = statistics.fmean(map(abs, signed))
        print(f"| {column} | {within} | {mean:.2%} | {percent(min(signed))} | {percent(max(signed))} |")


if __name__ == "__main__":
    main()
