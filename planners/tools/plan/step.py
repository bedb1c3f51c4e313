"""A recorded run in the form that changes work on: blocks of one device's memory, each with a time of birth and death.

Time is a node's position plus a fraction, so that a change can put new blocks between two recorded ones.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from fxlens.model import Graph, Value
from fxlens.model.runs import RESIZE_STORAGE, Allocation, Category, Execution, ModuleCall, Span
from fxlens.ops import effects, op_key
from planners.memory.runs.holders import module_of
from planners.memory.runs.profile import RunMemory

FOREVER = math.inf
OWN = 0.25
"""A node's own blocks are made from this fraction on. The time before it is free for work that a change adds."""
END = 0.9
"""The fraction at which a node is over, and what it was the last to need is freed."""
_UNKNOWN = Execution()


class CannotPredict(Exception):
    """The change does not apply to this run. The text is a sentence that says why."""


class Block(Struct, gc=False):
    bytes: int
    born: float
    dies: float
    category: Category
    module: str | None = None
    value: Value | None = None
    """The tensor that it was made for."""

    @property
    def node(self) -> int:
        """The node that made it, or -1 if it is older than the record."""
        return math.floor(self.born)


class Effect(NamedTuple):
    """What a change does. Recorded blocks keep their places in `blocks`, with no bytes if they are gone."""

    blocks: list[Block]
    lines: list[str]
    """Python to paste."""
    extra_flops: int | None = 0
    estimate: str | None = None
    """Why the figure is only an estimate, as a clause."""
    notes: Sequence[str] = ()


class Step:
    """The facts about a recorded run that several changes need."""

    def __init__(self, graph: Graph, memory: RunMemory) -> None:
        assert graph.run is not None
        self.graph, self.run, self.memory = graph, graph.run, memory
        self.device = memory.accelerator_peak.device
        self.executions = [node.execution or _UNKNOWN for node in graph.nodes]
        self.values = {value.name: value for node in graph.nodes for value in node.outputs}
        self._span_starts = [span.start for span in self.run.spans]
        self._lives: dict[str | None, list[int]] = defaultdict(list)
        self.blocks: list[Block] = []
        self.made_by: dict[int, list[int]] = defaultdict(list)
        """For each node, the blocks of its tensors."""
        self.scratch: dict[int, list[int]] = defaultdict(list)
        """For each node, the blocks that its kernels took while they ran."""
        for made, born, dies in _timed(self.run.allocations):
            if made.device == self.device:
                self._lives[made.storage].append(len(self.blocks))
                (self.scratch if made.is_scratch else self.made_by)[math.floor(born)].append(len(self.blocks))
                value = self.values.get(made.storage or "")
                self.blocks.append(Block(made.bytes, born, dies, made.category, module_of(graph, made), value))

    def span_at(self, time: float) -> Span | None:
        at = bisect_right(self._span_starts, time) - 1
        return self.run.spans[at] if at >= 0 and time < self.run.spans[at].stop else None

    def phase_at(self, time: float) -> str | None:
        return span.phase if (span := self.span_at(time)) else None

    def spans(self, phase: str) -> list[Span]:
        return [span for span in self.run.spans if span.phase == phase]

    def made_in(self, start: int, stop: int) -> list[int]:
        return [block for at in range(start, stop) for block in self.made_by.get(at, ())]

    def block_of(self, storage: str | None, node: int) -> int | None:
        """The block that holds a storage when a node runs. A storage that is resized has one for each size."""
        lives = self._lives.get(storage, ()) if storage else ()
        return next((at for at in reversed(lives) if self.blocks[at].born < node + 1), None)

    def block_under(self, name: str, node: int) -> int | None:
        return self.block_of(value.storage, node) if (value := self.values.get(name)) else None

    @cached_property
    def reads(self) -> list[list[int]]:
        """For each node, the blocks under its arguments."""
        found = (
            (self.block_under(edge.value, at) for edge in node.reads if edge.keeps_alive)
            for at, node in enumerate(self.graph.nodes)
        )
        return [[block for block in blocks if block is not None] for blocks in found]

    @cached_property
    def readers(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for at, blocks in enumerate(self.reads):
            for block in blocks:
                found[block].append(at)
        return found

    def writes(self, block: int, start: int, stop: int) -> bool:
        """Whether a node of that stretch overwrites the block in place."""
        done = ((at, effects(self.graph.nodes[at])) for at in self.readers.get(block, ()) if start <= at < stop)
        return any(self.block_under(name, at) == block for at, one in done if one for name in one.writes)

    @cached_property
    def backward_of(self) -> dict[int, list[int]]:
        """For each forward node, the nodes that compute its gradients."""
        found = defaultdict(list)
        for at, execution in enumerate(self.executions):
            if execution.forward is not None:
                found[execution.forward].append(at)
        return found

    @cached_property
    def calls(self) -> dict[str, list[ModuleCall]]:
        """The calls of each module in forward, by path. A checkpoint's second calls are left out."""
        found = defaultdict(list)
        for call in self.run.module_calls:
            if call.start < call.stop and self.phase_at(call.start) == "forward":
                found[call.module].append(call)
        return dict(found)

    def calls_around(self, node: int) -> Iterator[ModuleCall]:
        """The innermost first."""
        at = self.executions[node].call
        while at is not None:
            yield (call := self.run.module_calls[at])
            at = call.parent if call.parent is not None and call.parent < at else None

    @cached_property
    def layers(self) -> list[str]:
        """The model's repeated layers in the order of their first calls: the outermost modules that are numbered.

        In a model that numbers none, they are the outermost modules with children whose class occurs more than once.
        """
        repeated = [path for path in self.calls if path.rpartition(".")[2].isdecimal()]
        if not repeated:
            with_children = {parent for path in self.calls for parent in parents(path)}
            types = {path: calls[0].type for path, calls in self.calls.items() if path in with_children}
            counts = Counter(types.values())
            repeated = [path for path, kind in types.items() if counts[kind] > 1]
        known = set(repeated)
        return [path for path in repeated if known.isdisjoint(parents(path))]

    @cached_property
    def last_step(self) -> int | None:
        """The last step that has a backward pass. Costs are those of this step."""
        return next((span.step for span in reversed(self.spans("backward"))), None)

    def in_last_step(self, node: int) -> bool:
        return (span := self.span_at(node)) is not None and span.step == self.last_step

    @cached_property
    def flops(self) -> int:
        return sum(one.flops or 0 for at, one in enumerate(self.executions) if one.flops and self.in_last_step(at))

    @cached_property
    def is_fully_sharded(self) -> bool:
        return any(node.target == RESIZE_STORAGE for node in self.graph.nodes)

    @cached_property
    def has_convolutions(self) -> bool:
        return any(op_key(node.target) == "aten.convolution" for node in self.graph.nodes)

    @cached_property
    def is_compiled(self) -> bool:
        return any(one.compiled and one.compiled.phase == "backward" for one in self.executions)

    @cached_property
    def is_in_ddp(self) -> bool:
        return any(call.type.endswith("DataParallel") for call in self.calls.get("", ())[:1])

    @cached_property
    def model_type(self) -> str:
        """The class of what the lines to paste call `model`. Trainers add DDP themselves, so it is the inner model."""
        return calls[0].type if (calls := self.calls.get("module" if self.is_in_ddp else "")) else ""

    def path_in_model(self, path: str) -> str:
        outermost, _, rest = path.partition(".")
        return rest if self.is_in_ddp and outermost == "module" else path

    def allocations(self, blocks: Sequence[Block]) -> list[Allocation]:
        """Gives blocks the form from which `planners.memory.runs.usage` computes peaks and curves."""
        ordered = sorted((block for block in blocks if block.bytes and block.born < block.dies), key=lambda b: b.born)
        deaths = np.searchsorted([block.born for block in ordered], [block.dies for block in ordered]).tolist()
        last = len(self.graph.nodes) - 1
        found = []
        for block, before in zip(ordered, deaths, strict=True):
            made = Allocation(block.bytes, self.device, min(block.node, last) if block.node >= 0 else None)
            made.category, made.module = block.category, block.module
            if block.dies != FOREVER:
                made.freed_before, made.last_node = before, min(math.floor(block.dies), last)
            found.append(made)
        return found


def _timed(allocations: Sequence[Allocation]) -> Iterator[tuple[Allocation, float, float]]:
    counts = Counter(made.node for made in allocations)
    seen: Counter[int | None] = Counter()
    births = []
    for made in allocations:
        births.append((-1 if made.node is None else made.node) + OWN + 0.5 * seen[made.node] / counts[made.node])
        seen[made.node] += 1
    for made, born in zip(allocations, births, strict=True):
        dies = FOREVER if made.last_node is None else made.last_node + END
        if made.freed_before is not None and made.freed_before < len(births):
            dies = min(dies, births[made.freed_before])
        yield made, born, dies


def parents(path: str) -> list[str]:
    """The paths of the modules around one, without the model itself.

    >>> parents("layers.0.mlp")
    ['layers', 'layers.0']
    """
    words = path.split(".")
    return [".".join(words[:depth]) for depth in range(1, len(words))]


def for_each_module(paths: Iterable[str], *body: str) -> list[str]:
    """Writes a loop whose `body` sees each of those modules as `module`. The paths are always string literals."""
    rows = [""]
    for path in paths:
        if rows[-1] and len(rows[-1]) + len(path) > 88:
            rows.append("")
        rows[-1] += f"{path!r}, "
    rows = [row.rstrip() for row in rows]
    head = [f"for name in [{rows[0].rstrip(',')}]:"] if len(rows) == 1 else ["for name in [", *_indented(rows), "]:"]
    return [*head, *_indented(["module = model.get_submodule(name)", *body])]


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]
