"""Runs random programs on real DTensors, and compares what happened with what fxlens says about their dumps.

python -m benchmarks.sharding_differential [--programs 2000] [--first-seed 0]
"""

import argparse
import gc
import logging
import operator
import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.debug import CommDebugMode

from benchmarks.dumps import printed, uploaded
from benchmarks.fake_mesh import fake_mesh, mesh_flag, sharded
from fxlens.model.placements import normalised
from planners import sharding
from planners.findings import Severity

MESHES = ({"tp": 4}, {"dp": 2, "tp": 2}, {"tp": 3}, {"tp": 8}, {"dp": 2, "tp": 4}, {"tp": 2})
_SIZES = (8, 8, 12, 16, 10, 3)
_OPS_IN_A_PROGRAM = 4
_BATCH = 100
# On a CPU mesh an all-to-all falls back to an all-gather.
_AS_COUNTED = {
    "all-gather": "all_gather_into_tensor",
    "all-to-all": "all_gather_into_tensor",
    "all-reduce": "all_reduce",
    "reduce-scatter": "reduce_scatter_tensor",
}


class _Meter(CommDebugMode):
    """Also adds up the bytes that are handed to collectives."""

    input_bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "_c10d_functional" and func.overloadpacket.__name__ in _AS_COUNTED.values():
            self.input_bytes += args[0].numel() * args[0].element_size()
        return super().__torch_dispatch__(func, types, args, kwargs)


class Program:
    """An FX graph that is run as it grows. An op that DTensor refuses is left out."""

    def __init__(self, seed: int, mesh: Any) -> None:
        self.random, self.mesh, self.graph = random.Random(seed), mesh, torch.fx.Graph()
        self.values: dict[Any, Any] = {}
        self.traffic: dict[str, tuple[Counter[str], int]] = {}
        latest = self.input(tuple(self.random.choices(_SIZES, k=self.random.choice((2, 2, 3, 3, 4)))))
        for _ in range(_OPS_IN_A_PROGRAM):
            result = self.run(*self.random.choice(_OPS)(self, latest))
            if result is not None and isinstance(self.values[result], tuple | list):
                result = self.run(operator.getitem, result, 0)
            if result is not None and self.values[result].ndim > 1 and self.values[result].is_floating_point():
                latest = result
        self.graph.output(latest)

    def shape(self, node: Any) -> tuple[int, ...]:
        return tuple(self.values[node].shape)

    def dim(self, node: Any) -> int:
        return self.random.randrange(-len(self.shape(node)), len(self.shape(node)))

    def placements(self, ndim: int) -> list[Any]:
        choices = [Replicate(), *map(Shard, range(ndim))]
        return [self.random.choice(choices) for _ in range(self.mesh.ndim)]

    def input(self, shape: tuple[int, ...], dtype: Any = torch.float32) -> Any:
        placements = self.placements(len(shape))
        value = sharded(self.mesh, shape, *placements).to(dtype)
        if dtype.is_floating_point and self.random.random() < 0.3:
            partial = [Partial() if each.is_replicate() else each for each in placements]
            value = DTensor.from_local(value.to_local(), self.mesh, partial, shape=value.shape, stride=value.stride())
        with self.graph.inserting_before(
            next((n for n in self.graph.nodes if n.op != "placeholder"), self.graph._root)
        ):
            node = self.graph.placeholder(f"input_{len(self.values)}")
        self.values[node] = value
        return node

    def run(self, target: Any, *args: Any) -> Any:
        live = torch.fx.node.map_arg(args, self.values.__getitem__)
        try:
            with _Meter() as meter:
                value = getattr(live[0], target)(*live[1:]) if isinstance(target, str) else target(*live)
        except (RuntimeError, AssertionError, ValueError, IndexError, TypeError):
            return None
        node = (self.graph.call_method if isinstance(target, str) else self.graph.call_function)(target, args)
        self.values[node] = value
        counts = Counter({str(op).rpartition(".")[2]: number for op, number in meter.get_comm_counts().items()})
        self.traffic[node.name] = counts, meter.input_bytes
        return node

    def text(self, with_placements: bool) -> str:
        for node, value in self.values.items():
            if isinstance(value, DTensor):
                plain = torch.empty(value.shape, dtype=value.dtype, device="meta")
                node.meta["example_value"] = value if with_placements else plain
        return printed(self.graph)


def _binary(program: Program, x: Any) -> tuple[Any, ...]:
    shape = program.shape(x)
    other = program.input(program.random.choice((shape, shape, shape[-1:], (*shape[:-1], 1))))
    target = program.random.choice((operator.add, operator.sub, operator.mul, operator.truediv, torch.maximum))
    return target, *program.random.sample((x, other), 2)


def _linear(program: Program, x: Any) -> tuple[Any, ...]:
    width = program.random.choice(_SIZES)
    bias = program.input((width,)) if program.random.random() < 0.5 else None
    return F.linear, x, program.input((width, program.shape(x)[-1])), bias


def _matmul(program: Program, x: Any) -> tuple[Any, ...]:
    batch = program.random.choice(((), program.shape(x)[:-2]))
    return operator.matmul, x, program.input((*batch, program.shape(x)[-1], program.random.choice(_SIZES)))


_OPS: list[Callable[[Program, Any], tuple[Any, ...]]] = [
    *[_binary, _linear, _matmul] * 3,
    *[lambda p, x: ("redistribute", x, None, p.placements(len(p.shape(x))))] * 3,
    lambda p, x: (p.random.choice((torch.relu, torch.tanh, F.gelu, F.silu, torch.neg, torch.exp, torch.clone)), x),
    lambda p, x: (p.random.choice((operator.mul, operator.add, operator.truediv, operator.pow)), x, 2.0),
    lambda p, x: (p.random.choice((torch.softmax, torch.log_softmax, torch.cumsum)), x, p.dim(x)),
    lambda p, x: (p.random.choice(("sum", "mean", "amax", "max")), x, p.dim(x), p.random.random() < 0.5),
    lambda p, x: ("norm", x, 2, p.dim(x), True),
    lambda p, x: ("transpose", x, p.dim(x), p.dim(x)),
    lambda p, x: ("permute", x, p.random.sample(range(len(p.shape(x))), len(p.shape(x)))),
    lambda p, x: ("reshape", x, (-1, p.shape(x)[-1])),
    lambda p, x: ("reshape", x, (*p.shape(x)[:-1], -1, 2)),
    lambda p, x: ("unsqueeze", x, p.dim(x)),
    lambda p, x: ("chunk", x, 2, p.dim(x)),
    lambda p, x: ("sort", x, p.dim(x)),
    lambda p, x: (operator.getitem, x, (slice(None), slice(0, 2))),
    lambda p, x: (p.random.choice((torch.cat, torch.stack)), [x, p.input(p.shape(x))], p.dim(x)),
    lambda p, x: (F.layer_norm, x, p.shape(x)[-1:], p.input(p.shape(x)[-1:])),
    lambda p, x: (F.embedding, p.input((8, 4), torch.int64), p.input((16, 8))),
    lambda p, x: ("contiguous", x),
    lambda p, x: ("to", x, torch.float32),
]


@dataclass
class Tally:
    programs: int = 0
    ops: int = 0
    collectives: int = 0
    unchecked: int = 0
    differences: list[str] = field(default_factory=list)


def compare(seed: int, mesh: Any, tally: Tally) -> None:
    """Once from the dump with placements, and once from a dump without, given only the inputs' placements."""
    program = Program(seed, mesh)
    truth = {
        node.name: normalised(tuple(map(str, value.placements)))
        for node, value in program.values.items()
        if isinstance(value, DTensor)
    }
    inputs = {name: "".join(words) for name, words in truth.items() if name.startswith("input_")}
    recorded = sharding.check(uploaded(program.text(True), mesh=mesh_flag(mesh)))
    derived = sharding.check(uploaded(program.text(False), mesh=mesh_flag(mesh), placements=inputs))
    found = [f"false alarm: {f.message}" for f in recorded.findings + derived.findings if f.severity is Severity.ERROR]
    for mode, details in (("recorded", recorded.details), ("derived", derived.details)):
        skipped = {name for entry in details.unchecked for name in entry.nodes}
        tally.unchecked += len(skipped)
        for name in program.traffic.keys() - skipped:
            counts, size = program.traffic[name]
            ours = [transfer for transfer in details.transfers if transfer.node == name]
            if (said := Counter(_AS_COUNTED[transfer.collective] for transfer in ours)) != counts:
                found.append(f"{mode} {name}: collectives {dict(said)}, not {dict(counts)}")
            elif all(t.collective != "all-to-all" for t in ours) and sum(t.input_bytes for t in ours) != size:
                found.append(f"{mode} {name}: {sum(t.input_bytes for t in ours)} bytes, not {size}")
            if mode == "derived" and name in truth and normalised(details.placements.get(name, ())) != truth[name]:
                found.append(f"{name}: placements {details.placements.get(name)}, not {truth[name]}")
    tally.programs += 1
    tally.ops += len(program.traffic)
    tally.collectives += sum(counts.total() for counts, _ in program.traffic.values())
    tally.differences += [f"seed {seed}, mesh {mesh_flag(mesh)}: {difference}" for difference in found]


def run(seeds: range, tally: Tally) -> Tally:
    """A seed always meets the same mesh."""
    for at, sizes in enumerate(MESHES):
        with warnings.catch_warnings(action="ignore"), fake_mesh(**sizes) as mesh:
            for seed in seeds:
                if seed % len(MESHES) == at:
                    compare(seed, mesh, tally)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)
    gc.freeze()
    seeds, tally = range(arguments.first_seed, arguments.first_seed + arguments.programs), Tally()
    for start in range(0, len(seeds), _BATCH):
        known = len(tally.differences)
        run(seeds[start : start + _BATCH], tally)
        print(*tally.differences[known:], f"{tally.programs} programs done", sep="\n", file=sys.stderr, flush=True)
    print("| programs | ops | collectives | ops not checked, of twice as many | differences |\n|---|---|---|---|---|")
    print(f"| {tally.programs} | {tally.ops} | {tally.collectives} | {tally.unchecked} | {len(tally.differences)} |")
    return 1 if tally.differences else 0


if __name__ == "__main__":
    sys.exit(main())
