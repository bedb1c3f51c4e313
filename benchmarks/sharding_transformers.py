"""Checks healthy parallel transformers, forward and backward, then plants faults in their graphs.

python -m benchmarks.sharding_transformers
"""

import importlib.util
import operator
import random
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import nn
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.dumps import dynamo_text, printed, uploaded
from benchmarks.fake_mesh import fake_mesh, mesh_flag, sharded
from benchmarks.zoo import import_torchvision
from fxlens.model import Graph
from fxlens.model.placements import normalised
from planners import sharding
from planners.findings import Severity

_WIDTH, _HEAD, _VOCABULARY, _BATCH, _LENGTH = 64, 8, 96, 4, 16


class Block(nn.Module):
    """Llama's: RMSNorm, rotary attention and SwiGLU."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.ffn_norm = nn.RMSNorm(_WIDTH), nn.RMSNorm(_WIDTH)
        self.gather_attention, self.gather_ffn = nn.Identity(), nn.Identity()
        self.wq, self.wk, self.wv, self.wo = (nn.Linear(_WIDTH, _WIDTH, bias=False) for _ in range(4))
        self.gate, self.up = nn.Linear(_WIDTH, 2 * _WIDTH), nn.Linear(_WIDTH, 2 * _WIDTH)
        self.down = nn.Linear(2 * _WIDTH, _WIDTH)

    def forward(self, x: Any, angles: Any) -> Any:
        normed = self.gather_attention(self.attention_norm(x))
        q, k, v = (part(normed).unflatten(-1, (-1, _HEAD)).transpose(1, 2) for part in (self.wq, self.wk, self.wv))
        attended = _attention(_rotated(q, angles), _rotated(k, angles), v)
        x = x + self.wo(attended.transpose(1, 2).flatten(2))
        normed = self.gather_ffn(self.ffn_norm(x))
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


def _attention(q: Any, k: Any, v: Any) -> Any:
    """DTensor has no strategy for the CPU's fused kernel, and Dynamo fails on a matmul sharded by batch and head."""
    if q.device_mesh.ndim == 1:
        return torch.softmax(q @ k.transpose(-2, -1) * _HEAD**-0.5, dim=-1) @ v
    local = F.scaled_dot_product_attention(q.to_local(), k.to_local(), v.to_local(), is_causal=True)
    return DTensor.from_local(local, q.device_mesh, q.placements)


def _rotated(x: Any, angles: Any) -> Any:
    first, second = x.chunk(2, dim=-1)
    return x * angles.cos() + torch.cat([-second, first], dim=-1) * angles.sin()


class Decoder(nn.Module):
    def __init__(self, layers: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(_VOCABULARY, _WIDTH)
        self.layers = nn.ModuleList(Block() for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _VOCABULARY, bias=False)

    def forward(self, tokens: Any, angles: Any) -> Any:
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, angles)
        return -torch.log_softmax(self.head(self.norm(x)), dim=-1).mean()


def _replicate_the_rest(model: Any, mesh: Any) -> None:
    for module in model.modules():
        for name, tensor in list(module.named_parameters(recurse=False)):
            if not isinstance(tensor, DTensor):
                setattr(module, name, nn.Parameter(distribute_tensor(tensor, mesh, src_data_rank=None)))


def parallel_decoder(mesh: Any, sequence_parallel: bool, layers: int = 2) -> tuple[Any, ...]:
    """Activations stay DTensors throughout, so that every op is one to check."""
    between = Shard(1) if sequence_parallel else Replicate()
    plan: dict[str, Any] = {
        "embedding": ColwiseParallel(output_layouts=between, use_local_output=False),
        "layers.*.w[qkv]": ColwiseParallel(use_local_output=False),
        "layers.*.gate": ColwiseParallel(use_local_output=False),
        "layers.*.up": ColwiseParallel(use_local_output=False),
        "layers.*.wo": RowwiseParallel(output_layouts=between, use_local_output=False),
        "layers.*.down": RowwiseParallel(output_layouts=between, use_local_output=False),
        "head": ColwiseParallel(input_layouts=between, output_layouts=Replicate(), use_local_output=False),
    }
    if sequence_parallel:
        gather = PrepareModuleInput(input_layouts=Shard(1), desired_input_layouts=Replicate())
        plan |= {"layers.*.*_norm": SequenceParallel(), "norm": SequenceParallel(), "layers.*.gather_*": gather}
    model = parallelize_module(Decoder(layers), mesh, plan, src_data_rank=None)
    _replicate_the_rest(model, mesh)
    return model, torch.zeros(_BATCH, _LENGTH, dtype=torch.long), sharded(mesh, (_LENGTH, _HEAD), Replicate())


def two_dimensional_decoder(mesh: Any) -> tuple[Any, ...]:
    """The batch is sharded over the first mesh dimension, and the weights over the second."""
    model = Decoder()
    activations = [Shard(0), Replicate()]
    for path, module in model.named_modules():
        kind = path.rpartition(".")[2]
        is_column, is_row = kind in ("wq", "wk", "wv", "gate", "up", "head"), kind in ("wo", "down")
        for name, tensor in list(module.named_parameters(recurse=False)):
            placement = Shard(0) if is_column else Shard(1) if is_row and name == "weight" else Replicate()
            setattr(module, name, nn.Parameter(sharded(mesh, tensor.shape, Replicate(), placement)))
        if is_row or kind == "head":
            module.register_forward_hook(lambda _, __, result: result.redistribute(placements=activations))
    tokens = sharded(mesh, (_BATCH, _LENGTH), *activations).long()
    return model, tokens, sharded(mesh, (_LENGTH, _HEAD), Replicate(), Replicate())


def library_llama(mesh: Any) -> tuple[Any, ...]:
    import_torchvision()
    from transformers import LlamaConfig, LlamaModel

    config = LlamaConfig(
        vocab_size=_VOCABULARY, hidden_size=_WIDTH, intermediate_size=128, num_hidden_layers=2, num_attention_heads=8
    )
    config.use_cache = False
    columns = ("self_attn.[qkv]_proj", "mlp.gate_proj", "mlp.up_proj")
    plan: dict[str, Any] = {f"layers.*.{name}": ColwiseParallel() for name in columns}
    plan |= {f"layers.*.{name}": RowwiseParallel() for name in ("self_attn.o_proj", "mlp.down_proj")}
    model = parallelize_module(LlamaModel(config), mesh, plan, src_data_rank=None)
    return lambda tokens: model(tokens).last_hidden_state.sum(), torch.zeros(_BATCH, _LENGTH, dtype=torch.long)


class _Recorder(TorchDispatchMode):
    """No graph of torch.compile's has placements in the backward pass, so this records the ATen ops on DTensors."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = torch.fx.Graph()
        self.nodes: dict[int, Any] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(leaf, DTensor) for leaf in tree_leaves(args)):
            node = self.graph.call_function(func, *tree_map_only(torch.Tensor, self._node, (args, kwargs or {})))
            for at, part in enumerate(result) if isinstance(result, tuple | list) else ():
                self._note(self.graph.call_function(operator.getitem, (node, at)), part)
            self._note(node, result)
        return result

    def _note(self, node: Any, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            node.meta["example_value"] = value
            self.nodes[id(value)] = node
        return node

    def _node(self, tensor: Any) -> Any:
        if id(tensor) in self.nodes:
            return self.nodes[id(tensor)]
        with self.graph.inserting_after(None):
            return self._note(self.graph.placeholder(f"saved_{len(self.nodes)}"), tensor)


class Case(NamedTuple):
    title: str
    graph: Graph


def forward_and_backward(title: str, mesh: Any, model: Any, *inputs: Any) -> Iterator[Case]:
    yield Case(f"{title}, forward", uploaded(dynamo_text(model, *inputs), mesh=mesh_flag(mesh)))
    loss = model(*inputs)
    with _Recorder() as recorder:
        loss.backward()
    recorder.graph.output(None)
    yield Case(f"{title}, backward", uploaded(printed(recorder.graph), mesh=mesh_flag(mesh)))


def healthy_cases() -> list[Case]:
    with fake_mesh(tp=4) as mesh:
        cases = [*forward_and_backward("tensor parallel", mesh, *parallel_decoder(mesh, False))]
        cases += forward_and_backward("sequence parallel", mesh, *parallel_decoder(mesh, True))
        if importlib.util.find_spec("transformers"):
            cases += forward_and_backward("transformers' Llama, tensor parallel", mesh, *library_llama(mesh))
    with fake_mesh(dp=2, tp=4) as mesh:
        return [*cases, *forward_and_backward("dp=2, tp=4", mesh, *two_dimensional_decoder(mesh))]


def planted_faults(cases: list[Case], number: int) -> Iterator[tuple[str, list[list[str]]]]:
    """Changes one placement of one op. Yields that op, and the nodes of each error that is then reported.

    Ops that communicate are left out, since more than one placement is right for them.
    """
    chance = random.Random(0)
    sites = []
    for _, graph in cases:
        busy = {each.node for each in sharding.check(graph).details.transfers if each.cause == "implicit"}
        sites += [
            (graph, at)
            for at, node in enumerate(graph.nodes)
            if node.reads and node.outputs and node.outputs[0].placements
            if busy.isdisjoint([node.name, node.reads[0].value] if node.target == "operator.getitem" else [node.name])
        ]
    for graph, at in chance.sample(sites, number):
        node = graph.nodes[at]
        value = node.outputs[0]
        words = list(normalised(value.placements or ()))
        dim = chance.randrange(len(words))
        choices = ["R", "P(sum)", *(f"S({axis})" for axis in range(len(value.shape or ())))]
        words[dim] = chance.choice([word for word in choices if word != words[dim]])
        wrong = replace(node, outputs=[replace(value, placements=tuple(words))])
        findings = sharding.check(replace(graph, nodes=[*graph.nodes[:at], wrong, *graph.nodes[at + 1 :]])).findings
        yield node.name, [finding.nodes for finding in findings if finding.severity is Severity.ERROR]


def main() -> int:
    cases = healthy_cases()
    print("| graph | ops on DTensors | checked | errors | warnings |\n|---|---|---|---|---|")
    passed = True
    for title, graph in cases:
        result = sharding.check(graph)
        checked, total = result.details.checked_ops, result.details.checked_ops + result.details.unchecked_ops
        errors = sum(finding.severity is Severity.ERROR for finding in result.findings)
        print(f"| {title} | {total} | {checked / total:.1%} | {errors} | {len(result.findings) - errors} |")
        passed = passed and not errors and checked >= 0.95 * total
    outcomes = list(planted_faults(cases, 100))
    found = sum([name] in errors for name, errors in outcomes)
    alone = sum(errors == [[name]] for name, errors in outcomes)
    print(f"\nOf {len(outcomes)} planted faults, {found} were found at their node, {alone} as the only error.")
    return 0 if passed and found == len(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
