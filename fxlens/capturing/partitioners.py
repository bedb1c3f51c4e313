"""Records which node a partitioner put in which partition, from before it rewrites the graph."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from fxlens.capturing.fx_passes import calling_pass
from fxlens.capturing.patching import Call, Hook, Steps
from fxlens.capturing.scopes import Scope, Scopes

_PASSES = "torch.fx.passes"
_UNSPLIT = ("placeholder", "get_attr", "output")
"""The opcodes of the nodes that a splitter hands to each partition that needs them, however they are labelled."""

Assignment = Mapping[Any, object]
"""The partition of each live node that has one."""


class Partitioners(threading.local):
    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._is_running = False

    def hooks(self) -> list[Hook]:
        observers: dict[str, Callable[[str, Call], Steps]] = {
            "split_module:split_module": self._split_module,
            "split_module:split_module_simple": self._split_by_table,
            "split_utils:split_by_tags": self._split_by_tags,
            "infra.partitioner:CapabilityBasedPartitioner.fuse_partitions": self._fuse_partitions,
            "utils.fuser_utils:fuse_by_partitions": self._fuse_by_partitions,
            "utils.fuser_utils:fuse_as_graphmodule": self._fuse_one,
        }
        return [
            Hook([f"{_PASSES}.{place}"], partial(observer, place.partition(":")[2]), imported_by_name=True)
            for place, observer in observers.items()
        ]

    def _split_module(self, name: str, call: Call) -> Steps:
        """Reads the partitions that PyTorch notes on the nodes.

        The callback may have state, so it is not asked again.
        """
        module = _argument(call, 0, "m")
        nodes = list(module.graph.nodes)
        for node in nodes:
            vars(node).pop("_fx_partition", None)  # An earlier split's.
        yield from self._watch(name, call, module, lambda: {n: getattr(n, "_fx_partition", None) for n in nodes})

    def _split_by_table(self, name: str, call: Call) -> Steps:
        table = {node: to for node, to in _argument(call, 1, "node_to_partition").items() if node.op not in _UNSPLIT}
        yield from self._watch(name, call, _argument(call, 0, "m"), lambda: table)

    def _split_by_tags(self, name: str, call: Call) -> Steps:
        module = _argument(call, 0, "gm")
        tags = {node: getattr(node, "tag", None) for node in module.graph.nodes if node.op not in _UNSPLIT}
        yield from self._watch(name, call, module, lambda: tags)

    def _fuse_partitions(self, name: str, call: Call) -> Steps:
        given = list(enumerate(_listed(_argument(call, 1, "partitions"))))
        has_ids = len({partition.id for _, partition in given} - {None}) == len(given)
        found = {node: partition.id if has_ids else number for number, partition in given for node in partition.nodes}
        yield from self._watch("fuse_partitions", call, call.args[0].graph_module, lambda: found)

    def _fuse_by_partitions(self, name: str, call: Call) -> Steps:
        given = _listed(_argument(call, 1, "partitions"))
        found = {node: number for number, partition in enumerate(given) for node in partition}
        yield from self._watch(name, call, _argument(call, 0, "gm"), lambda: found)

    def _fuse_one(self, name: str, call: Call) -> Steps:
        """Records only a refusal. ExecuTorch and others call this once for each partition, and it changes nothing."""
        is_nested = self._is_running
        yield
        if isinstance(call.error, Exception) and not is_nested:
            found = dict.fromkeys(_argument(call, 1, "nodes"), _argument(call, 2, "module_name"))
            for _ in self._watch(name, call, _argument(call, 0, "gm"), lambda: found):
                pass

    def _watch(self, name: str, call: Call, module: Any, assignment: Callable[[], Assignment]) -> Steps:
        if self._is_running:
            return
        scopes, outer = self._scopes, self._scopes.innermost
        # With no stage, the graph is compared with no other of its compile: it may be any part or copy of them.
        graph = scopes.copy(Scope(module, name, None, None, outer.compile_id if outer else None))
        nodes, recorded = list(module.graph.nodes), scopes.unchanged_copy(module)
        self._is_running = True
        try:
            yield
        finally:
            self._is_running = False
        if recorded and not any(node.partition for node in recorded.nodes):
            graph = recorded
        elif call.error is None and calling_pass() is None:
            return  # PyTorch splits graphs for its own ends.
        found = assignment()
        for live, node in zip(nodes, graph.nodes, strict=True):
            node.partition = None if found.get(live) is None else str(found[live])
        if graph is recorded:
            scopes.recording.changed()
        else:
            scopes.add(graph)
        if isinstance(call.error, Exception):
            scopes.blame(graph, call.error)


def _argument(call: Call, position: int, name: str) -> Any:
    return call.args[position] if position < len(call.args) else call.kwargs[name]


def _listed(partitions: Any) -> list[Any]:
    """Returns nothing for an iterator, which would be used up before PyTorch saw it."""
    return [] if iter(partitions) is partitions else list(partitions)
