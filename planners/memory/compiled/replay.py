"""Follows the generated wrapper line by line: a storage is alive while a variable holds it."""

from dataclasses import dataclass

from fxlens.model import Graph
from fxlens.model.wrapper import WrapperStep
from planners.memory.compiled.buffers import BufferPlan
from planners.memory.compiled.calls import call_spans, is_nop, is_pick
from planners.memory.ledger import Ledger
from planners.memory.profile import Block


def fits(graph: Graph) -> bool:
    """Whether the wrapper was generated from this graph."""
    values = graph.index.values
    made = [step for step in graph.wrapper if step.action == "allocate" and step.name.startswith("buf")]
    strangers = sum(step.name not in values or values[step.name].dtype not in (None, step.dtype) for step in made)
    return bool(graph.wrapper) and strangers * 10 <= len(made)


@dataclass(slots=True)
class _Storage:
    block: Block
    holders: int = 0


def replay(graph: Graph, plan: BufferPlan, ledger: Ledger) -> None:
    _Replay(graph, plan, ledger).run()


class _Replay:
    def __init__(self, graph: Graph, plan: BufferPlan, ledger: Ledger) -> None:
        self._graph, self._plan, self._ledger = graph, plan, ledger
        self._starts, self._ends = call_spans(graph)
        self._held: dict[str, list[_Storage]] = {}
        """By variable."""
        self._storages: dict[str, _Storage] = {}
        """By the name of each buffer that has lived in it."""
        self._done = 0
        """The last node that has run."""

    def run(self) -> None:
        graph, plan = self._graph, self._plan
        for step, at in zip(graph.wrapper, _positions(graph, self._starts, self._ends), strict=True):
            name, first = step.name, self._starts[at]
            match step.action:
                case "input":
                    owner = plan.of.get(name, name)
                    self._bind(name, self._of_buffer(owner, -1) if owner in plan.buffers else [])
                case "allocate":
                    size = self._ledger.sizer.of_layout(step.dtype, step.shape, step.stride)
                    self._bind(name, [self._open(name, size, first, step.device)])
                case "view":
                    self._bind(name, self._held.get(step.uses[0], []))
                case "reuse":
                    self._bind(name, self._held.get(step.uses[0], []))
                    for storage in self._held[name]:
                        self._hand_over(storage, name, first)
                case "call" | "pick":
                    self._done = max(self._done, self._ends[at])
                    if name and name not in step.uses:
                        self._bind(name, self._returned(name, first))
                case "free":
                    self._bind(name, [])
                case "return":
                    for storage in (storage for result in step.uses for storage in self._held.get(result, [])):
                        storage.block.kept, storage.block.category = True, "output"
        self._ledger.blocks = [block for block in self._ledger.blocks if block.last >= max(block.first, 0)]

    def _returned(self, name: str, first: int) -> list[_Storage]:
        owners = self._plan.results.get(name, [self._plan.of.get(name, name)])
        return [storage for owner in owners for storage in self._of_buffer(owner, first)]

    def _of_buffer(self, name: str, first: int) -> list[_Storage]:
        if name not in self._storages and (buffer := self._plan.buffers.get(name)):
            self._open(name, buffer.size, first, buffer.value.device)
        return [self._storages[name]] if name in self._storages else []

    def _open(self, name: str, size: int | None, first: int, device: str | None) -> _Storage:
        if size is None:
            self._ledger.unknown.append(name)
        storage = self._storages[name] = _Storage(self._block(name, size or 0, first, device))
        return storage

    def _block(self, name: str, size: int, first: int, device: str | None) -> Block:
        block = Block(name, size, first, len(self._graph.nodes) - 1, device=device)
        if buffer := self._plan.buffers.get(name):
            block.users, block.category, block.device = buffer.users, buffer.category, buffer.value.device or device
        self._ledger.blocks.append(block)
        return block

    def _hand_over(self, storage: _Storage, name: str, first: int) -> None:
        old = storage.block
        old.last = max(first, old.first) - 1
        storage.block = self._block(name, old.size, old.last + 1, old.device)
        storage.block.reuses = old.reuses if old.first >= first else old.name
        self._storages[name] = storage

    def _bind(self, variable: str, held: list[_Storage]) -> None:
        for storage in held:
            storage.holders += 1
            storage.block.last = len(self._graph.nodes) - 1
        for storage in self._held.get(variable, []):
            storage.holders -= 1
            if not storage.holders:
                storage.block.last = max(self._done, storage.block.first)
        self._held[variable] = held


def _positions(graph: Graph, starts: list[int], ends: list[int]) -> list[int]:
    """For each step, a node of the call that it is or that it prepares.

    The buffers that a call is given to fill tell its node. A call that fills none is the next node that runs.
    """
    nodes, producer = graph.nodes, graph.index.producer
    calls: list[tuple[int, int | None]] = []
    filled: int | None = None
    for number, step in enumerate(graph.wrapper):
        at = producer.get(step.name) if step.action != "free" else None
        if at is not None and not is_nop(nodes[at]):
            filled = at if filled is None or _is_call(step) else max(filled, at)
        if _is_call(step):
            calls.append((number, filled))
            filled = None

    limits, limit = [], len(nodes) - 1
    for _, filled in reversed(calls):
        limits.append(limit)
        limit = limit if filled is None else starts[filled] - 1
    positions: list[int] = []
    previous = -1
    for number, at in calls:
        limit = limits.pop()
        if at is None:
            at = previous + 1
            while at <= limit and (is_nop(nodes[at]) or is_pick(nodes[at])):
                at += 1
            at = at if at <= limit else max(previous, 0)
        positions += [at] * (number + 1 - len(positions))
        previous = ends[at]
    return positions + [len(nodes) - 1] * (len(graph.wrapper) - len(positions))


def _is_call(step: WrapperStep) -> bool:
    return step.action in ("call", "pick")
