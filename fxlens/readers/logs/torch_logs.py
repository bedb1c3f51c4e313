"""Cuts the output of TORCH_LOGS, or any text with prefixed lines or several kinds of dump, into pieces."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise

from fxlens.model.notes import Note, NoteKind
from fxlens.readers.fx import labels
from fxlens.readers.fx.text.lines import STATEMENT
from fxlens.readers.logs import WITHOUT_GRAPH
from fxlens.readers.logs.crashes import crash_notes
from fxlens.readers.logs.recompiles import events_in
from fxlens.readers.pieces import Compile, LoggedEvent, Piece
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source
from fxlens.readers.text.passages import Passage

_MARKS = ("def forward(", "graph():", ".unmet_dependencies", "def call(", '"nodes"', "create_symbol s")
_EXCERPT_MARKS = ("call_function", "call_method", "call_module", " = None", '" = torch.')
_GRAPH_HEADINGS = ("TRACED GRAPH", "BEFORE FUSION", "AFTER FUSION")
_GRAPH_LINE = re.compile(rf"^[ \t]*+(?:{STATEMENT.pattern}|\w++\.unmet_dependencies =)", re.MULTILINE)
_GRAPH_ARTIFACTS = ("graph_code", "aot_graphs", "aot_joint_graph", "pre_grad_graphs", "post_grad_graphs")
_TAIL = re.compile(r"\s*+(?:return |\Z)")
_WHOLE_PREFIX = re.compile(r"\[__\w++\] *+$")
_NUMBER = re.compile(r"\d++")
_TABLES = re.compile(r"TRACED GRAPH\n *__compiled_fn")
"""Matches the heading of TORCH_LOGS=graph, which has a table under it and no code."""
_THREAD = re.compile(r"^\d{11,}")
"""Matches the thread's id in a prefix of PyTorch up to 2.4. A backward graph may be compiled on another thread."""
_PID = re.compile(r"\d+")
_START = re.compile(r"torchdynamo start tracing (\S+) ")
_SECTION = re.compile(
    r"\n(?:(?P<heading>TRACED GRAPH|BEFORE FUSION|AFTER FUSION|Output code:)"
    r"|(?P<fx>class \S{1,200}\(torch\.nn\.Module\):|def forward\(self|graph\(\):)"
    r"|(?P<scheduler>(?:op|buf)\w{1,2000}+: \w{0,40}SchedulerNode\()|(?P<code># AOT ID))"
)


def recognises(source: Source) -> bool:
    return any(passage.line_numbers for passage in source.passages) or len(_section_starts(source.text)) > 1


@reader(recognises, order=40, partial=True, without_graph=WITHOUT_GRAPH)
def read(source: Source) -> Iterator[Piece | LoggedEvent | Note]:
    for passage, compile, function in _in_compiles(source, _MARKS):
        yield from (LoggedEvent(compile, event) for event in events_in(passage.text, compile.id, function))
    # Tables repeat the other graphs of a log, and loose statements are what a traceback quotes of them.
    pieces = list(_pieces(source, _MARKS)) or list(_pieces(source, _EXCERPT_MARKS))
    if pieces and "x across cluster]" in source.decoded:
        wording = "{file}: Ray left out repeated lines, so graphs may lack nodes. Set RAY_DEDUP_LOGS=0."
        yield Note.of(NoteKind.LINES_SKIPPED, wording, file=source.name)
    if pieces and _ends_in_a_prefix(source.decoded):
        wording = "{file}: the log is cut off at line {line}, where a message starts."
        yield Note.of(NoteKind.CUT_OFF, wording, file=source.name, line=source.decoded.count("\n") + 1)
    if pieces and _starts_in_a_line(source.passages):
        wording = "{file}: the start of the log is cut off, so earlier graphs may be missing."
        yield Note.of(NoteKind.START_MISSING, wording, file=source.name)
    if len(pieces) > 1 or any(passage.artifact for passage in source.passages):
        yield from pieces
        yield from crash_notes(source)
    else:
        yield replace(pieces[0] if pieces else Piece(source, Compile(source.name)), is_whole_file=True)


def _in_compiles(source: Source, marks: tuple[str, ...]) -> Iterator[tuple[Passage, Compile, str | None]]:
    """Yields each passage with its compile, and that compile's function once the log has named it."""
    functions: dict[Compile, str] = {}
    processes: defaultdict[int | None, set[str]] = defaultdict(set)
    for passage in source.passages:
        if passage.compile_id or (_process(passage) and any(mark in passage.text for mark in marks)):
            processes[passage.rank].add(_process(passage))
    for passage in source.passages:
        compile_id = passage.compile_id and passage.compile_id.partition("_")[0]
        process = _THREAD.sub("", passage.speaker)
        is_shared = bool(_process(passage)) and len(processes[passage.rank]) > 1
        origin = f"{source.name}/process {_process(passage)}" if is_shared else source.name
        compile = Compile(f"{source.name} {process}", passage.rank, compile_id, True, origin, is_shared)
        if compile_id and (started := _START.search(passage.text, 0, 300)):
            functions[compile] = started[1]
        yield passage, compile, functions.get(compile)


def _pieces(source: Source, marks: tuple[str, ...]) -> Iterator[Piece]:
    for passage, compile, function in _in_compiles(source, marks):
        numbers = passage.line_numbers or range(1, passage.text.count("\n") + 2)
        starts = [0] if passage.artifact else _section_starts(passage.text)
        line = 0
        for start, end in pairwise([*starts, len(passage.text)]):
            text = passage.text[start:end]
            lines = text.count("\n")
            promised = text.startswith(_GRAPH_HEADINGS) and not _TABLES.match(text) and passage.artifact != "graph"
            # A message whose first lines are lost has no heading, and must not pass for other output.
            promised = promised or bool(passage.artifact and (_GRAPH_LINE.search(text) or _is_graph_tail(passage)))
            if promised or any(mark in text for mark in marks) or _has_two(_GRAPH_LINE.finditer(text)):
                label = labels.message_label(passage.artifact, text)
                own = Source.from_clean_text(source.name, text)
                own_lines = numbers[line : line + lines + 1]
                yield Piece(own, compile, label, own_lines, promises_graph=promised, function=function)
            line += lines


def _process(passage: Passage) -> str:
    """Names the process that wrote a passage by its pid, by the launcher's label, or by both."""
    pid = _PID.match(_THREAD.sub("", passage.speaker))
    return " ".join(filter(None, (pid and pid[0], passage.process.replace("/", " "))))


def _is_graph_tail(passage: Passage) -> bool:
    return passage.artifact in _GRAPH_ARTIFACTS and _TAIL.match(passage.text) is not None


def _starts_in_a_line(passages: list[Passage]) -> bool:
    """Whether the first line has lost its prefix, and the message that goes on after it has lost its heading."""
    if len(passages) < 2 or passages[0].artifact:
        return False
    rest = passages[1]
    is_graph = rest.artifact in _GRAPH_ARTIFACTS and "def forward(" in rest.text
    return is_graph and rest.line_numbers[0] == 2 and not rest.text.startswith(_GRAPH_HEADINGS)


def _ends_in_a_prefix(text: str) -> bool:
    """Whether the last line stops inside what the log puts before a heading, or inside the heading itself."""
    last = text[text.rfind("\n") + 1 :]
    if not last.strip() or _WHOLE_PREFIX.search(last[-80:]) or (at := text.find("] TRACED GRAPH")) < 0:
        return False
    heading = text[text.rfind("\n", 0, at) + 1 : at] + "] TRACED GRAP"
    return _NUMBER.sub("0", heading).startswith(_NUMBER.sub("0", last))


def _has_two(matches: Iterator[re.Match[str]]) -> bool:
    return len(list(islice(matches, 2))) == 2


def _section_starts(text: str) -> list[int]:
    """Splits text that has no prefixes at its headings, and wherever one kind of dump follows another."""
    kinds = ("def forward(" in text or "graph():" in text, ".unmet_dependencies" in text, "def call(" in text)
    if sum(kinds) < 2 and "TRACED GRAPH" not in text:
        return [0]
    starts = [0]
    current = None
    for found in _SECTION.finditer("\n" + text):
        kind = found.lastgroup
        if found.start() and (kind == "heading" or current not in (None, "heading", kind)):
            starts.append(found.start())
        current = "fx" if found.group().endswith("TRACED GRAPH") else kind
    return starts
