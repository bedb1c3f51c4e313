"""What reordering gains on real training steps, and how often the order is proven optimal.

python -m benchmarks.zoo_captures      # once: compiles, runs and measures the models
python -m benchmarks.ordering [--time-limit 60]
"""

import argparse

from benchmarks.memory_accuracy import percent, rows
from planners.tools.ordering import DEFAULT_SECONDS, best_order
from planners.tools.ordering.result import Ordering

_LARGE = 200
_COLUMNS = (
    *("model", "graph", "nodes", "measured peak", "our error", "Inductor's error"),
    *("gain in the estimate", "optimal", "real gain of that order", "real gain, searched for", "optimal"),
)


def _share(share: float | None) -> str:
    return "0" if not share else f"{share:.2%}" if abs(share) >= 0.00005 else f"{'' if share > 0 else '-'}<0.01%"


def _proof(ordering: Ordering) -> str:
    return ordering.proof or f"gap {_share(ordering.gap)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--time-limit", type=float, default=60, help="seconds a graph, under Inductor's estimate")
    seconds = parser.parse_args().time_limit
    print(f"| {' | '.join(_COLUMNS)} |\n|---|---|{'--:|' * 5}---|--:|--:|---|")
    results = []
    for row in rows():
        estimated = best_order(row.graph, "inductor", seconds)
        real = best_order(row.graph, "real", min(seconds, DEFAULT_SECONDS))
        results.append((row, estimated))
        cells = (
            *(row.model, row.graph.phase, len(row.graph.nodes), f"{row.measured:,}"),
            *(percent(row.error(column)) for column in ("with the wrapper", "Inductor's estimate")),
            *(_share(estimated.gain()), _proof(estimated), _share(estimated.gain("real"))),
            *(_share(real.gain()), _proof(real)),
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    print("\n| under `--model inductor` | graphs | Inductor's best reproduced | no worse than it | proven optimal |")
    print("|---|--:|--:|--:|--:|")
    for title, least in (("all", 0), (f"over {_LARGE} nodes", _LARGE + 1)):
        group = [(row.peaks["Inductor's estimate"], found) for row, found in results if len(row.graph.nodes) >= least]
        same = sum(min(method.peak("inductor") or 0 for method in found.methods[1:-1]) == best for best, found in group)
        no_worse = sum((found.after() or 0) <= best for best, found in group)
        proven = sum(found.proof is not None for _, found in group)
        print(f"| {title} | {len(group)} | {same} | {no_worse} | {proven} |")


if __name__ == "__main__":
    main()
