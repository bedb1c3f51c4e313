from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from fxlens.model import Graph, Node, Ref, references
from fxlens.ops import FUNCTIONALISED, op_name
from fxlens.ops.groups import TRITON_LAUNCHES
from fxlens.wording import listed
from planners.dependency.assumed_views import doubt, qualified
from planners.dependency.contents import MOST_COMPARED, Contents, Read, counterparts
from planners.dependency.missed_writes import missed_writes
from planners.dependency.structure import Structure
from planners.dependency.triton_kernels import known_writes, possible_writes
from planners.facts.orders import nearest_valid
from planners.findings import Finding, Gap, MarkedEdge, NotChecked, Severity, rule

_RULE = "unsafe-mutation"


@rule(_RULE, Severity.ERROR)
def unsafe_mutation(
    before: Graph, after: Graph, same: Mapping[str, str] | None, gaps: list[NotChecked]
) -> Iterator[Finding]:
    """A pass made an op write in place, or made two values share storage, while the old contents are still needed: a
    later node reads them or a view of them, they are returned or saved for backward, or they are the caller's. It is
    found by comparing an FX graph with the stage before, so a write that the program itself makes is never reported.
    The reverse counts too: a pass dropped a write that is still needed, or merged two reads across one. In a graph
    without shapes, a write to the result of a cast is only a warning, since the cast may have made a copy.

    Why it matters: nothing raises, and the result is wrong.

    Fix: write in place only if no later node reads the value or any view of it, and it is not an input or output of
    the graph. Remove a copy, or merge two equal values, only if nothing writes to either afterwards.
    """
    if after.kind != "fx" or not (Contents.has_writes(after) or Contents.has_writes(before)):
        return
    graphs = [graph for graph in map(_as_it_will_run, (before, after)) if graph]
    if len(graphs) < 2:
        return  # A cycle, which has its own finding.
    known = known_writes(before, after)
    change = _Change(Contents(graphs[0], known), Contents(graphs[1], known), same)
    findings = list(_findings(change))
    yield from findings
    if capped := change.new.capped:
        reason = f"Each read of {listed(capped)} was compared with only the latest {MOST_COMPARED} writes before it."
        gaps.append(NotChecked("dependency", reason, kind=Gap.CAP))
    if (possible := possible_writes(before, known)) != known:
        worst = _Change(Contents(graphs[0], possible), Contents(graphs[1], possible), same)
        reported = {name for finding in findings for name in finding.nodes}
        if unsure := [finding for finding in _findings(worst) if reported.isdisjoint(finding.nodes)]:
            reason = (
                f"The change around {listed(unsure[0].nodes)} is unsafe if a Triton kernel writes to the tensor that "
                "it is given there. These graphs do not say which arguments a kernel writes, so check that yourself."
            )
            gaps.append(NotChecked("dependency", reason, kind=Gap.UNKNOWN_OP))


def _findings(change: "_Change") -> Iterator[Finding]:
    victims: dict[int, list[Read]] = {}
    for read in change.new.reads_after_writes():
        for writer in (writer for writer in read.writers if change.is_spoiled(read, writer)):
            victims.setdefault(writer, []).append(read)
    for writer in change.new.written:
        if not change.wrote_before(writer) and (operand := change.new.read_while_writing(writer)):
            victims.setdefault(writer, []).append(operand)
    for writer in change.new.written:
        if reads := victims.get(writer):
            yield _overwritten(change, writer, reads)
        elif spoiled := change.spoiled_input(writer):
            yield _overwritten_input(change, writer, *spoiled)
    if change.old.written:
        yield from missed_writes(change.old, change.new, change.was)


def _as_it_will_run(graph: Graph) -> Graph | None:
    """Sorts a graph that a pass left unsorted, as Inductor goes on to do. Returns None if it has a cycle."""
    structure = Structure(graph)
    if not (structure.backward or structure.self_loops):
        return graph
    order = nearest_valid(graph.index.predecessors, range(len(graph.nodes)))
    return replace(graph, nodes=[graph.nodes[at] for at in order]) if order else None


class _Change:
    """Two versions of a graph. Nodes are known by their positions."""

    def __init__(self, old: Contents, new: Contents, same: Mapping[str, str] | None) -> None:
        self.old, self.new = old, new
        self.was = counterparts(old, new, same)
        self._kept = {was: now for now, was in self.was.items()}
        self._bit = {
            was: 1 << number for number, now in enumerate(new.written) if (was := self.was.get(now)) is not None
        }
        self._influences = old.influences(self._bit)

    def wrote_before(self, writer: int) -> bool:
        return self.was.get(writer) in self.old.written

    def is_spoiled(self, read: Read, writer: int) -> bool:
        """Whether `read` sees the effect of `writer`, where the earlier graph read contents that were free of it."""
        old, was_writer, was_origin = self.old, self.was.get(writer), self.was.get(read.origin)
        if (was_reader := self.was.get(read.reader)) is None:
            # A new node stands in for a reader that is gone, unless the new contents are passed on by their old name.
            is_passed_on = bool(self.new.graph.index.successors[writer])
            orphaned = was_origin is not None and any(at not in self._kept for at in old.readers_of.get(was_origin, ()))
            return was_writer is not None and not self.wrote_before(writer) and is_passed_on and orphaned
        return any(self._was_free_of(writer, was_origin, earlier) for earlier in self._earlier_reads(read, was_reader))

    def _earlier_reads(self, read: Read, was_reader: int) -> list[list[Read]]:
        """Returns, for each argument in which the value stands, the reads that may have stood there before."""
        earlier = self.old.reads(was_reader)
        origins = {self.was.get(each.origin) for each in self.new.reads(read.reader)}
        then, now = _operands(self.old.graph.nodes[was_reader]), _operands(self.new.graph.nodes[read.reader])
        if len(then) == len(now) and origins != {each.origin for each in earlier}:
            names = {was for was, name in zip(then, now, strict=True) if name == read.value}
            return [[each] for each in earlier if each.value in names]
        unchanged = [each for each in earlier if each.origin == self.was.get(read.origin)]
        return [unchanged or [each for each in earlier if each.origin not in origins]]

    def _was_free_of(self, writer: int, was_origin: int | None, earlier: list[Read]) -> bool:
        was_writer = self.was.get(writer)
        if earlier and earlier[0].origin == was_origin:
            if was_writer in self.old.written and any(each.storage in self.old.written[was_writer] for each in earlier):
                return False  # It always wrote there. If the two changed places, that is mutation-reordered.
            return not self._replaces(writer, [other for each in earlier for other in each.writers], earlier[0].origin)
        # The reader was rewired. Reinplacing does that too, but only to a reader of what the write computes.
        if was_writer is None or not earlier:
            return False
        sources = (at for each in earlier for at in (each.origin, *each.writers))
        return not any(self._influences[at] & self._bit[was_writer] for at in sources)

    def spoiled_input(self, writer: int) -> tuple[str, Node] | None:
        """Returns the storage and the node of an input that the write now leaves with other contents than before."""
        for storage in self.new.written[writer]:
            at = self.new.input_of(storage)
            if at is None or (was := self.was.get(at)) is None or writer not in self.new.lasting_writers(storage):
                continue
            earlier = self.old.writers_of.get(self.old.storage_of(was), [])
            if self.was.get(writer) not in earlier and not self._replaces(writer, earlier, was):
                return storage, self.new.graph.nodes[at]
        return None

    def _replaces(self, writer: int, earlier: list[int], was_origin: int) -> bool:
        """Whether the write stands in for one of `earlier` that is gone, as `x.add_(1)` does for `x.copy_(x + 1)`."""
        gone = [
            at
            for at in earlier
            if self._kept.get(at) not in self.new.written or self._copies_onto_itself(self._kept[at])
        ]
        if (was := self.was.get(writer)) is not None:
            return any(self._influences[at] & self._bit[was] for at in gone)
        # Inductor drops the copy back to an input some passes before it unwraps the custom op that writes there.
        nodes, readers = self.old.graph.nodes, self.old.readers_of.get(was_origin, ())
        is_unwrapped = any(nodes[at].target in FUNCTIONALISED and at not in self._kept for at in readers)
        return bool(gone) or (is_unwrapped and nodes[was_origin].op == "placeholder")

    def _copies_onto_itself(self, position: int) -> bool:
        """Whether a node copies a whole storage onto itself, which is what reinplacing may leave of a copy back."""
        node = self.new.graph.nodes[position]
        return op_name(node) == "copy_" and any(
            node.args[:1] == [Ref(each.storage)] for each in self.new.reads(position)
        )

    def explain(self, writer: int, storage: str) -> str:
        node, was = self.new.graph.nodes[writer], self.was.get(writer)
        place = f" ({node.source.brief})" if node.source else ""
        if was is None:
            return f"{node.name} is a new call of {node.target}, which writes to {storage}{place}."
        if was in self.old.written:
            earlier = listed(self.old.written[was])
            return f"{node.name} wrote to {earlier} before too, but two separate values now share {storage}{place}."
        target = self.old.graph.nodes[was].target
        became = f"was {target} and is now {node.target}" if target != node.target else "used to make a new tensor"
        return f"{node.name} {became}, and writes to {storage}{place}."

    def fix(self, writer: int) -> str:
        name = self.new.graph.nodes[writer].name
        if self.new.graph.nodes[writer].target in TRITON_LAUNCHES:
            return f"Give {name} a copy of that tensor: keep the kernel's parameter in its tensors_to_clone."
        if self.wrote_before(writer):
            return (
                f"Keep the two values apart: a copy may go only if nothing writes to either side later, as {name} does."
            )
        return (
            f"Let {name} make a new tensor again. An op may write in place only if no later node reads the value or a "
            "view of it, and it is not an input or output of the graph."
        )


def _operands(node: Node) -> list[str]:
    return list(references([*node.args, *node.kwargs.values()]))


def _overwritten(change: _Change, writer: int, reads: list[Read]) -> Finding:
    graph = change.new.graph
    assumptions = [change.new.assumed(writer, each.storage, each.value) for each in reads]
    read, assumption = min(zip(reads, assumptions, strict=True), key=lambda pair: doubt(pair[1]))
    write, reader = graph.nodes[writer], graph.nodes[read.reader]
    what = "it" if read.value == read.storage else f"{read.value}, which shares its storage"
    if reader is write:
        need = f"it reads {read.value}, another view of it"
    elif reader.op != "output":
        need = f"{reader.name} still reads {what}"
    else:
        need = f"the graph still returns {what}{', as a result or saved for backward' * (graph.phase == 'forward')}"
    message = f"{write.name} now overwrites {read.storage} in place, while {need}."
    evidence = [
        change.explain(writer, read.storage),
        f"{reader.name} needs the old contents of {read.value}"
        + (f" ({reader.source.brief})." if reader.source else "."),
    ]
    if others := list(dict.fromkeys(graph.nodes[each.reader].name for each in reads if each.reader != read.reader)):
        evidence.append(f"The old contents are also needed by {listed(others)}.")
    names = list(dict.fromkeys([write.name, reader.name]))
    edges = [MarkedEdge(write.name, reader.name, f"overwrites {read.storage} first")] if reader is not write else []
    return qualified(Finding.at(names, message, evidence, change.fix(writer), edges, cause="read"), _RULE, assumption)


def _overwritten_input(change: _Change, writer: int, storage: str, owner: Node) -> Finding:
    write = change.new.graph.nodes[writer]
    finding = Finding.at(
        [write.name, owner.name],
        f"{write.name} now overwrites {owner.name}, an input of the graph, which the caller still holds.",
        [change.explain(writer, owner.name), f"The earlier graph made no such write to {owner.name}."],
        change.fix(writer),
        [MarkedEdge(owner.name, write.name, "overwritten")],
        cause="input",
    )
    return qualified(finding, _RULE, change.new.assumed(writer, storage, storage))
