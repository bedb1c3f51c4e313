"""Pastes the lines that `fxlens plan` gives, trains again, and holds each predicted peak against the profiler's.

    python -m benchmarks.plans [NAME...]

The first table has every change that is offered for a model. The second has three budgets for each, between its peak
and its peak with every layer checkpointed. It sets the plan beside checkpointing every layer, and the fewest first
layers that fit. All of the peaks and FLOPs in it are measured. Sharding is run as rank 0 of a fake process group.
"""

import argparse
import contextlib
import gc
import multiprocessing
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

import fxlens
from benchmarks import zoo
from benchmarks.training import allocator_peak
from fxlens.model import Graph
from planners.tools.plan.checkpointing import Checkpointer
from planners.tools.plan.pricing import Changes, Plan, priced
from viewer.text.plans import basis

_MODELS = (
    "llama",
    "gpt2",
    "bert",
    "qwen3",
    "gemma2",
    "mixtral",
    "t5",
    "whisper",
    "vit",
    "swin",
    "convnext",
    "densenet",
)
_SHARES = (0.75, 0.5, 0.25)


def _train(name: str, lines: Sequence[str] = ()) -> None:
    """Two steps. Where the pasted lines define a function, it is called as their comment says."""
    specimen = zoo.build(name)
    model, inputs = specimen.model, specimen.inputs
    pasted: dict[str, Any] = {"torch": torch, "model": model}
    exec("\n".join(lines), pasted)
    optimizer = pasted.get("optimizer") or torch.optim.AdamW(model.parameters())
    dtype = next(model.parameters()).dtype
    batch = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in inputs.values()]
    del specimen.inputs
    inputs = dict.fromkeys(inputs)

    def loss_of(*batch: Any) -> Any:
        given = dict(zip(inputs, batch, strict=True))
        with pasted.get("autocast", contextlib.nullcontext()):
            if "chunked_loss" not in pasted or any("loss_function" in line for line in lines):
                return specimen.loss(given)
            labels = given.pop("labels")
            if model.config.is_encoder_decoder:
                given["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(labels)
            return pasted["chunked_loss"](model(**given).logits, labels)

    for _ in range(2):
        if "accumulate" in pasted:
            pasted["accumulate"](loss_of, *batch)
        else:
            loss_of(*batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    pasted.clear()


def _recorded(name: str, lines: Sequence[str] = ()) -> Graph:
    gc.collect()
    with tempfile.TemporaryDirectory() as folder:
        with fxlens.capture(path := Path(folder, "run.fxl"), steps=2):
            _train(name, lines)
        return fxlens.load(path).runs[0]


def _profiled(name: str, plan: Plan) -> int:
    with contextlib.ExitStack() as stack:
        if plan.changes.shard:
            from torch.testing._internal.distributed.fake_pg import FakeStore

            dist.init_process_group("fake", rank=0, world_size=plan.changes.shard, store=FakeStore())
            stack.callback(dist.destroy_process_group)
        return allocator_peak(lambda: _train(name, plan.lines))


def _recomputed(name: str, plan: Plan) -> int:
    executions = (node.execution for node in _recorded(name, plan.lines).nodes)
    return sum(one.flops or 0 for one in executions if one and one.recomputed) // 2


class _Budget(NamedTuple):
    bytes: int
    peak: int
    flops: int
    first_layers: int | None
    first_flops: int | None
    every_flops: int


def _measure(name: str) -> tuple[list[tuple[str, str, int, int]], list[_Budget]]:
    torch.set_num_threads(1)
    run = _recorded(name)
    listed = fxlens.plan(run)
    changes = [(plan.title, basis(plan), plan.peak.bytes, _profiled(name, plan)) for plan in listed.others]
    step = listed.plan.step
    safe = set(Checkpointer(step, step.blocks).candidates())
    layers = [path for path in step.layers if path in safe]
    prefixes = [priced(step, Changes(tuple(layers[:count]))) for count in range(len(layers) + 1)]
    peaks = [_profiled(name, plan) for plan in prefixes]
    every = _recomputed(name, prefixes[-1])
    budgets = []
    for share in _SHARES if peaks[-1] < 0.95 * peaks[0] else ():
        budget = int(peaks[-1] + share * (peaks[0] - peaks[-1]))
        ours = fxlens.plan(run, max_peak=budget)
        count = next((count for count, peak in enumerate(peaks) if peak <= budget), None)
        first = None if count is None else _recomputed(name, prefixes[count])
        budgets.append(_Budget(budget, _profiled(name, ours.plan), _recomputed(name, ours.plan), count, first, every))
    return changes, budgets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=_MODELS)
    errors: dict[str, list[float]] = defaultdict(list)
    budgets: list[tuple[str, _Budget]] = []
    print("| model | change | basis | predicted, bytes | profiler, bytes | error |\n|---|---|---|---|---|---|")
    for name in parser.parse_args().names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            measuring = pool.submit(_measure, name)
        if (failure := measuring.exception()) is not None:
            print(f"| {name} | failed with {failure!r:.200} | | | | |", flush=True)
            continue
        changes, own = measuring.result()
        budgets += [(name, budget) for budget in own]
        for title, kind, predicted, measured in changes:
            errors[kind].append(error := predicted / measured - 1)
            print(f"| {name} | {title} | {kind} | {predicted:,} | {measured:,} | {error:+.2%} |", flush=True)
    print("\n| model | budget, bytes | plan's peak | plan, MFLOP | first k | first k, MFLOP | every layer, MFLOP |")
    print("|---|---|---|---|---|---|---|")
    for name, one in budgets:
        costs = [f"{(flops or 0) / 1e6:.1f}" for flops in (one.flops, one.first_flops, one.every_flops)]
        print(f"| {name} | {one.bytes:,} | {one.peak:,} | {costs[0]} | {one.first_layers} | {costs[1]} | {costs[2]} |")
    print()
    for kind, found in errors.items():
        sizes = [abs(error) for error in found]
        within = sum(size <= 0.03 for size in sizes)
        print(
            f"{kind}: {within} of {len(sizes)} within 3%, median {statistics.median(sizes):.2%}, worst {max(sizes):.2%}"
        )
    over = sum(one.peak > one.bytes for _, one in budgets)
    dearer = sum(one.flops > (one.every_flops if one.first_flops is None else one.first_flops) for _, one in budgets)
    print(
        f"Of {len(budgets)} plans for a budget, {over} passed it, and {dearer} recomputed more than the first k layers."
    )


if __name__ == "__main__":
    main()
