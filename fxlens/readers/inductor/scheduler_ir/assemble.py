"""Makes a graph of a dump's entries, and works out what the dump leaves unsaid: inputs, outputs and stage."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from fxlens.model import Edge, EdgeKind, Graph, Node, Value, ValueKind
from fxlens.model.identifying import INFERENCE_INPUT, LOWERED_TANGENT
from fxlens.model.notes import Note, NoteKind, not_understood
from fxlens.model.scheduler import BufferFacts, first_names
from fxlens.readers.inductor.scheduler_ir.entries import Dump, Entry
from fxlens.readers.inductor.scheduler_ir.nodes import buffers_of, node_of, value_of

_STRONG_USER = re.compile(r"(?:name|nodes)='(\w+)'\), can_inplace=\w+(?:, is_weak=False)?\)")
_UNFUSED = re.compile(r"(?:op|buf)\d+")
_CONSTANT = re.compile(r"_tensor_constant|_frozen_param|_torchbind_obj|^constant\d+(?:_[a-z]+\d+)?$")


def assemble(dump: Dump, file: str) -> Graph | None:
    """Returns the graph of a dump, or None if the dump holds no whole node."""
    entries = dump.entries
    cut_inside_node = bool(entries) and not _is_whole(entries[-1], entries[0], dump.ends_cleanly)
    layouts = {name: text for part in _parts(entries) for name, text in part.layouts.items() if text.endswith(")")}
    if cut_inside_node:
        entries = entries[:-1]
    if not entries:
        return None
    nodes = [node_of(entry, layouts) for entry in entries]
    produced = {value.name: value for node in nodes for value in node.outputs}
    first_name = first_names(produced.values())
    for node in nodes:
        _settle_edges(node, first_name)
        _recognise_tuples(node, produced)

    users = {name: part.fields.get((name, "users"), "") for part in _parts(entries) for name in buffers_of(part)}
    awaited = _read_by_absent_nodes(users, entries, produced)
    release = _newest_release(entries)
    if release and _are_dead_code(awaited, users, entries, produced):
        awaited = []
    foreign = [edge for node in nodes for edge in node.reads if edge.value not in produced]
    # A node that is missing from the middle is a fault of the graph, and no sign of a short file.
    ends_early = cut_inside_node or dump.ends_midway or (bool(awaited) and all(edge.met for edge in foreign))
    is_partial = ends_early or dump.starts_midway
    input_names = list(dict.fromkeys(edge.value for edge in foreign if edge.met or is_partial))
    results = _results([name for name, text in users.items() if "node=OUTPUT" in text], produced, first_name)

    graph = Graph(PurePath(file).stem or "scheduler", "scheduler", nodes, stage=_stage(dump, file))
    graph.inputs = input_values(input_names, layouts)
    graph.outputs = list(dict.fromkeys([*results, *(awaited if ends_early else ())]))
    graph.torch_at_most = release
    set_phase(graph)
    graph.notes = list(_notes(dump, nodes, ends_early))
    if any(node.op == "GroupedSchedulerNode" for node in nodes):
        _sort_groups(graph)
    return graph


def _parts(entries: list[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield from entry.members or [entry]


def _is_whole(entry: Entry, model: Entry, ends_cleanly: bool) -> bool:
    """Whether all that the graph needs of the last entry is there. Its loop body may be short."""
    if (entry.name, "snodes") in entry.fields:
        return True
    if entry.is_fused and (entry.parts_seen < len(entry.inner_classes) or not entry.members):
        return False
    last = entry.members[-1] if entry.members else entry
    if (last.name, "met_dependencies") not in last.fields:
        return False
    if entry.members and not entry.name.endswith(last.name):
        return ends_cleanly
    if model.outputs_closed is None and last.outputs_closed is None:
        return (last.name, "users") in last.fields or bool(last.operations) or ends_cleanly
    return bool(last.outputs_closed)


def _settle_edges(node: Node, first_name: dict[str, str]) -> None:
    """Leaves one edge of a kind for each buffer, and MUTATION only on the storage that the node overwrites."""
    for part in (node, *node.members):
        written = {first_name[value.name] for value in part.outputs if value.name in first_name}
        distinct: dict[object, Edge] = {}
        for edge in part.reads:
            if edge.kind is EdgeKind.MUTATION and first_name.get(edge.value, edge.value) not in written:
                edge.kind = EdgeKind.DATA
            distinct[edge.value, edge.kind, edge.met, edge.keeps_alive] = edge
        part.reads = list(distinct.values())


def _recognise_tuples(node: Node, produced: dict[str, Value]) -> None:
    """Marks the kernels that have several results, for which PyTorch 2.4 prints no layout."""
    if node.target == "MultiOutput":
        for edge in node.reads:
            parent = produced.get(edge.value)
            if parent and parent.buffer and parent.buffer.layout is None:
                parent.kind, parent.buffer.layout = ValueKind.TUPLE, "MultiOutputLayout"


def _newest_release(entries: list[Entry]) -> tuple[int, int] | None:
    """Returns the newest PyTorch that can have printed these entries, or None if their format is the current one."""
    if all(entry.outputs_closed is None for entry in entries):
        return 2, 4
    if any(part.counts_from_z for part in _parts(entries)):
        return 2, 5
    return None if any((entry.name, "min_input_distance") in entry.fields for entry in entries) else (2, 12)


def _present(entries: list[Entry]) -> set[str]:
    """Returns the names of the unfused nodes. Older dumps list those of a group only in its name."""
    inside = (name for entry in entries if not entry.members for name in _UNFUSED.findall(entry.name))
    return {*(part.name for part in _parts(entries)), *inside}


def _are_dead_code(awaited: list[str], users: dict[str, str], entries: list[Entry], produced: dict[str, Value]) -> bool:
    """Whether the absent readers were removed as dead code, which older releases leave in the lists of users.

    A buffer that only dead nodes read would have gone with them. Nodes are numbered as they are made, so only
    the unused result of a tuple can be dead and have a higher number than every node that is left.
    """
    present = _present(entries)
    highest = max(map(_number, present))
    for name in awaited:
        readers = _STRONG_USER.findall(users[name])
        if present.isdisjoint(readers) and "node=OUTPUT" not in users[name]:
            return False
        if max(map(_number, readers)) > highest and name in produced and produced[name].kind is not ValueKind.TUPLE:
            return False
    return True


def _number(name: str) -> int:
    return int(found[1]) if (found := re.search(r"(\d{1,9})$", name)) else 0


def _sort_groups(graph: Graph) -> None:
    """Sorts the nodes as Inductor is about to. It prints FSDP2's groups where their first members stood."""
    import networkx as nx

    nodes = graph.nodes
    producer = {value.name: at for at, node in enumerate(nodes) for value in node.outputs}
    needs = ((producer.get(edge.value, at), at) for at, node in enumerate(nodes) for edge in node.reads if not edge.met)
    digraph = nx.DiGraph(link for link in needs if link[0] != link[1])
    digraph.add_nodes_from(range(len(nodes)))
    if any(first > then for first, then in digraph.edges) and nx.is_directed_acyclic_graph(digraph):
        graph.nodes = [nodes[at] for at in nx.lexicographical_topological_sort(digraph)]
        wording = (
            "The dump lists grouped nodes ahead of their inputs. They are shown sorted, as Inductor sorts them next."
        )
        graph.notes.append(Note.of(NoteKind.ASSUMPTION, wording))


def _read_by_absent_nodes(users: dict[str, str], entries: list[Entry], produced: dict[str, Value]) -> list[str]:
    present = _present(entries)
    # Buffers that share memory share one list of users, in which nodes removed as dead code stay behind.
    shared = set()
    for name, value in produced.items():
        if value.buffer and (value.buffer.aliases or value.buffer.mutates):
            shared.update([name, *value.buffer.aliases, *value.buffer.mutates])
    if not any("node=OUTPUT" in text for text in users.values()):
        shared -= {name for part in _parts(entries[-1:]) for name in buffers_of(part)}
    return [
        name
        for name, text in users.items()
        if name not in shared and not present.issuperset(_STRONG_USER.findall(text))
    ]


def _results(marked: list[str], produced: dict[str, Value], first_name: dict[str, str]) -> list[str]:
    """Returns the buffers that the graph returns.

    Inductor's mark is on the last name of a mutated buffer, on writes into inputs, and on every alias of a result.
    """
    slices, bases = set(), set()
    for name in marked:
        facts = produced[name].buffer if name in produced else None
        if facts and facts.layout == "NonOwningLayout":
            slices.add(name)
        elif facts and facts.layout != "NoneLayout":
            bases.update(facts.aliases)
    named = (first_name.get(name, name) for name in marked if name not in slices and name not in bases)
    return [name for name in named if name in produced]


def input_values(names: list[str], layouts: dict[str, str]) -> list[Value]:
    # An inference graph numbers all its inputs, so any other name there is a weight that was folded in.
    numbered = any(INFERENCE_INPUT.fullmatch(name) for name in names)
    inputs = []
    for name in names:
        is_constant = _CONSTANT.search(name) or (numbered and not name.startswith(("arg", "buf")))
        value = value_of(name, layouts.get(name), BufferFacts("ConstantBuffer" if is_constant else "InputBuffer"))
        value.role = "tangent" if LOWERED_TANGENT.fullmatch(name) else None
        inputs.append(value)
    return inputs


def set_phase(graph: Graph) -> None:
    names = [value.name for value in graph.inputs if value.buffer and value.buffer.type == "InputBuffer"]
    if any(value.role == "tangent" for value in graph.inputs):
        graph.phase = "backward"
    elif names and all(INFERENCE_INPUT.fullmatch(name) for name in names):
        graph.phase = "inference"
    elif names and all(name.startswith(("primals_", "fwd_rng_state")) for name in names):
        graph.phase = "forward"
    graph.name = graph.phase or graph.name


def _stage(dump: Dump, file: str) -> str | None:
    if any("Fused" in entry.node_class for entry in dump.entries):
        return "post_fusion"
    named = re.findall(r"(?:pre|post)_fusion", file)
    return dump.stage or (named[-1] if named else None)


def _notes(dump: Dump, nodes: list[Node], ends_early: bool) -> Iterator[Note]:
    if dump.starts_midway:
        wording = f"The start of the dump is cut off. What the nodes before {nodes[0].name} made is shown as inputs."
        yield Note.of(NoteKind.START_MISSING, wording)
    if ends_early:
        wording = (
            f"The dump is cut off after {nodes[-1].name}. The findings and the memory cover only the nodes up to it."
        )
        yield Note.of(NoteKind.CUT_OFF, wording)
    if dump.strange_lines:
        yield not_understood("line", dump.strange_lines)
