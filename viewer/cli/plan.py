"""`fxlens plan`: prices changes to a recorded step, or finds the cheapest checkpointing for a budget."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from planners.tools.plan.advice import DEFAULT_SECONDS, status_of
from planners.tools.plan.optimizers import OPTIMIZERS
from planners.tools.plan.precision import PRECISIONS
from planners.tools.plan.pricing import Plan
from viewer.api import Planned, plan
from viewer.cli.options import add_paths
from viewer.text import aligned, printable
from viewer.text import plans as words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--max-peak", metavar="SIZE", help="choose the cheapest checkpointing that fits in SIZE, such as 80GiB"
    )
    parser.add_argument(
        "--rank", type=int, metavar="N", help="plan for this rank; default: the one with the highest peak"
    )
    parser.add_argument(
        "--time-limit",
        type=float,
        default=DEFAULT_SECONDS,
        metavar="S",
        help="about how many CPU seconds each search may take (default: %(default)g)",
    )
    changes = parser.add_argument_group("changes, which can be combined; without any, the usual ones are listed")
    add = changes.add_argument
    add(
        "--checkpoint",
        action="append",
        default=[],
        metavar="GLOB",
        help="checkpoint these modules, such as 'layers.*'; repeatable",
    )
    add("--loss-chunks", type=int, metavar="N", help="compute the logits and the cross entropy in N chunks")
    add("--accumulate", type=int, metavar="N", help="cut each batch into N micro-batches")
    add("--precision", choices=list(PRECISIONS), help="keep the weights in bfloat16, or autocast to it")
    add("--optimizer", choices=list(OPTIMIZERS), help="use this optimizer")
    add("--shard", type=int, metavar="N", help="shard with FSDP2 over N ranks")
    add(
        "--activation-memory-budget",
        type=float,
        metavar="SHARE",
        help="the share of its activations that compiled code keeps, from 0 to 1",
    )


def run(arguments: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(arguments).items() if name not in ("command", "paths", "json")}
    result = plan(arguments.paths, **options)
    if arguments.json:
        print(json.dumps(_as_json(result), indent=2))
    else:
        print("\n".join(map(printable, _lines(result))))
    return int(result.fits is False)


def _lines(result: Planned) -> Iterator[str]:
    chosen, budget = result.plan, result.budget
    rank = chosen.step.graph.rank
    yield ("" if rank is None else f"Rank {rank}: ") + words.peak_now(chosen.step)
    verdict = [] if budget is None else words.budget_lines(chosen, budget, result.fitting)
    if chosen.changes:
        yield from ("", words.heading(chosen))
        yield from (f"  {line}" for line in (*words.outcome_lines(chosen), *verdict))
        yield from ("", words.where_to_paste(chosen.step), "")
        yield from (f"    {line}" for line in chosen.lines)
    else:
        yield from verdict
    if result.others:
        yield ""
        yield from _table(result.others, budget)
        yield from ("", "Add a row's flags to this command to get its lines to paste.")
    elif not chosen.changes and budget is None:
        yield "None of the usual changes lowers it by as much as 1%."
    yield from words.not_predicted_lines(result.not_predicted)


def _table(plans: list[Plan], budget: int | None) -> list[str]:
    rows = [["Change" if budget is None else "Other changes", "Peak", "In", "Extra FLOPs", "Basis", "Flags"]]
    for one in plans:
        over = ", still over" if budget is not None and status_of(one, budget) == "over" else ""
        cells = words.new_peak(one) + over, words.phase_of(one), words.extra_work(one), words.basis(one)
        rows.append([one.title, *cells, words.flags(one, budget)])
    return aligned(rows)


def _as_json(result: Planned) -> dict[str, Any]:
    step = result.plan.step
    return {
        "peak_bytes_before": result.peak_bytes_before,
        **words.plan_json(result.plan, result.budget),
        "optimal": result.fitting and result.fitting.proven,
        "rank": step.graph.rank,
        "device": step.device,
        "step_flops": step.flops,
        "covers": step.memory.covers,
        "lower_bound": step.memory.caveat,
        "others": [words.plan_json(other, result.budget) for other in result.others],
        "not_predicted": result.not_predicted,
    }
