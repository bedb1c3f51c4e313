"""Writes data/sharding: Dynamo's graphs of programs on DTensors, and the logs of ranks that disagree.

truth.json has, for each graph, the collectives that CommDebugMode saw inside each node as the graph ran.
"""

import contextlib
import io
import logging
import re
import shutil
from unittest import mock

import torch
import torch.distributed._functional_collectives as collectives
import torch.nn.functional as F
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module

from benchmarks.fake_mesh import fake_group, fake_mesh, mesh_flag, sharded
from tests.corpus import SHARDING
from tests.corpus.writing import write, write_truth
from tests.planners.tools.ordering.inductor_truth import schedule

R = Replicate()


def two_layers(x, up, down):
    hidden = torch.relu(x @ up)
    partial = hidden @ down
    whole = partial.redistribute(placements=x.placements)
    return torch.tanh(whole) + x


def two_layer_inputs(mesh, hidden=64):
    return sharded(mesh, (8, 32), R), sharded(mesh, (32, hidden), Shard(1)), sharded(mesh, (hidden, 32), Shard(0))


def uneven_shards(mesh):
    return two_layers, *two_layer_inputs(mesh, hidden=10)


def dp_tp(mesh):
    def step(x, up, down):
        out = two_layers(x, up, down.redistribute(placements=[R, Shard(0)]))
        return out.sum().redistribute(placements=[R, R])

    x, up = sharded(mesh, (8, 32), Shard(0), R), sharded(mesh, (32, 64), R, Shard(1))
    return step, x, up, sharded(mesh, (64, 32), Shard(0), Shard(0))


def tp_attention(mesh):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.key, self.value, self.out = (nn.Linear(32, 32, bias=False) for _ in range(4))

        def forward(self, x):
            q, k, v = (layer(x).view(1, 6, 8, 4).transpose(1, 2) for layer in (self.query, self.key, self.value))
            weights = torch.softmax(q @ k.transpose(-2, -1) * 0.5, dim=-1)
            return self.out((weights @ v).transpose(1, 2).reshape(1, 6, 32))

    plan = {name: ColwiseParallel(use_local_output=False) for name in ("query", "key", "value")}
    return parallelize_module(Attention(), mesh, plan | {"out": RowwiseParallel()}), torch.randn(1, 6, 32)


def sequence_parallel(mesh):
    class NormedMlp(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.LayerNorm(32)
            self.mlp = nn.ModuleDict({"up": nn.Linear(32, 64), "down": nn.Linear(64, 32)})

        def forward(self, x):
            return x + self.mlp.down(F.gelu(self.mlp.up(self.norm(x))))

    plan = {
        "norm": SequenceParallel(),
        "mlp.up": ColwiseParallel(input_layouts=Shard(1)),
        "mlp.down": RowwiseParallel(output_layouts=Shard(1)),
    }
    return parallelize_module(NormedMlp(), mesh, plan), torch.randn(2, 4, 32)


def partial_handled(mesh):
    """Partial sums are added, scaled, unwrapped and wrapped again. Each nonlinear op comes after a reduction."""

    def step(x, first, second):
        local = ((x @ first + x @ second) * 0.5).to_local()
        reduced = collectives.all_reduce(local, "sum", x.device_mesh)
        wrapped = DTensor.from_local(local * 2.0, x.device_mesh, [Partial()], run_check=False)
        return torch.relu(reduced), torch.sigmoid(wrapped.redistribute(placements=[R]))

    return step, sharded(mesh, (8, 32), Shard(1)), *(sharded(mesh, (32, 16), Shard(0)) for _ in range(2))


def implicit_redistribution(mesh):
    def step(x, up, down):
        scores = x @ up
        weights = torch.softmax(scores, dim=-1)
        activated = torch.relu(scores @ down)
        return weights, activated

    return step, *two_layer_inputs(mesh)


def unreduced_partial(mesh):
    def step(x, up, down):
        local = (torch.relu(x @ up) @ down).to_local()
        return torch.tanh(local)

    return step, *two_layer_inputs(mesh)


class Watched(torch.fx.Interpreter):
    def __init__(self, module):
        super().__init__(module)
        self.collectives = {}

    def run_node(self, node):
        with CommDebugMode() as mode:
            value = super().run_node(node)
        if ran := [op.__name__ for op, count in mode.get_comm_counts().items() for _ in range(count)]:
            self.collectives[node.name] = ran
        return value


def watched(function, *arguments):
    runs = []

    def backend(module, _):
        runs.append(Watched(module))
        return runs[-1].run

    torch.compile(function, backend=backend, fullgraph=True, dynamic=False)(*arguments)
    return runs[0]


def graphs():
    """Writes each graph, and yields its name and its truth."""
    programs = uneven_shards, tp_attention, sequence_parallel, partial_handled, implicit_redistribution
    for program in (*programs, unreduced_partial, dp_tp):
        with fake_mesh(**{"dp": 2} if program is dp_tp else {}, tp=4) as mesh:
            run, detailed = watched(*program(mesh)), program is tp_attention
            text = run.module.print_readable(False, include_stride=detailed, include_device=detailed)
        write(SHARDING / f"{program.__name__}.txt", text)
        yield program.__name__, {"mesh": mesh_flag(mesh), "collectives": run.collectives}


def write_dropped_all_reduce():
    """The fault of a pass that erases a redistribute, and records the partial sum as replicated."""
    with fake_mesh(tp=4) as mesh:
        module = watched(two_layers, *two_layer_inputs(mesh)).module
        nodes = {node.name: node for node in module.graph.nodes}
        nodes["partial"].meta["example_value"] = nodes["whole"].meta["example_value"]
        nodes["whole"].replace_all_uses_with(nodes["partial"])
        module.graph.erase_node(nodes["whole"])
        write(SHARDING / "dropped_all_reduce.txt", module.print_readable(False))


@contextlib.contextmanager
def post_grad_log():
    torch._logging.set_logs(post_grad_graphs=True)
    (handler,) = logging.getLogger("torch._inductor").handlers
    with mock.patch.object(handler, "stream", io.StringIO()) as stream:
        yield stream
    torch._logging.set_logs()


def write_rank_log(rank, fault):
    """Rank 1 swaps the last two collectives, or gathers one row more."""
    own = fault if rank == 1 else None

    def step(x, tokens):
        total = collectives.all_reduce(x @ x.t(), "sum", world).relu()
        if own == "swapped":
            peak = collectives.all_reduce(x.amax(dim=0), "max", world) + 1
            gathered = collectives.all_gather_single(tokens, 0, world) * 2
        else:
            gathered = collectives.all_gather_single(tokens, 0, world) * 2
            peak = collectives.all_reduce(x.amax(dim=0), "max", world) + 1
        return total, gathered, peak

    with fake_group(2, rank) as world, post_grad_log() as log:
        schedule(step, torch.randn(8, 16), torch.randn(5 if own == "unequal" else 4, 16))
    lines = [line for line in log.getvalue().splitlines(keepends=True) if "[__post_grad_graphs]" in line]
    # A fixed time and process id keep the file the same from run to run. Its name must not give the rank away.
    text = re.sub(r"\d{4} [\d:.]{15} \d+", f"0101 00:00:00.000000 {1000 + rank}", "".join(lines))
    write(SHARDING / f"ranks_{fault}" / f"worker_{'ab'[rank]}.log", text)


def main():
    shutil.rmtree(SHARDING, ignore_errors=True)
    write_truth(SHARDING, dict(graphs()))
    write_dropped_all_reduce()
    for fault in ("swapped", "unequal"):
        for rank in range(2):
            write_rank_log(rank, fault)


if __name__ == "__main__":
    main()
