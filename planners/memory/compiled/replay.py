"""Follows the generated wrapper line by line: a storage is alive while a variable holds it."""

from fxlens.model import Graph
from fxlens.model.wrapper import Storage, WrapperInterpreter, WrapperStep
from planners.memory.compiled.buffers import BufferPlan, call_spans, is_nop, is_pick
from planners.memory.ledger import Ledger
from planners.memory.profile import Block


def fits(graph: Graph) -> bool:
    """Whether the wrapper was generated from this graph."""
    values = graph.index.values
    made = [step for step in graph.wrapper if step.action == "allocate" and "buf" in step.name]
    strangers = sum(step.name not in values or values[step.name].dtype not in (None, step.dtype) for step in made)
    return bool(graph.wrapper) and strangers * 10 <= len(made)


def replay(graph: Graph, plan: BufferPlan, ledger: Ledger) -> None:
    _Replay(graph, plan, ledger).run()


class _Replay:
    def __init__(self, graph: Graph, plan: BufferPlan, ledger: Ledger) -> None:
        self._graph, self._plan, self._ledger = graph, plan, ledger
        self._starts, self._ends = call_spans(graph)
        self._interpreter = WrapperInterpreter()
        self._blocks: dict[Storage, Block] = {}
        """The block of the buffer that lives in each storage now."""
        self._done = 0
        """The last node that has run."""

    def run(self) -> None:
        graph, blocks = self._graph, self._blocks
        for step, at in zip(graph.wrapper, _positions(graph, self._starts, self._ends), strict=True):
            first = -1 if step.action == "input" else self._starts[at]
            if _is_call(step):
                self._done = max(self._done, self._ends[at])
            effect = self._interpreter.run(step, self._owners(step))
            for storage in effect.opened:
                blocks[storage] = self._open(storage, first)
            for storage in effect.released:
                blocks[storage].last = max(self._done, blocks[storage].first)
            for storage in effect.held:
                if step.action == "return":
                    blocks[storage].kept, blocks[storage].category = True, "output"
                elif step.action == "reuse":
                    blocks[storage] = self._hand_over(blocks[storage], step.name, first)
                else:
                    blocks[storage].last = len(graph.nodes) - 1
        self._ledger.blocks = [block for block in self._ledger.blocks if block.last >= max(block.first, 0)]

    def _owners(self, step: WrapperStep) -> list[str]:
        """Returns the buffers that an input or a call's result lives in. A resident input lives in none that counts."""
        if step.action != "input" and not _is_call(step):
            return []
        plan = self._plan
        own = [plan.of.get(step.name, step.name)]
        owners = plan.results.get(step.name, own) if _is_call(step) else own
        return [owner for owner in owners if owner in plan.buffers or owner in self._interpreter.buffers]

    def _open(self, storage: Storage, first: int) -> Block:
        if (step := storage.origin).action == "allocate":
            size, device = self._ledger.sizer.of_layout(step.dtype, step.shape, step.stride), step.device
        else:
            buffer = self._plan.buffers[storage.name]
            size, device = buffer.size, buffer.value.device
        if size is None:
            self._ledger.unknown.append(storage.name)
        return self._block(storage.name, size or 0, first, device)

    def _block(self, name: str, size: int, first: int, device: str | None) -> Block:
        block = Block(name, size, first, len(self._graph.nodes) - 1, device=device)
        if buffer := self._plan.buffers.get(name):
            block.users, block.category, block.device = buffer.users, buffer.category, buffer.value.device or device
        self._ledger.blocks.append(block)
        return block

    def _hand_over(self, old: Block, name: str, first: int) -> Block:
        old.last = max(first, old.first) - 1
        block = self._block(name, old.size, old.last + 1, old.device)
        block.reuses = old.reuses if old.first >= first else old.name
        return block


def _positions(graph: Graph, starts: list[int], ends: list[int]) -> list[int]:
    """For each step, a node of the call that it is or that it prepares.

    The buffers that a call is given to fill tell its node. A call that fills none is the next node that runs.
    """
    nodes, producer = graph.nodes, graph.index.producer
    calls: list[tuple[int, int | None]] = []
    filled: int | None = None
    workspaces: set[str] = set()
    for number, step in enumerate(graph.wrapper):
        at = producer.get(step.name) if step.action != "free" else None
        if step.action == "allocate" and at is None:
            workspaces.add(step.name)
        elif _is_call(step) and calls and step.uses and workspaces.issuperset(step.uses):
            at = calls[-1][1]  # It adds up what a mix-order reduction left there, in place of a later node.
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
