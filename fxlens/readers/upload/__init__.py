"""Reads the files of one upload, and decides which faults refuse it and which become notes."""

from collections import Counter
from dataclasses import replace

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.model.identifying import with_identity
from fxlens.model.identity import rank_in_name
from fxlens.model.notes import Note, NoteKind, typed
from fxlens.model.recompiles import CompileEvent, by_holder
from fxlens.model.saved_tensors import with_saved_storage
from fxlens.model.validation import validate
from fxlens.plugins import installed_plugins
from fxlens.readers import formats
from fxlens.readers.containers.unpacking import File
from fxlens.readers.fx import labels
from fxlens.readers.logs.crashes import crash_notes
from fxlens.readers.pieces import Compile, GeneratedCode, Hints, LoggedEvent, Part, Piece, Provenance
from fxlens.readers.source import Source
from fxlens.readers.upload import folders
from fxlens.readers.upload.generated_calls import lead_to_nodes
from fxlens.readers.upload.joining import join
from fxlens.readers.upload.refusals import (
    Foreign,
    advice_on_error,
    as_refusal,
    files_in_words,
    foreign_cause,
    nothing_inside,
)
from fxlens.readers.upload.saved_views import with_saved_views
from fxlens.wording import and_more

_MOST_NOTES = 40
_CUT_OFF = "this compressed file is cut off."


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
            try:
                self._parts += self._numbered(file, self._read_file(file, hints_only))
            except Exception as error:
                refusal = as_refusal(error, file.source.name)
                if file.named or isinstance(refusal, limits.OverLimit):
                    raise refusal from refusal.__cause__
                if isinstance(refusal, Foreign):
                    foreign.append(file.place[1])
                else:
                    faults.append(refusal)
        if len(self._parts) == before:
            raise faults[0] if faults else Unreadable(name, nothing_inside(foreign))
        self._notes += [_left_out(fault, lead="Skipped ") for fault in faults]
        self._notes += folders.unfinished_compiles(files)
        if foreign := [own for own in foreign if not folders.DEBUG_LOG.fullmatch(own)]:
            wording = f"{{file}}: skipped {files_in_words(foreign)} with no graph."
            self._notes.append(Note.of(NoteKind.FOREIGN_FILES, wording, file=name))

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
            lead_to_nodes(run, graphs)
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
            for at, held in by_holder([graph.compile_id for graph in own], events).items():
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

    def _read_file(self, file: File, hints_only: bool) -> list[Part]:
        if file.fault:
            raise file.fault
        source = Source(file.source.name, file.source.open)  # The text that it caches goes when it does.
        if not source.head:
            raise Unreadable(source.name, _CUT_OFF) if file.cut_off else Foreign(source.name, "the file is empty.")
        whole = Piece(source, folders.compile_of(*file.place), folders.label_of(*file.place), hints_only=hints_only)
        parts: list[Part] = []
        notes: list[str] = []
        mishaps: list[Note] = []
        faults: list[Unreadable] = []
        stumps: list[Part] = []
        is_taken, is_saved, without_graph = file.cut_off, False, ""
        for reader in formats.file_readers(source, mishaps, file.cut_off):
            is_taken, without_graph = is_taken or reader.exclusive, reader.without_graph
            for output in formats.outputs_of(reader, source):
                match output:
                    case str():
                        notes.append(output)
                    case Bundle():
                        is_saved = True
                        parts += self._saved_parts(file, output)
                    case LoggedEvent(compile, event):
                        self._events.setdefault((source.name, compile.origin, compile.rank), []).append(event)
                    case Piece(is_whole_file=True):
                        parts += [] if file.cut_off else self._read_only_dump(whole, output, mishaps)
                        notes += crash_notes(source)
                        without_graph = ""
                    case Piece():
                        parts += self._read_message(output, faults, stumps, mishaps)
                    case _:
                        parts.append(self._part(whole, output))
        if not is_taken:
            parts += self._read_piece(whole, mishaps)
            notes += crash_notes(source)  # A traceback may stand beside a printed graph.
        if len(stumps) == len(faults) and not file.cut_off and not _graphs_among(parts):
            parts, faults = parts + stumps, []
        if not any(isinstance(part.content, Graph | GeneratedCode) for part in parts):
            if faults:
                raise faults[0]
            if file.cut_off:
                raise Unreadable(source.name, _CUT_OFF)
            if without_graph or not (parts or hints_only):
                cause = (advice_on_error(source) or without_graph) if without_graph else foreign_cause(source)
                if any(logged_in == source.name for logged_in, _, _ in self._events):
                    cause += " To see its recompiles and graph breaks, add graph_code to TORCH_LOGS."
                # The reader that is missing may be that of a broken plug-in.
                causes = [cause, *installed_plugins().failures, *mishaps]
                self._notes += [*mishaps, *(note for note in typed(notes) if note.kind is NoteKind.CRASH)]
                raise Foreign(source.name, " ".join(dict.fromkeys(causes)))
        self._notes += [*(_left_out(fault, end=" It is left out.") for fault in faults), *typed(notes), *mishaps]
        if file.cut_off:
            wording = f"{{file}}: {_CUT_OFF} The graphs before the cut are shown."
            self._notes.append(Note.of(NoteKind.CUT_OFF, wording, file=source.name))
        if not is_saved:
            _rank_by_name(parts, source.name)
        return parts

    def _saved_parts(self, file: File, saved: Bundle) -> list[Part]:
        source = file.source
        self._count(source.name, sum(len(graph.nodes) for graph in saved.graphs), len(saved.graphs))
        self._notes += typed(saved.notes)
        self._saved_name = saved.name if file.named else ""
        self._saved_in += [(graph, source.name) for graph in saved.graphs]
        for graph in saved.graphs:
            # A graph that was saved on its own is a loose dump, which its folder places.
            if graph.origin or graph.compile_id:
                graph.origin = f"{source.name}/{graph.origin}" if graph.origin else source.name
        # Each is a compile of its own: what could be joined was joined before it was saved.
        return [Part(Compile(f"{id(graph)}"), graph) for graph in saved.graphs]

    def _read_only_dump(self, whole: Piece, dump: Piece, mishaps: list[Note]) -> list[Part]:
        """One dump that went through a logger still belongs with the files beside it."""
        parts = self._read_piece(replace(whole, source=dump.source, line_numbers=dump.line_numbers), mishaps)
        for graph in _graphs_among(parts) if dump.line_numbers else ():
            graph.rank, graph.compile_id = dump.compile.rank, dump.compile.id or graph.compile_id
            graph.origin = whole.compile.origin or whole.compile.place if graph.compile_id else ""
            graph.function = dump.function
        return parts

    def _read_message(
        self, piece: Piece, faults: list[Unreadable], stumps: list[Part], mishaps: list[Note]
    ) -> list[Part]:
        """A fault in one message of a log goes to `faults`, and does not cost the others.

        A graph that is cut off goes to `stumps` too, for a log that holds no better one.
        """
        name, start = piece.source.name, piece.line_in_file(1)
        try:
            parts = self._read_piece(piece, mishaps)
            graphs = _graphs_among(parts)
            if piece.promises_graph and (not graphs or _lacks_its_end(graphs[-1])):
                stumps += [part for part in parts if isinstance(part.content, Graph)][-1:]
                raise Unreadable(name, "the graph that starts here is cut off.", start)
        except Exception as error:
            fault = as_refusal(error, name)
            if isinstance(fault, limits.OverLimit):
                raise
            fault.line = fault.line or start
            faults.append(fault)
            return []
        return parts

    def _read_piece(self, piece: Piece, mishaps: list[Note]) -> list[Part]:
        source, parts = piece.source, []
        try:
            if not piece.hints_only:
                formats.check_text(source)
            for reader in formats.text_readers(source, mishaps, additions_only=piece.hints_only):
                for output in formats.outputs_of(reader, source):
                    if isinstance(output, str):
                        self._notes += typed([output])
                    elif isinstance(output, Bundle | Piece | LoggedEvent):
                        cause = f'the reader of {reader.module} yields a bundle or a piece, which needs takes="file".'
                        raise Unreadable(source.name, cause)
                    else:
                        parts.append(self._part(piece, output))
        except Unreadable as error:
            raise type(error)(
                error.source, error.cause, error.line and piece.line_in_file(error.line)
            ) from error.__cause__
        return parts

    def _part(self, piece: Piece, content: Graph | GeneratedCode | Provenance | Hints) -> Part:
        if isinstance(graph := content, Graph):
            self._count(piece.source.name, validate(graph, piece.source.name), 1)
            graph.file = piece.source.name
            if graph.run is None:
                graph.function = piece.function
                labels.apply_label(graph, piece.label, piece.compile)
            elif graph.rank is None:  # A run is part of no compile, and has no stage or phase.
                graph.rank = piece.compile.rank
            graph.notes = [_in_file(note, piece) for note in typed(graph.notes)]
        return Part(piece.compile, content)

    def _count(self, name: str, nodes: int, graphs: int) -> None:
        self._nodes += nodes
        self._graphs += graphs
        limits.NODES.check(name, self._nodes)
        limits.GRAPHS.check(name, self._graphs)


def _graphs_among(parts: list[Part]) -> list[Graph]:
    return [part.content for part in parts if isinstance(part.content, Graph)]


def _rank_by_name(parts: list[Part], name: str) -> None:
    """Gives what a file holds the rank in its name, unless its content names a rank or several processes."""
    if (rank := rank_in_name(name)) is None or any(part.compile.shares_file for part in parts):
        return
    for part in (part for part in parts if not part.compile.in_order):
        part.compile = part.compile._replace(rank=rank)  # The ranks' files may lie in one folder.
    graphs = _graphs_among(parts)
    for graph in graphs if all(graph.rank is None for graph in graphs) else ():
        graph.rank = rank


def _lacks_its_end(graph: Graph) -> bool:
    return any(note.kind is NoteKind.CUT_OFF for note in graph.notes) and graph.nodes[-1].op != "output"


def _left_out(fault: Unreadable, lead: str = "", end: str = "") -> Note:
    place = "{file}" if fault.line is None else "{file}, line {line}"
    return Note.of(
        NoteKind.LEFT_OUT, f"{lead}{place}{{detail}}{end}", file=fault.source, line=fault.line, detail=fault.cause
    )


def _in_file(note: Note, piece: Piece) -> Note:
    """A reader counts lines from the start of its piece of a log, and the user from the start of the file."""
    return note if note.facts.line is None else note.with_facts(line=piece.line_in_file(note.facts.line))


def _capped(notes: list[Note]) -> list[Note]:
    if len(notes) <= _MOST_NOTES:
        return notes
    notes = sorted(notes, key=lambda note: (note.kind is not NoteKind.CRASH, not note.kind.can_hide_fault))
    kind = NoteKind.LEFT_OUT if notes[_MOST_NOTES].kind.can_hide_fault else NoteKind.REMARK
    return [*notes[:_MOST_NOTES], Note.of(kind, "{count} more notes are left out.", count=len(notes) - _MOST_NOTES)]
