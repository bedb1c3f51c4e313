"""The memory of a graph that was split into submodules, as vLLM, SGLang and DDP split theirs.

The submodules are inlined, so that views and writes are followed across calls, and the result is folded back.
"""

from typing import NamedTuple

from msgspec.structs import replace

from fxlens import limits
from fxlens.model import Arg, Edge, Graph, Node, Ref, Seq, references
from fxlens.model.arguments import map_references
from planners.facts.aliasing import picked_item
from planners.memory.profile import Block, curve_of


class Inlined(NamedTuple):
    graph: Graph
    callers: list[int]
    """For each of its nodes, the position of the outer graph's node that it is, or runs within."""
    outer_names: dict[str, str]
    """What the outer graph calls the results of the submodules."""


def inlined(graph: Graph) -> Inlined | None:
    """Returns `graph` with the nodes of the submodules that it calls, or None if it has none of those."""
    if not graph.subgraphs or not any(_body_of(graph, node) for node in graph.nodes):
        return None
    inliner = _Inliner(replace(graph, nodes=[], subgraphs={}, modules={}))
    callers: list[int] = []
    bound: dict[str, Arg] = {}
    inliner.adopt(graph, "")
    for at, node in enumerate(graph.nodes):
        inliner.add(graph, node, "", bound)
        callers += [at] * (len(inliner.flat.nodes) - len(callers))
    results = {arg.name: name for name, arg in reversed(bound.items()) if isinstance(arg, Ref)}
    return Inlined(inliner.flat, callers, {inner: name for inner, name in results.items() if "." in inner})


def folded(blocks: list[Block], flat: Inlined, graph: Graph) -> list[Block]:
    """Moves blocks to the outer graph's positions. What lives within one call becomes one block at that call."""
    callers, calls = flat.callers, {at for at, node in enumerate(graph.nodes) if _body_of(graph, node)}
    needed = [0] * len(graph.nodes)
    for at, size in zip(callers, curve_of(blocks, len(callers)), strict=True):
        needed[at] = max(needed[at], size)
    outer = []
    for block in blocks:
        first, last = callers[block.first] if block.first >= 0 else -1, callers[block.last]
        if first != last or first not in calls or block.kept:
            users = list(dict.fromkeys(callers[user] for user in block.users))
            name = flat.outer_names.get(block.name, block.name)
            outer.append(replace(block, name=name, first=first, last=last, users=users))
    held = curve_of(outer, len(graph.nodes))
    extra = ((at, needed[at] - held[at]) for at in sorted(calls))
    return outer + [Block(f"{graph.nodes[at].name} (inside)", size, at, at) for at, size in extra if size > 0]


def _body_of(graph: Graph, node: Node) -> Graph | None:
    return graph.subgraphs.get(node.target) if node.op == "call_module" else None


class _Inliner:
    def __init__(self, flat: Graph) -> None:
        self.flat = flat

    def adopt(self, graph: Graph, prefix: str) -> None:
        """Takes over what the nodes of `graph` name by their targets."""
        self.flat.subgraphs.update({prefix + key: body for key, body in graph.subgraphs.items()})
        self.flat.modules.update({prefix + key: record for key, record in graph.modules.items()})

    def add(self, graph: Graph, node: Node, prefix: str, bound: dict[str, Arg]) -> None:
        """Adds one node of `graph`. `bound` has what stands for its inputs and for the results of its calls."""

        def resolved(arg: Arg) -> Arg:
            return map_references(arg, lambda ref: bound.get(ref.name, Ref(prefix + ref.name)))

        args, kwargs = list(map(resolved, node.args)), {key: resolved(arg) for key, arg in node.kwargs.items()}
        name, body, item = prefix + node.name, _body_of(graph, node), picked_item(node)
        if (
            body
            and len(self.flat.nodes) < limits.NODES.value
            and (given := _parameters(body, args, kwargs)) is not None
        ):
            bound[node.name] = result = self._run(body, f"{name}.", given)
            self._hold(name, [*given.values(), result])  # The caller has its arguments until the call returns.
        elif item is not None and isinstance(whole := args[0], Seq) and -len(whole.items) <= item < len(whole.items):
            bound[node.name] = whole.items[item]
            self._hold(name, [whole])
        else:
            target = prefix + node.target if node.op in ("get_attr", "call_module") else node.target
            reads = [
                replace(edge, value=read) for edge in node.reads for read in references([resolved(Ref(edge.value))])
            ]
            outputs = [replace(value, name=name) for value in node.outputs]
            changes = {"name": name, "target": target, "args": args, "kwargs": kwargs}
            self.flat.nodes.append(replace(node, reads=reads, outputs=outputs, **changes))

    def _run(self, body: Graph, prefix: str, bound: dict[str, Arg]) -> Arg:
        self.adopt(body, prefix)
        bound = dict(bound)
        for node in body.nodes:
            if node.op == "output" and node.args:
                return map_references(node.args[0], lambda ref: bound.get(ref.name, Ref(prefix + ref.name)))
            if node.op not in ("placeholder", "output"):
                self.add(body, node, prefix, bound)
        return None

    def _hold(self, name: str, held: list[Arg]) -> None:
        """Adds a node that makes nothing, and keeps values alive up to here."""
        self.flat.nodes.append(Node(name, "call_module", reads=[Edge(value) for value in references(held)]))


def _parameters(body: Graph, args: list[Arg], kwargs: dict[str, Arg]) -> dict[str, Arg] | None:
    """Binds a call's arguments to the inputs of its body, unless they do not fit."""
    inputs = [node for node in body.nodes if node.op == "placeholder"]
    given = {node.name: arg for node, arg in zip(inputs, args, strict=False)}
    given |= {node.name: kwargs[node.target] for node in inputs if node.target in kwargs}
    return given if len(given) == len(inputs) == len(args) + len(kwargs) else None
