"""Builds a torch.fx graph from a record. Nothing in a record is evaluated or imported."""

import keyword
import operator
import re
from typing import Any

import torch

Nodes = dict[str, torch.fx.Node]


def opaque(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError("This stands in for a kernel, a module or an op that torch does not have.")


def resolve(op: str, target: str) -> Any:
    """Looks up a target among operators and tensor functions only, so that it cannot name anything else."""
    *path, name = target.split(".")
    if op == "call_function" and path == ["operator"]:
        arithmetic = r"i?(add|sub|mul|truediv|floordiv|pow|matmul|mod)|neg|and_|or_|[gs]etitem|[lg][te]|eq|ne"
        return getattr(operator, name) if re.fullmatch(arithmetic, name) else opaque
    is_op = op == "call_function" and re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*){2}", target, flags=re.ASCII)
    if is_op and torch._C._dispatch_has_kernel("::".join(path) + ("" if name == "default" else f".{name}")):
        return getattr(getattr(getattr(torch.ops, path[0]), path[1]), name)
    found: Any = torch
    for part in ["Tensor", name] if op == "call_method" else [*path[1:], name] if path[:1] == ["torch"] else ["?"]:
        found = getattr(found, part, None) if part in dir(found) else None
    allowed = torch.overrides.get_overridable_functions().values()
    return found if any(found is function for group in allowed for function in group) else opaque


def argument(arg: Any, nodes: Nodes) -> Any:
    if isinstance(arg, list | tuple):
        return type(arg)(argument(item, nodes) for item in arg)
    if not isinstance(arg, dict):
        return arg
    if "node" in arg:  # What nothing produces becomes a node of another graph.
        return nodes.get(arg["node"]) or torch.fx.Graph().placeholder(re.sub(r"\W|^(?=\d)", "_", arg["node"]))
    if "constant" in arg:
        known = {"inf": torch.inf, "-inf": -torch.inf, "nan": torch.nan, "Ellipsis": ...}
        value = vars(torch).get(arg["constant"].removeprefix("torch."))
        is_plain = isinstance(value, torch.dtype | torch.layout | torch.memory_format)
        return value if is_plain else known.get(arg["constant"], arg["constant"])
    args, kwargs = argument(arg["args"], nodes), {key: argument(item, nodes) for key, item in arg["kwargs"].items()}
    if arg["call"] in ("device", "torch.device"):
        return torch.device(*args, **kwargs)
    return slice(*args) if arg["call"] == "slice" else (arg["call"], *args, *kwargs.values())


def rebuild(record: dict[str, Any]) -> Nodes:
    """Rebuilds an FX graph. Arguments are set in a second round, because a broken graph reads nodes that come later."""
    graph, nodes = torch.fx.Graph(), {}
    for row in record["nodes"]:
        name, target = re.sub(r"\W|^(?=\d)", "_", row["name"], flags=re.ASCII), row.get("target", "")
        if row["op"] in ("placeholder", "get_attr", "output"):
            node = graph.create_node("output" if row["op"] == "output" else "placeholder", name, name=name)
        else:
            node = graph.create_node("call_function", resolve(row["op"], target), name=name)
        node.meta |= {"target": target, **row, "graph": record}
        if "shape" in row and "dtype" in row:
            node.meta["val"] = torch.empty(row["shape"], dtype=getattr(torch, row["dtype"]), device="meta")
        nodes[row["name"]] = node
    for node in nodes.values():
        keywords = {key: arg for key, arg in node.meta.get("kwargs", {}).items() if not keyword.iskeyword(key)}
        node.args = tuple(argument(node.meta.get("args", []), nodes))
        node.kwargs = {key: argument(arg, nodes) for key, arg in keywords.items() if key.isidentifier()}
    return nodes


def in_order(nodes: Nodes) -> list[torch.fx.Node]:
    """Returns the nodes in the graph's present order, with any fix applied."""
    return list(next(iter(nodes.values())).graph.nodes) if nodes else []


def op_of(node: torch.fx.Node) -> str:
    """Returns an op's short name, such as `all_reduce` for `_c10d_functional.all_reduce_.default`."""
    parts = node.meta.get("target", str(node.target)).split(".")
    return str(parts[1] if len(parts) == 3 and parts[0] != "torch" else parts[-1]).rstrip("_")


def check_pattern(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    """Plain torch has no check for this rule, so this asks only whether the reported nodes are still there."""
    present = [name for name in names if name in nodes and nodes[name] in in_order(nodes)]
    assert present != names, f"{names} are as fxlens reported them; run `fxlens check` to judge a changed graph"
