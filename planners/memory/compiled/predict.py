"""What Inductor would allocate, overwrite and reuse for a scheduler graph in its order."""

from collections.abc import Hashable

from fxlens.model import Graph, Node, Value
from planners.memory.compiled.buffers import Buffer, BufferPlan, call_spans, is_extern, is_nop
from planners.memory.compiled.mix_order import plan_mix_order
from planners.memory.ledger import Ledger
from planners.memory.profile import Block

_FILLS_A_BUFFER = {"ExternKernelOut", "RandomSeeds", "DeviceCopy", "ConcatKernel"}
"""The extern kernels that the wrapper allocates for. The others allocate for themselves."""
_SMALLEST_SHARE = 0.95
"""A result may overwrite an input that is a little larger."""
_CHUNK = 128
LAST_TO_ALWAYS_REUSE = (2, 8)
"""Up to this release, Inductor holds a dead buffer for a later one of its size, whatever that does to the peak."""


def predict(graph: Graph, plan: BufferPlan, ledger: Ledger, estimate: list[int]) -> None:
    """Predicts the wrapper's allocations. `estimate` is Inductor's own curve, by which it decides what to reuse."""
    nodes, buffers, of = graph.nodes, plan.buffers, plan.of
    workspaces = plan_mix_order(graph, plan, ledger)
    starts, ends = call_spans(graph)
    headroom = None if is_at_most(graph, LAST_TO_ALWAYS_REUSE) else Headroom(estimate)
    end = len(nodes) - 1
    born: list[list[tuple[str, Buffer]]] = [[] for _ in range(len(nodes) + 1)]
    for name, buffer in buffers.items():
        born[buffer.first].append((name, buffer))
    alive: dict[str, Block] = {}
    dying: dict[int, list[str]] = {}
    pools: dict[Hashable, list[Block]] = {}
    unaligned = _unaligned(graph)
    blocks = ledger.blocks

    for name, buffer in born.pop():  # The inputs, whose `first` is -1.
        last = end if buffer.kept or not buffer.users else ends[buffer.users[-1]]
        alive[name] = block = buffer.block(name, -1, last)
        blocks.append(block)
    for at, node in enumerate(nodes):
        first, extern = starts[at], is_extern(node)
        for name, buffer in born[at]:
            facts, users = buffer.value.buffer, buffer.users
            old = None
            if buffer.internal and _is_local(node, buffer):
                continue
            if facts and facts.overwritable and not extern:
                old = _overwritten(graph, plan, at, buffer, facts.overwritable, alive)
                if old and old.name in unaligned:
                    unaligned.add(name)
            if old is None:
                if buffer.internal:
                    continue
                if not extern or (facts and facts.type in _FILLS_A_BUFFER):
                    pool = pools.get(_reuse_key(buffer))
                    if pool and (not headroom or headroom.hold(buffer.size or 0, pool[-1].last + 1, at - 1)):
                        old = pool.pop()
            last = end if buffer.kept else ends[users[-1] if users and users[-1] > at else at]
            alive[name] = block = buffer.block(name, first, last)
            if old is not None:
                old.last = first - 1
                block.size, block.reuses = old.size, old.reuses if old.first >= first else old.name
            blocks.append(block)
            if not buffer.kept:
                dying.setdefault(last, []).append(name)
        if at in dying:
            for name in sorted(dying.pop(at)):
                if (dead := alive.pop(name, None)) and name in of and name not in unaligned:
                    pools.setdefault(_reuse_key(buffers[name]), []).append(dead)
    ledger.unknown += [name for name, buffer in buffers.items() if buffer.size is None and not buffer.internal]
    ledger.blocks = [block for block in blocks if block.last >= block.first and block.last >= 0] + workspaces


def is_at_most(graph: Graph, release: tuple[int, int]) -> bool:
    """Whether the graph is known to be from this release of PyTorch or an older one."""
    return graph.torch_at_most is not None and graph.torch_at_most <= release


def _unaligned(graph: Graph) -> set[str]:
    """Returns the buffers that Inductor does not assume to be aligned, and so never reuses.

    They are the inputs on a CPU, and the results of a fallback kernel that reads such a buffer.
    """
    on_cpu = any(value.device == "cpu" for node in graph.nodes[:1] for value in node.outputs)
    found = {value.name for value in graph.inputs if value.device == "cpu" or (value.device is None and on_cpu)}
    for node in graph.nodes:
        if is_extern(node) and node.outputs and (facts := node.outputs[0].buffer):
            inherits = facts.type in ("FallbackKernel", "MultiOutput")
            if facts.unaligned or (inherits and any(edge.value in found for edge in node.reads)):
                found.add(node.outputs[0].name)
    return found


def _is_local(node: Node, internal: Buffer) -> bool:
    """Whether a buffer is a local array.

    Loops that share only their outer loop pass a row on in a local array, which overwrites nothing.
    """
    if node.op != "OuterLoopFusedSchedulerNode":
        return False
    return not any(
        value.buffer and value.buffer.reduction and value.shape == internal.value.shape for value in node.outputs
    )


def _reuse_key(buffer: Buffer) -> Hashable:
    value = buffer.value
    return buffer.size, value.dtype, value.device, _symbolic_part(value)


def _symbolic_part(value: Value) -> Hashable:
    """Returns the symbolic factors of a size.

    Two sizes that are equal only for the present values of the symbols are not the same size.
    """
    if value.shape is None or str not in map(type, value.shape):
        return None
    factors = (factor for size in value.shape if isinstance(size, str) for factor in size.split("*"))
    return tuple(sorted(factor for factor in factors if not factor.strip().isdigit()))


def _overwritten(
    graph: Graph, plan: BufferPlan, at: int, result: Buffer, candidates: list[str], alive: dict[str, Block]
) -> Block | None:
    """Returns the input that dies as `result` is written, and whose storage it takes."""
    new = result.value
    for name in candidates:
        old = plan.buffers.get(name)
        if old is None or name not in alive or old.kept or (old.users[-1] if old.users else old.first) != at:
            continue
        value = old.value
        if (value.dtype, value.device) != (new.dtype, new.device) or old.size is None or result.size is None:
            continue
        if not _SMALLEST_SHARE * old.size <= result.size <= old.size or _symbolic_part(value) != _symbolic_part(new):
            continue
        if old.first < 0 and (old.category != "saved" or name in plan.shared_inputs):
            continue  # Of the inputs, only saved tensors with a storage of their own are donated.
        if old.first >= 0 and is_nop(graph.nodes[graph.index.producer[name]]):
            continue
        if is_at_most(graph, (2, 5)) and (old.first < 0 or _readers(graph.nodes[at], name) > 1):
            continue  # No input was donated yet, and a loop overwrote only what no loop fused with it read.
        if _reads_last(graph.nodes[at], new.name, name):
            return alive.pop(name)
    return None


def _readers(node: Node, name: str) -> int:
    return sum(any(edge.value == name for edge in member.reads) for member in node.members)


def _reads_last(node: Node, result: str, name: str) -> bool:
    """Whether every other member of a fused node that reads `name` is an ancestor of the one that writes `result`."""
    needed = {result}
    for member in reversed(node.members):
        if any(value.name in needed for value in member.outputs):
            needed.update(edge.value for edge in member.reads)
        elif any(edge.value == name for edge in member.reads):
            return False
    return True


class Headroom:
    """Inductor's test for whether a dead buffer may be held for a later one.

    Its estimate by node is raised wherever a buffer is held, and may never pass its first peak.
    """

    def __init__(self, curve: list[int]) -> None:
        self._peak = max(curve, default=0)
        self._chunks = [curve[at : at + _CHUNK] for at in range(0, len(curve), _CHUNK)]
        self._added = [0] * len(self._chunks)
        """Bytes held throughout a chunk, which its entries leave out."""
        self._highest = [max(chunk) for chunk in self._chunks]

    def hold(self, size: int, first: int, last: int) -> bool:
        """Holds `size` bytes over the nodes from `first` to `last`, if they fit."""
        if first > last:
            return True
        room = self._peak - size
        left, right = first // _CHUNK, last // _CHUNK
        if left == right:
            rims = [(left, first % _CHUNK, last % _CHUNK + 1)]
        elif max(self._highest[left + 1 : right], default=0) > room:
            return False
        else:
            rims = [(left, first % _CHUNK, _CHUNK), (right, 0, last % _CHUNK + 1)]
        for index, start, stop in rims:
            if self._highest[index] > room and max(self._chunks[index][start:stop]) + self._added[index] > room:
                return False
        for index, start, stop in rims:
            raised = self._chunks[index][start:stop] = [held + size for held in self._chunks[index][start:stop]]
            self._highest[index] = max(self._highest[index], max(raised) + self._added[index])
        if right > left + 1:
            for totals in (self._added, self._highest):
                totals[left + 1 : right] = [held + size for held in totals[left + 1 : right]]
        return True
