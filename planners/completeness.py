"""What an analysis did not read or compare, although a fault could hide there. Every verdict shows this list."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fxlens.model import Bundle, Graph
from fxlens.model.notes import Note, NoteFacts, NoteKind, typed
from fxlens.model.scheduler import rank_and_buffers
from fxlens.model.walks import missing_bodies, with_subgraphs
from fxlens.wording import listed
from planners.analysis import Analysis
from planners.findings import Gap

_ENDINGS = (NoteKind.CRASH, NoteKind.STOPPED)
_SHORTFALLS: dict[NoteKind | Gap, str] = {
    Gap.FAILED: "a pass did not finish",
    Gap.CAP: "a limit was hit",
    Gap.UNKNOWN_OP: "an op is unknown",
    Gap.NOT_COMPARED: "ranks were not compared",
    NoteKind.CRASH: "a compile crashed",
    NoteKind.STOPPED: "the program stopped early",
    NoteKind.CUT_OFF: "the input is cut off",
    NoteKind.CAPTURE_FAILED: "not everything was recorded",
    NoteKind.NOT_RECORDED: "not everything was recorded",
    NoteKind.LOSSY_FORMAT: "the format leaves out some edges",
    NoteKind.UNUSED_DECLARATION: "a declaration was not used",
}


class Omission(NamedTuple):
    kind: NoteKind | Gap
    reason: str
    graphs: tuple[int, ...] = ()
    """The places in the bundle of the graphs that it concerns. It is empty if it concerns the whole upload."""
    pass_name: str | None = None


def omissions(bundle: Bundle, analysis: Analysis) -> list[Omission]:
    """Lists why the analysis is not complete. An empty list means that it is."""
    places: dict[Omission, list[int]] = {}
    for omission in _each(bundle, analysis):
        places.setdefault(omission._replace(graphs=()), []).extend(omission.graphs)
    return [omission._replace(graphs=tuple(dict.fromkeys(graphs))) for omission, graphs in places.items()]


def other_notes(notes: Iterable[str], omitted: Iterable[Omission]) -> list[Note]:
    """Returns the notes that the list of omissions does not already give. It gives every crash and early stop."""
    reasons = {each.reason for each in omitted}
    return [note for note in typed(notes) if note not in reasons and note.kind not in _ENDINGS]


def shortfall(omitted: Iterable[Omission]) -> str:
    """Sums up omissions for a headline, as in `a pass did not finish; ranks were not compared`."""
    return "; ".join(dict.fromkeys(_SHORTFALLS.get(each.kind, "not all of the input was read") for each in omitted))


def _each(bundle: Bundle, analysis: Analysis) -> Iterator[Omission]:
    if analysis.unfinished or analysis.stopped:
        lead = f"These passes did not finish: {listed(analysis.unfinished, 9)}." if analysis.unfinished else ""
        yield Omission(Gap.FAILED, f"{lead or 'The analysis did not finish.'} {analysis.stopped or ''}".strip())
    crashes = {note.facts for graph in bundle.graphs for note in typed(graph.notes) if note.kind is NoteKind.CRASH}
    for note in typed(bundle.notes):
        if note.kind.can_hide_fault and not _repeats(note, crashes):
            yield Omission(note.kind, note)
    covered = _covered(bundle.graphs)
    for at, (graph, part) in enumerate(zip(bundle.graphs, analysis.graphs, strict=True)):
        for note in _notes(graph):
            if note.kind.can_hide_fault and not (note.kind is NoteKind.LOSSY_FORMAT and at in covered):
                yield Omission(note.kind, note, (at,))
        if bodies := missing_bodies(graph):
            reason = f"The file lacks the code of {listed(bodies)}. print_readable() prints subgraphs too."
            yield Omission(NoteKind.LEFT_OUT, reason, (at,))
        yield from (Omission(gap.kind, gap.reason, (at,), gap.pass_name) for gap in part.not_checked if gap.hides_fault)
    for gap in analysis.spanning.not_checked:
        if gap.hides_fault:
            yield Omission(gap.kind, gap.reason, (), gap.pass_name)


def _repeats(note: Note, crashes: Iterable[NoteFacts]) -> bool:
    """Whether a note on the whole upload only says that the crash of one of its graphs also ended the program."""
    facts = note.facts
    if note.kind not in _ENDINGS or not facts.exception:
        return False
    # Earlier captures kept Inductor's wrapper, whose message starts with the type of the exception inside it.
    inner = (facts.detail or "").partition(":")[0] if facts.exception == "InductorError" else None
    same = (facts.exception, facts.detail)
    return any(same == (crash.exception, crash.detail) or (inner and inner == crash.exception) for crash in crashes)


def _notes(graph: Graph) -> list[Note]:
    return typed(note for _, body in with_subgraphs(graph) for note in body.notes)


def _covered(graphs: list[Graph]) -> set[int]:
    """Finds the graphs of a lossy format that only add to a full dump: one of their compile, or with their buffers."""
    lossy = {at for at, graph in enumerate(graphs) if any(n.kind is NoteKind.LOSSY_FORMAT for n in typed(graph.notes))}
    full = [graph for at, graph in enumerate(graphs) if at not in lossy] if lossy else []
    compiles = {graph.compile for graph in full if graph.compile_id}
    scheduled = {rank_and_buffers(graph) for graph in full if graph.kind == "scheduler"}
    return {at for at in lossy if graphs[at].compile in compiles or rank_and_buffers(graphs[at]) in scheduled}
