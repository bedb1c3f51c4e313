"""Writes a sharding plan from a live AutoParallel optimizer. That package is never imported."""

import json
import os
from pathlib import Path
from typing import Any


def save_sharding_plan(optimizer: Any, path: str | os.PathLike[str]) -> None:
    """Writes each node's candidate strategies, the solver's choice and the cluster links, for `fxlens check`.

    `optimizer` is an `AutoParallel` inside its `with` block, or its `sharding_optimizer`. It need not have solved.
    """
    optimizer = getattr(optimizer, "sharding_optimizer", optimizer)
    for needed in ("mesh", "nodes", "strats", "cluster_links", "_all_input_nodes"):
        if not hasattr(optimizer, needed):
            raise TypeError(f"{type(optimizer).__name__} is not AutoParallel's ShardingOptimizer: it has no {needed}.")
    nodes = list(optimizer.nodes)
    # A key is (node, argument, strategy, the producer's strategy), all by index.
    chosen = {key[0]: key[2] for key in getattr(optimizer, "selected_keys", None) or ()}
    names = optimizer.mesh.mesh_dim_names
    plan = {
        "format": "sharding-plan",
        "version": 1,
        "mesh": {"shape": list(optimizer.mesh.shape), "dim_names": list(names) if names else None},
        "nodes": [_entry(optimizer, node, chosen.get(at)) for at, node in enumerate(nodes) if node.op != "output"],
        "cluster_links": {nodes[key[0]].name: nodes[root[0]].name for key, root in optimizer.cluster_links.items()},
    }
    Path(path).write_text(json.dumps(plan) + "\n", encoding="utf-8")


def _entry(optimizer: Any, node: Any, chosen: int | None) -> dict[str, Any]:
    inputs = [producer.name for producer in optimizer._all_input_nodes(node)]
    value = node.meta.get("val", node.meta.get("tensor_meta"))
    is_tensor = hasattr(value, "shape") and hasattr(value, "dtype")
    return {
        "name": node.name,
        "op": str(node.target) if node.op == "call_function" else node.op,
        "inputs": inputs,
        "shape": [size if isinstance(size, int) else str(size) for size in value.shape] if is_tensor else None,
        "dtype": str(value.dtype).removeprefix("torch.") if is_tensor else None,
        "module": _module(node),
        "strategies": [
            {
                "inputs": [_spelled(spec) for spec in strategy.input_specs or ()] if inputs else [],
                "output": _spelled(strategy.output_specs),
            }
            for strategy in optimizer.strats[node].strategies
        ],
        "chosen": chosen,
    }


def _spelled(spec: Any) -> Any:
    if isinstance(spec, tuple | list):
        return [_spelled(part) for part in spec]
    return "".join(map(str, spec.placements)) if hasattr(spec, "placements") else None


def _module(node: Any) -> str | None:
    from fxlens.capturing.provenance import module_of  # It imports torch.

    parameter = getattr(node.meta.get("desc"), "target", None)
    if isinstance(parameter, str):
        return parameter.rpartition(".")[0] or None
    return module_of(node)
