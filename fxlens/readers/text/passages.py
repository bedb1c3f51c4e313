"""Sorts the lines of a log into passages: one message of PyTorch's, or the other output of one process."""

import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fxlens.readers.text import prefixes

_HEADINGS = ("TRACED GRAPH", "BEFORE FUSION", "AFTER FUSION", "Output code:")
_GRAPH_START = re.compile(r"class \S+\(torch\.nn\.Module\):|def forward\(|graph\(\):")
_FENCE = re.compile(r"^ {0,8}(?:```+|~~~+(?=[a-z]* *$))[\w+-]* *$", re.MULTILINE)
_MARGIN = re.compile(r"^[ \t]*(?=\S)", re.MULTILINE)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_PREFIX_REACH = 1000
_MOST_PREFIXES = 4096


@dataclass
class Passage:
    text: str
    rank: int | None = None
    speaker: str = ""
    """The part of the prefix that tells its process from the others that share the log."""
    compile_id: str | None = None
    artifact: str | None = None
    """The name that TORCH_LOGS knows it by."""
    line_numbers: Sequence[int] = ()
    """The number in the file of each of its lines. This is empty if it is the whole file."""
    process: str = ""
    """The launcher's name for the process that wrote it, such as a pod's, if its rank is unknown."""


@dataclass
class _Draft:
    passage: Passage
    place: tuple[str | None, ...] = ()
    """What its latest prefix says: a message's source line, compile id and artifact, or else the speaker."""
    lines: list[str] = field(default_factory=list)
    numbers: "array[int]" = field(default_factory=lambda: array("L"))


def passages_of(text: str) -> list[Passage]:
    """Splits text into passages, ordered by first line, without prefixes, Markdown fences or a common margin."""
    launcher_prefix = prefixes.launcher_pattern(text)
    if launcher_prefix is None:
        return [Passage(tidied(text))]
    sorter = _Sorter(launcher_prefix)
    for number, line in enumerate(_lines(text), 1):
        sorter.add(number, line)
    return sorter.finish()


class _Sorter:
    def __init__(self, launcher_prefix: re.Pattern[str]) -> None:
        self._launcher_prefix = launcher_prefix
        self._drafts: list[_Draft] = []
        self._messages: dict[str, _Draft] = {}
        self._output: dict[str, _Draft] = {}
        self._latest_output: _Draft | None = None
        self._bare_lines_follow = False
        self._by_prefix: dict[str, _Draft] = {}
        self._torn: _Draft | None = None
        """The passage whose last line was interrupted by another rank's output."""

    def add(self, number: int, line: str) -> None:
        # All the lines of a message have one prefix, so most lines need no pattern.
        end = line.find("] ", line.find(" [__", 0, _PREFIX_REACH)) + 2
        draft = self._by_prefix.get(line[:end])
        if draft and self._messages[draft.passage.speaker] is draft and not line.startswith(_HEADINGS, end):
            self._append(draft, number, line[end:])
            return
        launcher = self._launcher_prefix.match(line)
        start = launcher.end() if launcher else 0
        if found := _torch_prefix(line, start):
            draft = self._message(line, found)
            if len(self._by_prefix) > _MOST_PREFIXES:
                self._by_prefix.clear()
            if found["artifact"] and found.end() == end:
                self._by_prefix[line[:end]] = draft
            self._append(draft, number, line[found.end() :])
        elif self._torn and not start:
            self._torn.lines[-1] += line
            self._torn = None
        else:
            self._add_output(number, line[:start], line[start:])

    def finish(self) -> list[Passage]:
        for draft in self._drafts:
            draft.passage.text = tidied("\n".join(draft.lines) + "\n")
            draft.passage.line_numbers = draft.numbers
            draft.lines.clear()
        return [draft.passage for draft in self._drafts]

    def _append(self, draft: _Draft, number: int, body: str) -> None:
        # Ranks that share a pipe break into each other's lines. The rest of the line follows without a prefix.
        intruder = body.find("[rank")
        draft.numbers.append(number)
        if intruder >= 0 and prefixes.TORCH_PREFIX.match(body, body.find("]:", intruder) + 2) and not self._torn:
            self._torn = draft
            draft.lines.append(body[:intruder])
            self.add(number, body[intruder:])
        else:
            draft.lines.append(body)

    def _message(self, line: str, found: re.Match[str]) -> _Draft:
        lead = line[: found.start()]
        rank = prefixes.rank_in(lead) if lead else None
        process = prefixes.process_in(lead) if lead and rank is None else ""
        speaker = f"{found['process']} {rank} {process}".rstrip()
        place = (found["place"], found["compile_id"], found["artifact"])
        draft = self._messages.get(speaker)
        if draft is None or draft.place != place or line.startswith(_HEADINGS, found.end()):
            draft = _Draft(Passage("", rank, speaker, found["compile_id"], found["artifact"]), place)
            draft.passage.process = process
            self._messages[speaker] = draft
            self._drafts.append(draft)
        return draft

    def _add_output(self, number: int, prefix: str, body: str) -> None:
        # Most loggers prefix only the first line of a message, so a bare line continues the one before it.
        # A rank's prefix is on every line, though, unless the graph starts right after it.
        draft = self._latest_output if self._bare_lines_follow and not prefix else None
        if draft is None:
            speaker = prefixes.speaker(prefix)
            draft = self._output.get(speaker) or self._new_output(speaker)
        if draft is not self._drafts[-1] and draft.lines and _GRAPH_START.match(body):
            # A passage of its own keeps the graph in its place among PyTorch's messages.
            passage = Passage("", draft.passage.rank, draft.passage.speaker, process=draft.passage.process)
            self._output[passage.speaker] = draft = _Draft(passage, draft.place)
            self._drafts.append(draft)
        draft.lines.append(body)
        draft.numbers.append(number)
        self._latest_output = draft
        if prefix:
            self._bare_lines_follow = draft.passage.rank is None or _GRAPH_START.search(body, 0, 500) is not None

    def _new_output(self, speaker: str) -> _Draft:
        rank = prefixes.rank_in(speaker)
        latest = self._latest_output
        if latest and rank == latest.passage.rank and _counts_on(latest.place[0] or "", speaker):
            latest.place = (speaker,)
            return latest
        self._output[speaker] = draft = _Draft(Passage("", rank, speaker), (speaker,))
        draft.passage.process = prefixes.process_in(speaker) if rank is None else ""
        self._drafts.append(draft)
        return draft


def _counts_on(before: str, after: str) -> bool:
    """Whether two prefixes differ in a line number or in elapsed seconds, and so name no process."""
    return bool(before) and re.fullmatch(r"\d+ ?\|?|(?:#\d+ )?\[? *\d+\.\d+s?\]?", after) is not None


def _torch_prefix(line: str, start: int) -> re.Match[str] | None:
    if "]" not in line[start : start + _PREFIX_REACH]:
        return None
    # A progress bar or an unknown launcher may have written before PyTorch's prefix.
    return (
        prefixes.TORCH_PREFIX.search(line, start, start + _PREFIX_REACH)
        or prefixes.OLD_TORCH_PREFIX.match(line, start)
        or prefixes.BARE_TORCH_PREFIX.match(line, start)
    )


def _lines(text: str) -> Iterator[str]:
    return (found.group().removesuffix("\n") for found in _LINE.finditer(text))


def tidied(text: str) -> str:
    """Returns `text` without Markdown fences, and without the indentation that all lines share."""
    if "```" in text or "~~~" in text:
        text = _FENCE.sub("", text)
    margin = None  # Unlike textwrap.dedent, this stops at the first line without a margin, which is usually the first.
    for found in _MARGIN.finditer(text):
        if margin is None or len(found.group()) < len(margin):
            margin = found.group()
        if not margin:
            return text
    return text.removeprefix(margin).replace(f"\n{margin}", "\n") if margin else text
