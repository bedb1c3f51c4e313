"""Breaks PyTorch's live graphs as a faulty pass would, and has PyTorch write them out."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any
from unittest import mock

import networkx as nx
from torch._inductor.dependencies import StarDep
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.fx import GraphModule
from torch.utils._ordered_set import OrderedSet

from benchmarks.sweep import files
from benchmarks.sweep.live import example_of, waits_for
from benchmarks.sweep.truth import Fault

STRUCTURAL = ("cycle", "self-loop", "use-before-def", "dangling-input")
_KEEP_A_BROKEN_GRAPH = ("fxlens.save", "print_readable", "str(graph)", "gm.code", "pickle", "torch.save")
_KEEP_PLACEMENTS = ("fxlens.save", "print_readable")


def plant_in_fx(module: Any, rule: str, title: str, folder: Path, chance: Random) -> Fault:
    if rule == "placement-mismatch":
        with _misplaced(module, chance) as name:
            return Fault(rule, [name], title, files.write(module, _KEEP_PLACEMENTS, folder / f"{title}-{rule}")[0])
    broken = GraphModule(module, copy.deepcopy(module.graph))
    nodes = _break_fx(broken.graph, rule, chance)
    broken.recompile()
    return Fault(rule, nodes, title, files.write(broken, _KEEP_A_BROKEN_GRAPH, folder / f"{title}-{rule}")[0])


def plant_in_scheduler(nodes: list[Any], rule: str, title: str, folder: Path, chance: Random) -> Fault:
    """The compile goes on with these nodes, so they are left as they were."""
    by_name = {node.get_name(): node for node in nodes}
    needs = waits_for(nodes)
    first, last, expected = _site(needs, rule, chance, lambda name: bool(by_name[name].get_buffer_names()))
    order, dependencies = list(needs), by_name[first].unmet_dependencies
    if rule in ("cycle", "self-loop"):
        added = StarDep(next(iter(by_name[last].get_buffer_names())))
        by_name[first].unmet_dependencies = OrderedSet([*dependencies, added])
    elif rule == "use-before-def":
        order.remove(last)
        order.insert(order.index(first), last)
    else:
        order.remove(first)
    broken = [by_name[name] for name in order]
    written = files.write(broken, ("fxlens.save", "ir_post_fusion.txt"), folder / f"{title}-{rule}")[0]
    by_name[first].unmet_dependencies = dependencies
    return Fault(rule, expected, title, written)


def _break_fx(graph: Any, rule: str, chance: Random) -> list[str]:
    by_name = {node.name: node for node in graph.nodes}
    needs = {name: [each.name for each in node.all_input_nodes] for name, node in by_name.items()}
    first, last, expected = _site(needs, rule, chance, lambda name: by_name[name].op.startswith("call_"))
    producer, user = by_name[first], by_name[last]
    if rule in ("cycle", "self-loop"):
        producer.replace_input_with(producer.all_input_nodes[0], user)
    elif rule == "use-before-def":
        producer.prepend(user)
    else:
        producer.users.clear()
        graph.erase_node(producer)
    return expected


def _site(
    needs: dict[str, list[str]], rule: str, chance: Random, fits: Callable[[str], bool]
) -> tuple[str, str, list[str]]:
    """A node, one that depends on it, and the nodes that the finding must name."""
    position = {name: at for at, name in enumerate(needs)}
    users = nx.DiGraph((producer, user) for user, producers in needs.items() for producer in producers)
    links = [(max(producers, key=position.__getitem__), user) for user, producers in needs.items() if producers]
    links = [(first, last) for first, last in links if needs[first] and fits(first) and fits(last)]
    if rule == "dangling-input":
        links = [(first, last) for first, last in links if users.out_degree(first) == 1]
    first, last = chance.choice(links)
    if rule == "cycle":
        near = nx.single_source_shortest_path_length(users, last, cutoff=3)
        last = chance.choice([name for name in near if fits(name)])
        return first, last, sorted({first, last} | nx.descendants(users, first) & nx.ancestors(users, last))
    if rule == "self-loop":
        return first, first, [first]
    return first, last, [last] if rule == "dangling-input" else sorted([first, last])


@contextmanager
def _misplaced(module: Any, chance: Random) -> Iterator[str]:
    """Records the result of a sharded linear layer as replicated. Under checkpointing, that is in a subgraph."""
    nodes = [node for part in module.modules() if isinstance(part, GraphModule) for node in part.graph.nodes]
    linears = [node for node in nodes if "linear" in str(node.target) and isinstance(example_of(node), DTensor)]
    node = chance.choice([node for node in linears if not example_of(node).placements[0].is_replicate()])
    right = example_of(node)
    spec = DTensorSpec(right.device_mesh, (Replicate(),), right._spec.tensor_meta)
    with mock.patch.dict(node.meta, example_value=DTensor(right._local_tensor.detach(), spec, requires_grad=False)):
        yield node.name
