"""Hands one file of an upload to the readers, and collects the graphs, companions and notes that they yield."""

from collections.abc import Callable
from dataclasses import replace

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.model.identity import rank_in_name
from fxlens.model.notes import Note, NoteKind, typed
from fxlens.model.validation import validate
from fxlens.plugins import installed_plugins
from fxlens.readers import formats
from fxlens.readers.containers.unpacking import File
from fxlens.readers.fx import labels
from fxlens.readers.logs.crashes import crash_notes
from fxlens.readers.pieces import Compile, GeneratedCode, Hints, LoggedEvent, Part, Piece, Provenance
from fxlens.readers.protocol import Output
from fxlens.readers.source import Source
from fxlens.readers.upload import folders
from fxlens.readers.upload.refusals import HoldsNoGraph, advice_on_error, as_refusal, left_out, why_no_graph

_CUT_OFF = "this compressed file is cut off."


class FileReader:
    """Reads one file. `count` is told the name, nodes and graphs of what is read, and raises past a limit."""

    def __init__(self, file: File, hints_only: bool, count: Callable[[str, int, int], None]) -> None:
        self.parts: list[Part] = []
        self.events: list[LoggedEvent] = []
        self.saved: list[Bundle] = []
        """The bundles that were saved whole, as in an .fxl file. Their graphs are also among `parts`."""
        self.notes: list[Note] = []
        """The notes for the upload. These hold even if `read` raises."""
        self._file, self._count = file, count
        self._source = Source(file.source.name, file.source.open)  # The text that it caches is freed with it.
        place = file.place
        self._whole = Piece(self._source, folders.compile_of(*place), folders.label_of(*place), hints_only=hints_only)
        self._file_notes: list[str] = []
        self._plugin_notes: list[Note] = []
        self._faults: list[Unreadable] = []
        """The faults in single messages of a log, which do not keep the others from being read."""
        self._truncated: list[Part] = []
        """The graphs of a log that are cut off. They are shown only if it holds no whole graph."""
        self._without_graph = ""
        """Why a file of this format may hold no graph, in the words of its reader."""

    def read(self) -> None:
        file, source = self._file, self._source
        if file.fault:
            raise file.fault
        if not source.head:
            raise Unreadable(source.name, _CUT_OFF) if file.cut_off else HoldsNoGraph(source.name, "the file is empty.")
        is_taken = file.cut_off
        for reader in formats.file_readers(source, self._plugin_notes, file.cut_off):
            is_taken, self._without_graph = is_taken or reader.exclusive, reader.without_graph
            for output in formats.outputs_of(reader, source):
                self._take(output)
        if not is_taken:
            self.parts += self._read_piece(self._whole)
            self._file_notes += crash_notes(source)  # A traceback may stand beside a printed graph.
        if len(self._truncated) == len(self._faults) and not file.cut_off and not _graphs_among(self.parts):
            self.parts, self._faults = self.parts + self._truncated, []
        if not any(isinstance(part.content, Graph | GeneratedCode) for part in self.parts):
            self._refuse_unless_companion()
        self.notes += [left_out(fault, end=" It is left out.") for fault in self._faults]
        self.notes += [*typed(self._file_notes), *self._plugin_notes]
        if file.cut_off:
            wording = f"{{file}}: {_CUT_OFF} The graphs before the cut are shown."
            self.notes.append(Note.of(NoteKind.CUT_OFF, wording, file=source.name))
        if not self.saved:
            _rank_by_name(self.parts, source.name)

    def _take(self, output: Output) -> None:
        match output:
            case str():
                self._file_notes.append(output)
            case Bundle():
                self._take_saved(output)
            case LoggedEvent():
                self.events.append(output)
            case Piece(is_whole_file=True):
                self.parts += [] if self._file.cut_off else self._read_only_dump(output)
                self._file_notes += crash_notes(self._source)
                self._without_graph = ""
            case Piece():
                self.parts += self._read_message(output)
            case _:
                self.parts.append(self._part(self._whole, output))

    def _refuse_unless_companion(self) -> None:
        """Says why the file gave no graph, unless it only tells about the graphs of other files."""
        source = self._source
        if self._faults:
            raise self._faults[0]
        if self._file.cut_off:
            raise Unreadable(source.name, _CUT_OFF)
        if not self._without_graph and (self.parts or self._whole.hints_only):
            return
        cause = (advice_on_error(source) or self._without_graph) if self._without_graph else why_no_graph(source)
        if self.events:
            cause += " To see its recompiles and graph breaks, add graph_code to TORCH_LOGS."
        # The reader that is missing may be that of a broken plug-in.
        causes = [cause, *installed_plugins().failures, *self._plugin_notes]
        self.notes += [*self._plugin_notes, *(note for note in typed(self._file_notes) if note.kind is NoteKind.CRASH)]
        raise HoldsNoGraph(source.name, " ".join(dict.fromkeys(causes)))

    def _take_saved(self, saved: Bundle) -> None:
        name = self._source.name
        self._count(name, sum(len(graph.nodes) for graph in saved.graphs), len(saved.graphs))
        self.notes += typed(saved.notes)
        self.saved.append(saved)
        for graph in saved.graphs:
            # A graph that was saved on its own is a loose dump, which its folder places.
            if graph.origin or graph.compile_id:
                graph.origin = f"{name}/{graph.origin}" if graph.origin else name
        # Each is a compile of its own: what could be joined was joined before it was saved.
        self.parts += [Part(Compile(f"{id(graph)}"), graph) for graph in saved.graphs]

    def _read_only_dump(self, dump: Piece) -> list[Part]:
        """Reads a log that holds a single dump as a plain file, so that it is joined with the files beside it."""
        whole = self._whole
        parts = self._read_piece(replace(whole, source=dump.source, line_numbers=dump.line_numbers))
        for graph in _graphs_among(parts) if dump.line_numbers else ():
            graph.rank, graph.compile_id = dump.compile.rank, dump.compile.id or graph.compile_id
            graph.origin = whole.compile.origin or whole.compile.place if graph.compile_id else ""
            graph.function = dump.function
        return parts

    def _read_message(self, piece: Piece) -> list[Part]:
        """Reads one message of a log, and keeps any fault in it for later."""
        name, start = piece.source.name, piece.line_in_file(1)
        try:
            parts = self._read_piece(piece)
            graphs = _graphs_among(parts)
            if piece.promises_graph and (not graphs or _lacks_its_end(graphs[-1])):
                self._truncated += [part for part in parts if isinstance(part.content, Graph)][-1:]
                raise Unreadable(name, "the graph that starts here is cut off.", start)
        except Exception as error:
            fault = as_refusal(error, name)
            if isinstance(fault, limits.OverLimit):
                raise
            fault.line = fault.line or start
            self._faults.append(fault)
            return []
        return parts

    def _read_piece(self, piece: Piece) -> list[Part]:
        source, parts = piece.source, []
        try:
            if not piece.hints_only:
                formats.check_text(source)
            for reader in formats.text_readers(source, self._plugin_notes, additions_only=piece.hints_only):
                for output in formats.outputs_of(reader, source):
                    if isinstance(output, str):
                        self.notes += typed([output])
                    elif isinstance(output, Bundle | Piece | LoggedEvent):
                        cause = f'the reader of {reader.module} yields a bundle or a piece, which needs takes="file".'
                        raise Unreadable(source.name, cause)
                    else:
                        parts.append(self._part(piece, output))
        except Unreadable as error:
            line = error.line and piece.line_in_file(error.line)
            raise type(error)(error.source, error.cause, line) from error.__cause__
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


def _in_file(note: Note, piece: Piece) -> Note:
    """Converts a note's line number, which counts from the start of a piece of a log, to the line of the file."""
    return note if note.facts.line is None else note.with_facts(line=piece.line_in_file(note.facts.line))
