"""Builds a run from the recorder's events. It needs no torch, and may be repeated as more events come."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from fxlens.capturing.steps import events as ev
from fxlens.limits import collector_paused
from fxlens.model import Graph, Node, Note, NoteKind, Run, Value
from fxlens.model.calls import called_graph
from fxlens.model.runs import (
    Allocation,
    AllocatorReading,
    Category,
    Execution,
    FailedRequest,
    ModuleCall,
    Span,
    StepPhase,
)
from fxlens.model.swaps import SwapKind

_CATEGORIES: dict[ev.Use, Category] = {
    ev.Use.ACCUMULATED: "gradients",
    ev.Use.COLLECTIVE: "communication",
    ev.Use.GRADIENT: "gradients",
    ev.Use.OPTIMIZER_STATE: "optimizer",
    ev.Use.PARAMETER: "parameters",
    ev.Use.GATHERED: "communication",
}


def assemble(events: Sequence[ev.Event], origin: str, compiled: Sequence[Graph]) -> Graph:
    """Returns the run that `events` describe. `compiled` holds the graphs that its compiled calls may have run."""
    with collector_paused():
        return _Assembly(origin).build(events, compiled)


def _module_paths(named: dict[int, ev.ModuleNamed], trained: Iterable[int], called: Iterable[int]) -> dict[int, str]:
    """The largest model that is trained, or else called, keeps the paths of its `named_modules()`.

    Those of any other begin with its class.
    """
    tiers = [{named[module].root for module in modules} for modules in (trained, called)]
    sizes: Counter[int] = Counter()
    for module in named.values():
        sizes[module.root] += module.parameters
    prefixes: dict[int, str] = {}
    seen: Counter[str] = Counter()
    for root, size in sorted(
        sizes.items(), key=lambda one: (not one[1], *(one[0] not in tier for tier in tiers), -one[1])
    ):
        name = named[root].type.rpartition(".")[2]
        seen[name] += bool(size)  # A loss that is made anew in every step stays one module.
        prefixes[root] = (name if seen[name] < 2 else f"{name}_{seen[name]}") if prefixes else ""
    return {key: ".".join(filter(None, (prefixes[one.root], one.path))) for key, one in named.items()}


class _Assembly:
    def __init__(self, origin: str) -> None:
        self._run = Run("steps", counts_cpu_scratch=True)
        self._graph = Graph("run", "fx", [], run=self._run, origin=origin)
        self._nodes = self._graph.nodes
        self._positions: dict[str, int] = {}
        self._started: list[ev.Started] = []
        self._results: dict[str, ev.Finished] = {}
        self._members: dict[str, list[Node]] = {}
        self._live: dict[str, Allocation] = {}
        self._uses: dict[str, ev.Used] = {}
        self._modules: dict[int, ev.ModuleNamed] = {}
        self._sum: ev.Summed | None = None
        self._calls: list[ev.ModuleCalled] = []
        self._optimizer_steps: list[tuple[int, int | None, int]] = []
        """Where each began and ended, and how many training steps were then complete."""

    def build(self, events: Sequence[ev.Event], compiled: Sequence[Graph]) -> Graph:
        for event in events:
            self._take(event)
        owners = (used.owner for used in self._uses.values() if used.use is ev.Use.GRADIENT)
        trained = (owner for owner in owners if owner is not None)
        paths = _module_paths(self._modules, trained, (called.module for called in self._calls))
        self._complete_nodes(paths)
        self._run.spans = self._spans()
        self._categorise(paths)
        if any(swap.kind is SwapKind.DEVICE for swap in self._run.swaps):
            self._place_on_gpu()
        self._attribute_inner_allocations(compiled, set(paths.values()))
        return self._graph

    def _take(self, event: Any) -> None:
        run, kind, latest = self._run, type(event), max(len(self._nodes) - 1, 0)
        if kind is ev.Started:
            self._positions[event.node.name] = len(self._nodes)
            self._nodes.append(event.node)
            self._started.append(event)
        elif kind is ev.Finished:
            self._results[event.value.name] = event
        elif kind is ev.Allocated:
            earlier = self._live.pop(event.storage, None)
            if event.bytes:
                node = self._positions.get(event.node)
                made = Allocation(event.bytes, event.device, node, storage=event.storage, inner=event.inner)
                run.allocations.append(self._live.setdefault(event.storage, made))
            self._free(earlier, latest)
        elif kind is ev.ScratchTaken:
            self._add_scratch(event)
        elif kind is ev.Freed:
            self._free(freed := self._live.pop(event.storage, None), latest)
            if freed is not None and self._was_added_to(freed, latest):
                freed.freed_before = len(run.allocations) - 1
        elif kind is ev.Summed:
            self._sum = event
        elif kind is ev.Used:
            known = self._uses.get(event.storage, event)
            owner = known.owner if event.owner is None else event.owner
            self._uses[event.storage] = ev.Used(event.storage, max(known.use, event.use), owner)
        elif kind is ev.ModuleCalled:
            self._calls.append(event)
        elif kind is ev.ModuleNamed:
            self._modules[event.module] = event
        elif kind is ev.Communicated:
            event.node.execution = Execution(communication=event.communication)
            self._members.setdefault(event.call, []).append(event.node)
        elif kind is ev.OptimizerBegan:
            self._optimizer_steps.append((len(self._nodes), None, 0))
        elif kind is ev.OptimizerEnded:
            self._optimizer_steps[-1] = self._optimizer_steps[-1][0], len(self._nodes), event.steps
            run.optimizers += event.optimizers
            if run.failed_request is not None:
                wording = f"The program ran out of memory at {self._nodes[run.failed_request.node].name}, and went on."
                self._graph.notes.append(Note.of(NoteKind.REMARK, wording))
                run.failed_request = None
        elif kind is ev.AllocatorRead:
            reading = AllocatorReading(latest, event.device, event.reserved, event.allocated, event.peak_allocated)
            run.allocator.append(reading)
        elif kind is ev.RequestFailed:
            facts = (event.bytes, event.device_free, event.largest_free_block)
            run.failed_request = FailedRequest(latest, event.device, *facts)
        elif kind is ev.SyncsUnseen:
            run.has_unseen_syncs = True
        elif kind is ev.Faked:
            run.is_fake, run.counts_cpu_scratch = True, False
        elif kind is ev.Swapped:
            run.swaps.append(event.swap)
        elif kind is ev.Noted:
            self._graph.notes.append(Note(event.note))
        elif kind is ev.Declared:
            self._graph.declarations, self._graph.rank = event.declarations, event.declarations.rank
            run.world_size = event.world_size

    def _add_scratch(self, taken: ev.ScratchTaken) -> None:
        if taken.bytes is None:
            self._run.counts_cpu_scratch = False
            return
        made = Allocation(taken.bytes, "cpu", node := self._positions[taken.node], category="temporaries")
        made.is_scratch = True
        self._run.allocations.append(made)
        self._free(made, node)

    def _was_added_to(self, freed: Allocation, node: int) -> bool:
        """Whether the unrecorded program would have kept the latest sum in this gradient's memory.

        A sum inside a backward formula or a hook is out of place there too. Its term is of the same autograd node, or
        it has a line of the program.
        """
        made, started = self._run.allocations[-1], self._started[node] if self._started else None
        if self._sum != ev.Summed(freed.storage or "", made.storage or "") or made.node != node or started is None:
            return False
        maker = None if freed.node is None else self._started[freed.node]
        return maker is not None and maker.in_backward and maker.forward != started.forward and not started.node.source

    def _free(self, allocation: Allocation | None, node: int) -> None:
        if allocation is not None:
            allocation.freed_before, allocation.last_node = len(self._run.allocations), node

    def _complete_nodes(self, paths: dict[int, str]) -> None:
        nodes, calls = self._nodes, self._run.module_calls
        places: dict[int | None, int] = {called.call: at for at, called in enumerate(self._calls)}
        for called in self._calls:
            path, kind = paths[called.module], self._modules[called.module].type
            calls.append(ModuleCall(path, kind, len(nodes), 0, places.get(called.parent), called.inputs))
        for at, started in enumerate(self._started):
            node, result = started.node, self._results.get(started.node.name)
            node.outputs = [result.value if result else Value(node.name)]
            call, forward = places.get(started.call), self._positions.get(started.forward or "")
            if call is not None:
                node.module = calls[call].module or None
                calls[call].start, calls[call].stop = min(calls[call].start, at), at + 1
            elif forward is not None:
                node.module, node.source = nodes[forward].module, node.source or nodes[forward].source
            if node.name in self._members:
                node.members = self._members[node.name]
                for member in node.members:
                    member.module, member.source = node.module, node.source
            flops = result.flops if result else None
            facts = (started.compiled, started.communication, started.current_device)
            node.execution = Execution(call, forward, started.recomputed, flops, *facts)
        for inner in reversed(calls):  # A caller comes before what it calls.
            if inner.parent is not None:
                outer = calls[inner.parent]
                outer.start, outer.stop = min(outer.start, inner.start), max(outer.stop, inner.stop)
        for one in calls:
            one.stop = max(one.start, one.stop)

    def _spans(self) -> list[Span]:
        """What lies between a backward pass and the optimizer, such as gradient clipping, counts as the optimizer's."""
        labels: list[tuple[StepPhase, int | None]] = [("setup", None)] * self._first_forward_node()
        backward = [at for at, started in enumerate(self._started) if started.in_backward]
        step = following = 1
        since = len(self._nodes)  # The end of the latest backward pass or optimizer, if no model has run since.

        def label_up_to(stop: int) -> None:
            nonlocal step, since
            for at in range(len(labels), stop):
                started = self._started[at]
                if started.in_backward:
                    since = at + 1
                else:
                    step = following
                    since = since if started.call is None and started.compiled is None else len(self._nodes)
                labels.append(("backward" if started.in_backward else "forward", step))

        for start, stop, complete in self._optimizer_steps:
            stop = len(self._nodes) if stop is None else stop
            if start < stop and self._started[start].in_backward:
                if complete < following:
                    continue  # Of the optimizers that step in gradient hooks, only the last ends the backward pass.
            elif (latest := bisect.bisect_left(backward, stop)) and backward[latest - 1] >= start:
                start = backward[latest - 1] + 1  # The step was given a closure, which ran the model.
            label_up_to(start)
            start = min(start, since)
            step = (labels[start - 1][1] if start else None) or step
            labels[start:] = [("optimizer", step)] * (stop - start)
            since, following = stop, complete + 1
        label_up_to(len(self._nodes))
        spans, start = [], 0
        for (phase, number), run in itertools.groupby(labels):
            spans.append(Span(phase, start, start := start + sum(1 for _ in run), number))
        return spans

    def _first_forward_node(self) -> int:
        """Setup ends at the first module or compiled call, or at the first op that a backward pass goes back to."""
        calls = (at for at, started in enumerate(self._started) if started.call is not None or started.compiled)
        derived = (self._positions.get(started.forward, 0) for started in self._started if started.forward)
        stepping = (start for start, _, _ in self._optimizer_steps[:1])
        return min(itertools.chain(itertools.islice(calls, 1), derived, stepping), default=0)

    def _categorise(self, paths: dict[int, str]) -> None:
        spans = self._run.spans
        starts = [span.start for span in spans]
        for allocation in self._run.allocations:
            used = self._uses.get(allocation.storage or "")
            if used and used.owner is not None:
                allocation.module = paths[used.owner] or None
            if used and used.use in _CATEGORIES:
                allocation.category = _CATEGORIES[used.use]
            elif allocation.node is not None and not allocation.is_scratch:
                at = bisect.bisect_right(starts, allocation.node) - 1
                category = self._by_life(allocation, allocation.node, spans[at], spans[at + 1 : at + 2])
                allocation.category = "communication" if used and category == "temporaries" else category

    def _place_on_gpu(self) -> None:
        """In a fake run `x.device` is the CPU, so what is made there is on the GPU if the model's work uses it."""
        spans = self._run.spans
        setup = spans[0].stop if spans and spans[0].phase == "setup" else 0
        work = {at for span in spans if span.phase in ("backward", "optimizer") for at in range(span.start, span.stop)}
        work |= {at for at, started in enumerate(self._started) if started.call is not None or started.compiled}
        given = {storage for call in self._calls for storage in call.inputs}
        for made in self._run.allocations:
            outlives_setup = made.last_node is None or made.last_node >= setup
            is_state = made.category in _CATEGORIES.values() and outlives_setup
            if is_state or made.node in work or made.storage in given:
                made.device = ev.GPU
        self._follow_to_gpu(setup)

    def _follow_to_gpu(self, start: int) -> None:
        """What is computed from these is there too, such as a loss on the result of a collective."""
        storages = {value.name: value.storage for node in self._nodes for value in node.outputs}
        on_gpu = {made.storage for made in self._run.allocations if made.device == ev.GPU and made.storage}
        for made in self._run.allocations:
            is_open = made.device != ev.GPU and made.node is not None and made.node >= start
            if is_open and any(storages.get(edge.value) in on_gpu for edge in self._nodes[made.node or 0].reads):
                made.device = ev.GPU
                if made.storage:
                    on_gpu.add(made.storage)

    def _by_life(self, allocation: Allocation, node: int, span: Span, following: list[Span]) -> Category:
        last = allocation.last_node
        if span.phase == "setup":
            return "other"
        if self._started[node].recomputed:
            return "activations"
        if span.phase != "forward" or last == node:
            return "temporaries"
        is_dropped = last is not None and last < span.stop - 1
        return "temporaries" if is_dropped and following else "activations"

    def _attribute_inner_allocations(self, compiled: Sequence[Graph], paths: set[str]) -> None:
        """Gives what a compiled call allocates the module and the line of the node, inside its graph, that made it."""
        makers: dict[object, dict[str, Node]] = {}
        for allocation in self._run.allocations:
            if allocation.inner is None or allocation.node is None:
                continue
            outer, call = self._nodes[allocation.node], self._started[allocation.node].compiled
            if call not in makers:
                at = called_graph(compiled, self._graph, outer)
                inside = [] if at is None else compiled[at].nodes
                parts = (part for node in inside for part in (node, *node.members))
                makers[call] = {value.name: part for part in parts for value in part.outputs}
            if maker := makers[call].get(allocation.inner):
                allocation.source = maker.source
                if maker.module and allocation.module is None:
                    allocation.module = _placed(maker.module, outer.module, paths)


def _placed(inner: str, outer: str | None, paths: set[str]) -> str | None:
    """A graph's paths start at the module that was compiled, or at a variable's name, as in `model.layers.0`."""
    words = inner.split(".")
    tails = (".".join(words[at:]) for at in range(len(words)))
    choices = (path for tail in tails for path in ((f"{outer}.{tail}", tail) if outer else (tail,)))
    return next((path for path in choices if path in paths), outer or inner)
