"""What each node does, as far as ordering goes: where it runs, what it touches, and what it waits for."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from fxlens.model import Graph, Node, references
from fxlens.model.runs import COMPILED_CALL, HOST_READS, RESIZE_STORAGE, WAIT_FOR_WORK
from fxlens.ops import FUNCTIONALISED, Effects, argument, declaration_of, op_name
from fxlens.ops.groups import FETCH, INDEXING, MAY_FETCH, OVERWRITES
from fxlens.ops.kinds import DEVICE_SYNCS, Kind, is_sync, is_wait, kind_of, needs_wait, starts_or_awaits_work
from planners.facts.aliasing import storages
from planners.facts.devices import HOST, device_use, is_accelerator, is_non_blocking
from planners.facts.side_effects import accessed_values, declared_writes

Lane = str
"""`host`, `stream 1`, or `group '0'` for the collectives of one process group."""
HOST_LANE = "host"

_SYNC_ARGUMENTS = {
    "record_event": ("event", "stream"),
    "wait_event": ("event", "stream"),
    "sync_dealloc": ("event", "stream"),
    "wait_stream": ("stream", "stream"),
    "synchronize_event": ("event",),
    "synchronize_stream": ("stream",),
}
_TOUCH_NOTHING = ("empty", "new_empty", "record_stream", "set_", "resize_")
_UNTABLED = {"torch.unique", "torch.functional.unique"}


class Blocks(Enum):
    """Whether an op makes the host wait for its stream."""

    NO = auto()
    YES = auto()
    PERHAPS = auto()
    """A possible sync orders accesses, but makes no later sync redundant."""


class Work(Struct, gc=False):
    position: int
    lane: Lane
    reads: list[str]
    writes: list[str]
    """Values, not storages: two slices of one storage may not overlap."""
    host_reads: list[str] = []
    """Scalars and indices in host memory, which the host reads as it launches the op."""
    blocks: Blocks = Blocks.NO
    group: Lane | None = None
    """Set for a collective."""


class Sync(Struct, gc=False):
    position: int
    waiter: Lane
    awaited: Lane | None
    """A stream or an event; None for every stream."""
    explicit: bool = True


class Record(Struct, gc=False):
    position: int
    lane: Lane
    event: Lane


class Wait(Struct, gc=False):
    """Completes the collectives that write these values."""

    position: int
    lane: Lane
    values: list[str]


Step = Work | Sync | Record | Wait


@lru_cache(maxsize=256)
def _stream_lane(stream: int) -> Lane:
    """Names a stream's lane. It is cached, so that all the steps of a stream share one string."""
    return f"stream {stream}"


def steps_of(graph: Graph) -> Iterator[Step]:
    return (_Reader if graph.run is None else _RunReader)(graph).steps()


class _Reader:
    """Turns the nodes of a compiled graph into steps."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._use = device_use(graph)
        self._devices = self._use.of
        self._ordering_bodies = {key for key, body in graph.subgraphs.items() if _orders_work(body)}

    def steps(self) -> Iterator[Step]:
        return self._steps(enumerate(self._graph.nodes))

    def _steps(self, nodes: Iterable[tuple[int, Node]]) -> Iterator[Step]:
        graph = self._graph
        for position, node in nodes:
            if is_sync(node.target) and node.op != "placeholder":
                yield from _sync(position, node)
                continue
            effect = self._use.effect(node)
            stream = _stream_lane(node.stream or 0)
            if is_wait(node.target) or (node.op == "call_method" and node.target == "wait"):
                values = [edge.value for edge in node.reads if edge.keeps_alive]
                yield Wait(position, HOST_LANE if self._on_host(values) else stream, values)
            elif (reads := accessed_values(graph, node, effect)) is None:
                continue
            elif self._ordering_bodies and self._calls_an_ordering_body(node):
                # The body is checked on its own. Out here it may have waited for anything.
                yield Wait(position, stream, reads)
                yield Sync(position, HOST_LANE, None, explicit=False)
                yield Work(position, stream, [], [], blocks=Blocks.PERHAPS)
            else:
                yield self._work(position, node, effect, reads, stream)

    def _work(self, position: int, node: Node, effect: Effects | None, reads: list[str], stream: Lane) -> Work:
        graph, devices = self._graph, self._devices
        declared = declaration_of(node, graph.declarations)
        results, overwritten = self._written(position, node, effect)
        overwritten += _written_by_custom_op(graph, node)
        work = Work(position, stream, reads, [*overwritten, *results])
        if needs_wait(node.target):
            work.group = _group_lane(node)
        if self._on_host([*reads, *work.writes]):
            work.lane = HOST_LANE
            if op_name(node) in OVERWRITES:
                work.reads = [name for name in reads if name not in overwritten]
        elif (ends := self._use.copy_ends(node)) and not (is_accelerator(ends[1]) and is_accelerator(ends[2])):
            work.blocks = self._copy_blocks(node, ends[1], ends[2])
        elif not work.group and (effect is not None or node.target in _UNTABLED):
            work.host_reads = [name for name in reads if devices.get(name) == HOST]
            work.reads = [name for name in reads if devices.get(name) != HOST] if work.host_reads else reads
            work.blocks = self._op_blocks(node, work)
            if not (declared and declared.writes):
                # The host itself fills such results, as it does attention's seed and a packed batch's sizes.
                work.writes = [name for name in work.writes if devices.get(name) != HOST]
        elif not work.group and declared is None:
            is_functionalised = node.target in FUNCTIONALISED
            ready = [storages(graph).parts.get(node.name, {}).get(0)] if is_functionalised else work.writes
            work.writes = [name for name in work.writes if devices.get(name) != HOST or name not in ready]
        if declared and declared.syncs:
            work.blocks = Blocks.YES
        return work

    def _written(self, position: int, node: Node, effect: Effects | None) -> tuple[list[str], list[str]]:
        """Returns the tensors that a node creates, and the older ones that it overwrites."""
        found = storages(self._graph)
        if self._graph.kind == "scheduler":
            picks = (self._graph.nodes[at] for at in self._graph.index.successors[position])
            outputs = chain(node.outputs, *(pick.outputs for pick in picks if pick.target == "MultiOutput"))
            return [value.name for value in outputs], list(found.writes.get(position, ()))
        made = found.parts[node.name].values() if node.name in found.parts else [node.name]
        results = [name for name in made if name in found.owners and found.owners[name][0] == position]
        return results, list(effect.writes) if effect else []

    def _on_host(self, values: list[str]) -> bool:
        if not values or self._devices.get(values[0], HOST) != HOST:  # The quick answer for most of a GPU graph.
            return False
        known = {self._devices.get(name) for name in values}
        # Where every recorded device is the host, so is that of a tensor without a record.
        return known == {HOST} or (known <= {HOST, None} and self._use.recorded == {HOST})

    def _copy_blocks(self, node: Node, source: str | None, target: str | None) -> Blocks:
        if source is None and target is None:
            return Blocks.PERHAPS if op_name(node) in ("copy", "copy_") and not is_non_blocking(node) else Blocks.NO
        # Inductor syncs by itself after a copy to the host. Without both devices, there may be no transfer at all.
        if source is None or target is None or self._graph.kind == "scheduler":
            return Blocks.PERHAPS
        if is_non_blocking(node):
            return Blocks.PERHAPS if self._graph.from_inductor and target == HOST else Blocks.NO
        return Blocks.YES

    def _op_blocks(self, node: Node, work: Work) -> Blocks:
        name = op_name(node)
        values = self._graph.index.values
        fetches = name in FETCH or (name == "where" and len(node.args) + len(node.kwargs) == 1)
        if name == "repeat_interleave" and node.kwargs.get("output_size") is None:
            counts = (
                node.args[0] if len(node.args) == 1 and "repeats" not in node.kwargs else argument(node, 1, "repeats")
            )
            fetches = not set(work.reads).isdisjoint(references([counts]))
        elif name in INDEXING:
            indices = [values[index] for index in references(node.args[1:2]) if index in values]
            fetches = any(
                index.dtype in ("b8", "u8") or (index.name in work.host_reads and index.shape) for index in indices
            )
            if fetches and name not in ("index", "getitem"):  # Assigning a scalar through a mask is a masked fill.
                return Blocks.PERHAPS
        if fetches:
            return Blocks.YES if any(is_accelerator(self._devices.get(name)) for name in work.reads) else Blocks.PERHAPS
        return Blocks.PERHAPS if name in MAY_FETCH and node.op != "call_method" else Blocks.NO

    def _calls_an_ordering_body(self, node: Node) -> bool:
        index, nodes = self._graph.index, self._graph.nodes
        needed = (nodes[index.producer[edge.value]] for edge in node.reads if edge.value in index.producer)
        return any(other.target in self._ordering_bodies for other in (node, *needed))


class _RunReader(_Reader):
    """Reads a recorded step. Where PyTorch may have waited unseen, it is taken to have."""

    def steps(self) -> Iterator[Step]:
        collectives: dict[Lane, None] = {}
        for position, node in enumerate(self._graph.nodes):
            stream = _stream_lane(node.stream or 0)
            reads = [edge.value for edge in node.reads if edge.keeps_alive]
            if node.target == COMPILED_CALL:
                yield Wait(position, HOST_LANE if self._on_host(reads) else stream, reads)
                yield self._compiled_call(position, node, reads, stream)
            elif node.target in HOST_READS:
                yield Work(position, HOST_LANE if self._on_host(reads) else stream, reads, [], blocks=Blocks.PERHAPS)
            elif node.target == RESIZE_STORAGE:  # It gives other memory, to which no earlier access matters.
                yield Sync(position, stream, None, explicit=False)
            elif node.target == WAIT_FOR_WORK:
                yield from (Sync(position, stream, event, explicit=False) for event in collectives)
            elif op_name(node) == "lift_fresh" and is_accelerator(self._devices.get(node.name)):
                yield Work(position, stream, [], [], blocks=Blocks.PERHAPS)  # `torch.tensor` waits for its copy.
            elif not op_name(node).startswith(_TOUCH_NOTHING):
                for step in self._steps([(position, node)]):
                    # A library syncs whether or not that is needed this time.
                    yield replace(step, explicit=False) if isinstance(step, Sync) else step
                if (kind := kind_of(node.target)).awaited_by == "work":
                    collectives[event := f"event of the collectives on {stream}"] = None
                    yield Record(position, stream, event)
                    if kind.collective == "barrier":
                        yield Sync(position, HOST_LANE, stream, explicit=False)

    def _compiled_call(self, position: int, node: Node, reads: list[str], stream: Lane) -> Work:
        """Leaves out the host tensors of a call on a device, since its own graph is checked for those."""
        results, _ = self._written(position, node, None)
        if self._on_host([*reads, *results]):
            return Work(position, HOST_LANE, reads, results)
        on_device = ([name for name in names if is_accelerator(self._devices.get(name))] for names in (reads, results))
        return Work(position, stream, next(on_device), next(on_device))


def _written_by_custom_op(graph: Graph, node: Node) -> Iterator[str]:
    if node.target in FUNCTIONALISED:
        # In the program, and again once Inductor has compiled it, the op writes its bases in place.
        return references([node.kwargs.get("_all_bases")])
    return declared_writes(graph, node)


def _group_lane(collective: Node) -> Lane:
    op = kind_of(collective.target)
    if op.kind is Kind.TRANSFER:
        return "transfers"
    given = dict(zip(op.parameters, collective.args, strict=False)) | collective.kwargs
    name = given.get("group_name")
    return f"group {name!r}" if isinstance(name, str) else "collectives"


def _sync(position: int, node: Node) -> Iterator[Step]:
    name = node.target.split(".")[1]
    kinds = _SYNC_ARGUMENTS.get(name, ())
    numbers = [*node.args, *node.kwargs.values()][: len(kinds)]
    if name == "synchronize_device" or node.target in DEVICE_SYNCS:
        # A bare torch.cuda.synchronize() is traced as device 0 on every rank, so the device says nothing.
        yield Sync(position, HOST_LANE, None)
    elif len(numbers) < len(kinds) or not all(type(number) is int for number in numbers):
        yield Sync(position, HOST_LANE, None, explicit=False)
    elif kinds:
        lanes = [f"{kind} {number}" for kind, number in zip(kinds, numbers, strict=True)]
        if name == "record_event":
            yield Record(position, lanes[1], lanes[0])
        elif name == "wait_stream":
            yield Sync(position, lanes[0], lanes[1])
        else:
            yield Sync(position, lanes[1] if len(lanes) > 1 else HOST_LANE, lanes[0])


def _orders_work(body: Graph) -> bool:
    targets = device_use(body).targets
    has_sync = any(map(starts_or_awaits_work, targets))
    fetches = any(not FETCH.isdisjoint(target.split(".")) for target in targets)
    return has_sync or fetches or len(device_use(body).recorded) > 1 or any(map(_orders_work, body.subgraphs.values()))
