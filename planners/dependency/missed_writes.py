"""The reverse of an unsafe write: a pass has left a read without a write that it used to see."""

from collections.abc import Iterator, Mapping

from fxlens.model import Graph, Node
from fxlens.model.stages import AFTER_AOT
from fxlens.ops import effects, op_name
from planners.dependency.contents import Contents, Read
from planners.facts.aliasing import storages
from planners.findings import Finding

_NOT_CONTENTS = ("set_", "resize_", "resize_as_", "detach_", "requires_grad_", "record_stream")


def missed_writes(old: Contents, new: Contents, was: Mapping[int, int]) -> Iterator[Finding]:
    """Finds the writes that reads no longer see. `was` maps the positions of `new` to those of `old`."""
    yield from _merged_across_a_write(old, new, was)
    # Inductor drops the copy back to an input, and has the kernels that it does not show write there.
    if not (new.graph.from_inductor and new.graph.stage in AFTER_AOT):
        yield from _dropped(old, new, was)


def _dropped(old: Contents, new: Contents, was: Mapping[int, int]) -> Iterator[Finding]:
    """Finds dropped writes. A storage that is still written, or that a new node reads, may have been rewritten."""
    kept = {then: now for now, then in was.items()}
    of = storages(new.graph).of
    unsure = {
        of.get(edge.value)
        for at, node in enumerate(new.graph.nodes)
        if node.op != "output" and (at not in was or effects(node, new.graph.modules) is None)
        for edge in node.reads
    }
    needed: dict[str, list[Read]] = {}
    for read in old.reads_after_writes():
        needed.setdefault(read.storage, []).append(read)
    # A graph that was made functional returns what it used to leave in its inputs.
    has_same_results = len(old.graph.nodes[-1].reads) == len(new.graph.nodes[-1].reads)
    for storage in old.writers_of:
        owner = kept.get(old.graph.index.producer.get(storage, -1))
        if owner is None or (name := new.storage_of(owner)) in new.writers_of or name in unsure:
            continue
        losses = [
            (read.writers[-1], reader)
            for read in needed.get(storage, ())
            if (reader := kept.get(read.reader)) is not None
            and any(was.get(each.origin) == read.origin for each in new.reads(reader))
        ]
        if has_same_results and old.input_of(storage) is not None:
            losses += [(writer, owner) for writer in old.lasting_writers(storage)[-1:]]
        for writer, at in losses:
            # An op that is no longer in place, and whose result is used, is how an unsafe write is mended.
            is_mended = writer in kept and new.graph.index.successors[kept[writer]]
            if not is_mended and _changes_contents(old, writer, storage):
                yield _dropped_finding(old.graph.nodes[writer], name, new.graph.nodes[at], is_input=at == owner)
                break


def _changes_contents(contents: Contents, writer: int, storage: str) -> bool:
    node = contents.graph.nodes[writer]
    if op_name(node) == "copy_":
        return any(read.storage != storage for read in contents.reads(writer))
    # A module or a custom op may be said to write although it need not, as dropout in eval mode.
    is_plain = node.op == "call_method" or node.target.startswith(("aten.", "operator."))
    return is_plain and op_name(node) not in _NOT_CONTENTS and "dropout" not in node.target


def _dropped_finding(write: Node, storage: str, victim: Node, is_input: bool) -> Finding:
    need = "the caller" if is_input or victim.op == "output" else victim.name
    message = f"{write.name} no longer writes to {storage}, so {need} gets the contents from before that write."
    evidence = [f"In the earlier graph it called {write.target}{f' ({write.source.brief})' if write.source else ''}."]
    fix = f"Keep {write.name} in place. A write is not dead code just because nothing uses its result."
    return Finding.at([victim.name], message, evidence, fix, cause="dropped")


def _merged_across_a_write(old: Contents, new: Contents, was: Mapping[int, int]) -> Iterator[Finding]:
    kept = set(was.values())
    reported = set()
    for now, then in was.items():
        earlier = old.graph.index.predecessors[then]
        for gone in (at for at in earlier if at not in kept and at not in reported):
            for at in new.graph.index.predecessors[now]:
                if (twin := was.get(at)) is None or not _are_alike(old.graph, gone, twin):
                    continue
                pairs = zip(old.reads(gone), old.reads(twin), strict=True)
                if writes := [each for one, other in pairs for each in {*one.writers} ^ {*other.writers}]:
                    reported.add(gone)
                    yield _merged_finding(old.graph.nodes[gone], old.graph.nodes[min(writes)], new.graph, at, now)


def _are_alike(graph: Graph, first: int, second: int) -> bool:
    one, other = graph.nodes[first], graph.nodes[second]
    return (one.op, one.target, one.args, one.kwargs) == (other.op, other.target, other.args, other.kwargs)


def _merged_finding(gone: Node, write: Node, graph: Graph, twin_at: int, user_at: int) -> Finding:
    twin, user = graph.nodes[twin_at].name, graph.nodes[user_at].name
    message = f"{user} now uses {twin} for {gone.name}, although {write.name} writes to their operand between the two."
    fix = "Merge two equal calls only if nothing writes to their operands, or to a view of them, between the two."
    return Finding.at([twin, user], message, [f"Both call {gone.target} with the same arguments."], fix, cause="merged")
