"""The rule that runs after all others, since it asks whether any of them found an error."""

from collections.abc import Iterator

from fxlens.model import Bundle
from fxlens.model.notes import Note, NoteKind, typed
from planners.findings import Finding, Severity, rule

PASS_NAME = "crashes"
_FIX = (
    "The graph shown is the last that was recorded, and no rule finds a fault in it. Read the traceback, and run the "
    "program under `fxlens run --trace-passes` to check the graph after every pass."
)
_FIX_FOR_A_DUMP = "Run the program under `fxlens run`, which records the graph that the compile crashes on."

_FIX_FOR_A_LINE = (
    "Run that line eagerly. If it fails then too, the fault is the program's. If not, PyTorch cannot trace it, and the "
    "traceback says how to rewrite it."
)


@rule("unexplained-crash", Severity.ERROR)
def unexplained_crash(bundle: Bundle) -> Iterator[Finding]:
    """The file shows that a compile or an export crashed, and no other error says why.

    Why it matters: the graphs that were written before the crash may all be sound, but the program is not. A capture
    records the exception, a log has its traceback, and a debug folder lacks the files that Inductor writes last.

    Fix: read the traceback. If the upload is a log or a debug folder, run the program under fxlens run, which also
    records the graph that the compile crashed on.
    """
    crashes: dict[object, tuple[list[Note], list[int]]] = {}
    placed = [(note, [at]) for at, graph in enumerate(bundle.graphs) for note in typed(graph.notes)]
    for note, places in (*placed, *((note, []) for note in typed(bundle.notes))):
        if note.kind is NoteKind.CRASH:
            # One exception is noted on its graph and on the upload, and by every rank.
            notes, graphs = crashes.setdefault((note.facts.exception, note.facts.detail), ([], []))
            notes.append(note)
            graphs += places
    for notes, blamed in crashes.values():
        facts = notes[0].facts
        cause = ": ".join(filter(None, (facts.exception, facts.detail))).rstrip(".")
        if facts.line is not None and blamed and bundle.graphs[blamed[0]].nodes:
            yield _at_line(bundle, list(dict.fromkeys(blamed)), cause)
            continue
        message = f"A compile crashed{f' with {cause}' if cause else ''}, and no other error says why."
        graphs = list(dict.fromkeys(blamed)) or _graphs_of(bundle, facts.file)
        evidence = list(dict.fromkeys(str(note) for note in notes if note.facts.file))
        yield Finding.at([], message, evidence, _FIX if blamed else _FIX_FOR_A_DUMP, graphs=graphs)


def _at_line(bundle: Bundle, graphs: list[int], cause: str) -> Finding:
    """Points to the end of a graph that could not be traced whole. Its last node has the line at which that failed."""
    *traced, end = bundle.graphs[graphs[0]].nodes
    nodes = [node.name for node in traced[-1:] if node.source == end.source] or [end.name]
    place = f" at {end.source.brief}" if end.source else ""
    return Finding.at(nodes, f"Tracing failed{place} with {cause}.", [], _FIX_FOR_A_LINE, graphs=graphs)


def _graphs_of(bundle: Bundle, path: str | None) -> list[int]:
    """Returns the graphs of a log or a folder, or else all of them, the latest first."""
    places = range(len(bundle.graphs))[::-1]
    return [at for at in places if path and f"{bundle.graphs[at].file}/".startswith(f"{path}/")] or list(places)
