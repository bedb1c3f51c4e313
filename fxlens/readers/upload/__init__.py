"""Reads the files of one upload, and decides which faults refuse it and which become notes."""

from collections import Counter

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.model.identifying import with_identity
from fxlens.model.notes import Note, NoteKind
from fxlens.model.recompiles import CompileEvent, events_by_graph
from fxlens.model.saved_tensors import with_saved_storage
from fxlens.readers.containers.unpacking import File
from fxlens.readers.fx import labels
from fxlens.readers.pieces import Part
from fxlens.readers.upload import folders
from fxlens.readers.upload.generated_calls import link_allocations
from fxlens.readers.upload.joining import join
from fxlens.readers.upload.reading import FileReader
from fxlens.readers.upload.refusals import (
    HoldsNoGraph,
    as_refusal,
    files_in_words,
    left_out,
    nothing_inside,
)
from fxlens.readers.upload.saved_views import with_saved_views
from fxlens.wording import and_more

_MOST_NOTES = 40


class Upload:
    def __init__(self) -> None:
        self._parts: list[Part] = []
        self._notes: list[Note] = []
        self._names: list[str] = []
        self._saved_name = ""
        """The name that an .fxl file gives its bundle."""
        self._saved_in: list[tuple[Graph, str]] = []
        """The graphs of .fxl files, each with its file."""
        self._copies: Counter[str] = Counter()
        """How many files had each name. Names repeat when a browser sends files without their folders."""
        self._events: dict[tuple[str, str, int | None], list[CompileEvent]] = {}
        """The recompiles and graph breaks, by the file, the origin and the rank that logged them."""
        self._nodes = 0
        self._graphs = 0

    def add(self, name: str, files: list[File]) -> None:
        """Reads the files that one path of the user's unpacked to."""
        self._names.append(name)
        before, foreign, faults = len(self._parts), [], []
        for file, hints_only in folders.files_to_read(files):
            reader = FileReader(file, hints_only, self._count)
            try:
                reader.read()
            except Exception as error:
                refusal = as_refusal(error, file.source.name)
                if file.named or isinstance(refusal, limits.OverLimit):
                    raise refusal from refusal.__cause__
                if isinstance(refusal, HoldsNoGraph):
                    foreign.append(file.place[1])
                else:
                    faults.append(refusal)
            else:
                self._take(file, reader)
            self._notes += reader.notes
        if len(self._parts) == before:
            raise faults[0] if faults else Unreadable(name, nothing_inside(foreign))
        self._notes += [left_out(fault, lead="Skipped ") for fault in faults]
        self._notes += folders.unfinished_compiles(files)
        if foreign := [own for own in foreign if not folders.DEBUG_LOG.fullmatch(own)]:
            wording = f"{{file}}: skipped {files_in_words(foreign)} with no graph."
            self._notes.append(Note.of(NoteKind.FOREIGN_FILES, wording, file=name))

    def _take(self, file: File, reader: FileReader) -> None:
        name = file.source.name
        self._parts += self._numbered(file, reader.parts)
        for compile, event in reader.events:
            self._events.setdefault((name, compile.origin, compile.rank), []).append(event)
        for saved in reader.saved:
            self._saved_name = saved.name if file.named else ""
            self._saved_in += [(graph, name) for graph in saved.graphs]

    def bundle(self) -> Bundle:
        self._tell_saved_files_apart()
        runs = [part.content for part in self._parts if isinstance(part.content, Graph) and part.content.run]
        compiled = [part for part in self._parts if not (isinstance(part.content, Graph) and part.content.run)]
        try:
            graphs = with_saved_views(with_saved_storage(with_identity(join(compiled, self._notes)))) + runs
        except Exception as error:
            raise as_refusal(error, self._names[0]) from error
        if not graphs:
            if unused := next((note for note in self._notes if note.kind is NoteKind.LEFT_OUT), None):
                raise Unreadable(unused.facts.file or self._names[0], unused.facts.detail or unused)
            cause = "it describes a graph but holds none. Open it together with its ir_post_fusion.txt."
            raise Unreadable(self._names[0], cause)
        labels.settle_scheduler_stages(graphs)
        self._hand_out_events([graph for graph in graphs if graph.run is None])
        for run in runs:
            link_allocations(run, graphs)
        notes = _capped(list(dict.fromkeys(self._notes)))
        name = self._saved_name if len(self._names) == 1 and len(self._parts) == len(graphs) else ""
        return Bundle(graphs, name or and_more(self._names[0], len(self._names)), notes)

    def _hand_out_events(self, graphs: list[Graph]) -> None:
        in_file: dict[str | None, list[Graph]] = {}
        for graph in graphs:
            in_file.setdefault(graph.file, []).append(graph)
        for (file, origin, rank), events in self._events.items():
            # A file's name may have given its graphs a rank that its lines do not state.
            own = [graph for graph in in_file.get(file, []) if rank in (None, graph.rank)]
            own = [graph for graph in own if graph.origin == origin] or (own if origin == file else [])
            for at, held in events_by_graph([graph.compile_id for graph in own], events).items():
                own[at].compile_events = [*own[at].compile_events, *held]

    def _numbered(self, file: File, parts: list[Part]) -> list[Part]:
        """Gives the graphs of a file whose name was seen before an origin of their own."""
        name = file.source.name
        self._copies[name] += 1
        for part in parts if self._copies[name] > 1 else ():
            if isinstance(graph := part.content, Graph) and graph.origin.startswith(name):
                graph.origin = f"{name} ({self._copies[name]}){graph.origin.removeprefix(name)}"
        return parts

    def _tell_saved_files_apart(self) -> None:
        unranked = [(graph, file) for graph, file in self._saved_in if graph.rank is None]
        for graph, file in unranked if len({file for _, file in unranked}) > 1 else ():
            graph.file = graph.file or file
        if list(self._copies.values()) == [1]:  # A file that is opened alone comes back as it was saved.
            for graph, file in self._saved_in:
                graph.origin = graph.origin.removeprefix(file).removeprefix("/")

    def _count(self, name: str, nodes: int, graphs: int) -> None:
        self._nodes += nodes
        self._graphs += graphs
        limits.NODES.check(name, self._nodes)
        limits.GRAPHS.check(name, self._graphs)


def _capped(notes: list[Note]) -> list[Note]:
    if len(notes) <= _MOST_NOTES:
        return notes
    notes = sorted(notes, key=lambda note: (note.kind is not NoteKind.CRASH, not note.kind.can_hide_fault))
    kind = NoteKind.LEFT_OUT if notes[_MOST_NOTES].kind.can_hide_fault else NoteKind.REMARK
    return [*notes[:_MOST_NOTES], Note.of(kind, "{count} more notes are left out.", count=len(notes) - _MOST_NOTES)]
