"""Reads the files of one upload, and decides which faults refuse it and which become notes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from types import ModuleType

from fxlens import fxl, limits
from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.model.identifying import with_identity
from fxlens.model.saved_tensors import with_saved_storage
from fxlens.model.validation import validate
from fxlens.readers import formats
from fxlens.readers.containers.unpacking import File
from fxlens.readers.fx import labels
from fxlens.readers.logs import torch_logs, torch_trace
from fxlens.readers.logs.crashes import crash_notes
from fxlens.readers.notes import DUMP_CUT_OFF, renumbered
from fxlens.readers.pieces import Compile, Part, Piece
from fxlens.readers.source import Source
from fxlens.readers.upload import companions, folders
from fxlens.readers.upload.joining import join
from fxlens.readers.upload.refusals import Foreign, as_refusal, files_in_words, foreign_cause, nothing_inside
from fxlens.readers.upload.saved_views import with_saved_views
from fxlens.wording import and_more

_DEBUG_LOG = re.compile(r"(?:aot_\w*_)?debug\.log")
"""Every torch_compile_debug folder has these, and they are mostly empty."""
_MOST_NOTES = 40


class Upload:
    def __init__(self) -> None:
        self._parts: list[Part] = []
        self._notes: list[str] = []
        self._names: list[str] = []
        self._saved_name = ""
        """The name that an .fxl file gives its bundle."""
        self._saved_in: list[tuple[Graph, str]] = []
        """The graphs of .fxl files, each with its file."""
        self._copies: Counter[str] = Counter()
        """How many files had each name. A browser sends none of their folders."""
        self._nodes = 0
        self._graphs = 0

    def add(self, name: str, files: list[File]) -> None:
        """One path that the user named, with the files that it unpacked to."""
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
        self._notes += [f"Skipped {fault}" for fault in faults]
        if foreign := [own for own in foreign if not _DEBUG_LOG.fullmatch(own)]:
            self._notes.append(f"{name}: skipped {files_in_words(foreign)} with no graph.")

    def bundle(self) -> Bundle:
        self._tell_saved_files_apart()
        try:
            graphs = with_saved_views(with_saved_storage(with_identity(join(self._parts, self._notes))))
        except Exception as error:
            raise as_refusal(error, self._names[0]) from error
        if not graphs:
            cause = "it describes a graph but holds none. Open it together with its ir_post_fusion.txt."
            raise Unreadable(self._names[0], cause)
        labels.settle_scheduler_stages(graphs)
        notes = list(dict.fromkeys(self._notes))
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more notes are left out."]
        name = self._saved_name if len(self._names) == 1 and len(self._parts) == len(graphs) else ""
        return Bundle(graphs, name or and_more(self._names[0], len(self._names)), notes)

    def _numbered(self, file: File, parts: list[Part]) -> list[Part]:
        """A second file of the same name is a second origin."""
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
            raise Foreign(source.name, "the file is cut off." if file.cut_off else "the file is empty.")
        whole = Piece(source, folders.compile_of(*file.place), folders.label_of(*file.place), hints_only=hints_only)
        if file.cut_off:
            return self._read_cut_off(source)
        if fxl.is_unpacked_fxl(source.head):
            return self._read_fxl(file)
        if reader := formats.binary_reader(source):
            return list(self._graph_parts(whole, reader))
        if torch_trace.recognises(source):
            return self._read_log(source, torch_trace.pieces(source, self._notes))
        if torch_logs.recognises(source):
            return self._read_prefixed(whole)
        if parts := self._read_piece(whole):
            return parts
        if hints_only:
            return []
        raise Foreign(source.name, foreign_cause(source))

    def _read_cut_off(self, source: Source) -> list[Part]:
        """Only a log is of use without its end."""
        refusal = Unreadable(source.name, "this compressed file is cut off.")
        try:
            if torch_trace.recognises(source):
                parts = self._read_log(source, torch_trace.pieces(source, self._notes))
            elif any(passage.artifact for passage in source.passages):
                parts = self._read_log(source, torch_logs.pieces(source))
            else:
                raise refusal
        except Foreign:
            raise refusal from None
        self._notes.append(f"{refusal} The graphs before the cut are shown.")
        return parts

    def _read_fxl(self, file: File) -> list[Part]:
        source = file.source
        limits.TEXT.check(source.name, source.size)
        with source.open() as stream:
            saved = fxl.loads(stream.read(), source.name)
        if not saved.graphs:
            raise Unreadable(source.name, " ".join(["this .fxl file holds no graph.", *saved.notes[:3]]))
        self._count(source.name, sum(len(graph.nodes) for graph in saved.graphs), len(saved.graphs))
        self._notes += saved.notes
        self._saved_name = saved.name if file.named else ""
        self._saved_in += [(graph, source.name) for graph in saved.graphs]
        for graph in saved.graphs:
            # A graph that was saved on its own is a loose dump, which its folder places.
            if graph.origin or graph.compile_id:
                graph.origin = f"{source.name}/{graph.origin}" if graph.origin else source.name
        # Each is a compile of its own: what could be joined was joined before it was saved.
        return [Part(Compile(f"{id(graph)}"), graph) for graph in saved.graphs]

    def _read_prefixed(self, whole: Piece) -> list[Part]:
        source = whole.source
        pieces = list(torch_logs.pieces(source))
        if pieces and "x across cluster]" in source.decoded:
            self._notes.append(
                f"{source.name}: Ray left out repeated lines, so graphs may lack nodes. Set RAY_DEDUP_LOGS=0."
            )
        if len(pieces) > 1 or any(passage.artifact for passage in source.passages):
            return self._read_log(source, pieces)
        # One dump that went through a logger still belongs with the files beside it.
        if pieces:
            whole.source, whole.line_numbers = pieces[0].source, pieces[0].line_numbers
        parts = self._read_piece(whole)
        if not parts:
            raise Foreign(source.name, foreign_cause(source))
        for part in parts:
            if pieces and isinstance(graph := part.content, Graph):
                graph.rank, graph.compile_id = pieces[0].compile.rank, pieces[0].compile.id or graph.compile_id
                graph.origin = whole.compile.origin or whole.compile.place if graph.compile_id else ""
                graph.function = pieces[0].function
        return parts

    def _read_log(self, source: Source, pieces: Iterable[Piece]) -> list[Part]:
        parts: list[Part] = []
        faults: list[Unreadable] = []
        for piece in pieces:
            start = piece.line_in_file(1)
            try:
                found = self._read_piece(piece)
                graphs = [part.content for part in found if isinstance(part.content, Graph)]
                if piece.promises_graph and (not graphs or any(DUMP_CUT_OFF in note for note in graphs[-1].notes)):
                    raise Unreadable(source.name, "the graph that starts here is cut off.", start)
                parts += found
            except Exception as error:
                fault = as_refusal(error, source.name)
                if isinstance(fault, limits.OverLimit):
                    raise
                fault.line = fault.line or start
                faults.append(fault)
        if not any(isinstance(part.content, Graph) for part in parts):
            advice = (
                "this log holds no graph. Run again with TORCH_LOGS=aot_graphs and the caches off, or use fxlens run."
            )
            raise faults[0] if faults else Foreign(source.name, advice)
        self._notes += [f"{fault} It is left out." for fault in faults]
        self._notes += crash_notes(source)
        return parts

    def _read_piece(self, piece: Piece) -> list[Part]:
        source = piece.source
        hints = companions.hints_in(source.text)
        parts = [Part(piece.compile, hints)] if hints else []
        if piece.hints_only:
            return parts
        try:
            formats.check_text(source)
            # Generated code can quote a graph, in a comment or to test a kernel against.
            if (companion := companions.companion_in(source)) and ".unmet_dependencies =" not in source.text:
                return [Part(piece.compile, companion)]
            if reader := formats.text_reader(source):
                return parts + list(self._graph_parts(piece, reader))
        except Unreadable as error:
            raise type(error)(
                error.source, error.cause, error.line and piece.line_in_file(error.line)
            ) from error.__cause__
        return parts

    def _graph_parts(self, piece: Piece, reader: ModuleType) -> Iterator[Part]:
        for graph in reader.read(piece.source):
            self._count(piece.source.name, validate(graph, piece.source.name), 1)
            graph.file, graph.function = piece.source.name, piece.function
            labels.apply_label(graph, piece.label, piece.compile)
            graph.notes = [renumbered(note, piece.line_in_file) for note in graph.notes]
            yield Part(piece.compile, graph)

    def _count(self, name: str, nodes: int, graphs: int) -> None:
        self._nodes += nodes
        self._graphs += graphs
        limits.NODES.check(name, self._nodes)
        limits.GRAPHS.check(name, self._graphs)
