"""Notes the facts of PyTorch's live graphs, without the help of fxlens."""

from typing import Any

import torch
from torch._inductor import memory
from torch._inductor.virtualized import V
from torch.fx import GraphModule
from torch.utils._dtype_abbrs import dtype_abbrs
from torch.utils._pytree import tree_leaves

from benchmarks.sweep.truth import LiveGraph


def example_of(node: Any) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def hint(size: Any) -> Any:
    """Unlike `int(size)`, this adds no guard."""
    return size.node.hint if isinstance(size, torch.SymInt | torch.SymFloat) else size


def hints(sizes: Any) -> tuple[Any, ...]:
    return tuple(map(hint, sizes))


def fx_facts(module: Any, stage: str, phase: str | None) -> LiveGraph:
    nodes = list(module.graph.nodes)
    live = LiveGraph(stage, phase, {node.name: [each.name for each in node.all_input_nodes] for node in nodes})
    examples = {node.name: example_of(node) for node in nodes if node.op != "output"}
    for name, example in examples.items():
        if isinstance(example, torch.Tensor) and None not in hints(example.shape):
            live.tensors[name] = dtype_abbrs[example.dtype], hints(example.shape)
    for example in tree_leaves(examples):
        for size in example.shape if isinstance(example, torch.Tensor) else [example]:
            if isinstance(size, torch.SymInt) and not live.dims:
                live.dims = _symbols(size.node.shape_env)
    bodies = ((name, body) for name, body in module.named_children() if isinstance(body, GraphModule))
    live.subgraphs = {name: len(body.graph.nodes) for name, body in bodies}
    typed = [_typed(examples[node.name]) for node in nodes if node.op == "placeholder"]
    typed += [
        f"{node.name}={_typed(examples[node.name])}"
        for node in nodes
        if node.op == "get_attr" and node.name in live.tensors
    ]
    live.inputs = ",".join(typed)
    return live


def scheduler_facts(nodes: list[Any], stage: str, phase: str) -> LiveGraph:
    live = LiveGraph(stage, phase, waits_for(nodes), dims=_symbols(V.graph.sizevars.shape_env))
    if stage != "pre_fusion":
        inputs = memory.get_freeable_input_buf(nodes, set(V.graph.graph_inputs))
        live.inductor_peak_bytes = memory.estimate_peak_memory(nodes, inputs, set(V.graph.get_output_names()))[0]
    return live


def waits_for(nodes: list[Any]) -> dict[str, list[str]]:
    producers = {buffer: node.get_name() for node in nodes for buffer in node.get_buffer_names()}
    return {
        node.get_name(): sorted({producers[dep.name] for dep in node.unmet_dependencies if dep.name in producers})
        for node in nodes
    }


def _symbols(shape_env: Any) -> dict[str, int]:
    return {str(symbol): int(size) for symbol, size in shape_env.backed_var_to_val.items() if symbol.is_integer}


def _typed(example: Any) -> str:
    if isinstance(example, torch.Tensor):
        strides = list(hints(example.stride())) if example.ndim else ""
        return f"{dtype_abbrs[example.dtype]}{list(hints(example.shape))}{strides}"
    return str(hint(example)) if isinstance(example, int | float | torch.SymInt | torch.SymFloat) else "None"
