"""Cuts the text of a scheduler dump into one entry for each node, with its fields still as text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

HEADER = re.compile(r"^[ \t]*(\w+): ((?=\w*SchedulerNode|Fused)\w+)\(([\w,]*)\)[ \t]*$", re.MULTILINE)
_ASSIGNMENT = re.compile(r"(\w+)(?:\.([\w.]+(?:\[\d+\])?))? =(?: |$)")
_TORN_START = re.compile(r"(?:op|buf)\w*+(?:[:.].*+)?|o|bu?")
_BUFFER = re.compile(r"(\w+): (\w+)$")
_LOOP_LINE = re.compile(r"\w+ = |def \w+\(self|return\b")
_INDEXED = re.compile(r"MemoryDep\('([^']*)'")
_BANNERS = {"BEFORE FUSION": "pre_fusion", "AFTER FUSION": "post_fusion"}
_LISTS = {"writes", "unmet_dependencies", "met_dependencies", "users", "aliases", "mutations", "snodes"}
_DEPENDENCIES = ("unmet_dependencies", "met_dependencies")
_DEPENDENCY_LINE = re.compile(r"(?:\[ *+)?(?:(?:Memory|Star|Weak)Dep\((?:name=)?'[^' ]++'|\w++=|\]$).*+(?<=[\],])")
"""One line of a list of dependencies. pprint breaks such a list only after a comma."""
_KEPT = {*_LISTS, "layout", "sizes", "node.kernel", "min_input_distance"}
_PASSED_OVER = {"max_input_distance", "group.device", "group.iteration"}


@dataclass(slots=True)
class Entry:
    name: str
    node_class: str
    inner_classes: list[str]
    """The IR class, or for a fused node the class of each part."""
    fields: dict[tuple[str, str], str] = field(default_factory=dict)
    """The text of each field, keyed by the name of the node or buffer and the name of the field."""
    layouts: dict[str, str] = field(default_factory=dict)
    """What a loop node says about the buffers that it touches. Inputs have their sizes nowhere else."""
    buffers: dict[str, str] = field(default_factory=dict)
    """The IR class of each output."""
    operations: list[str] = field(default_factory=list)
    """The calls in its loop body, each from the operator's name on."""
    loop: list[str] | None = None
    """The lines of its loop body, kept only where it reads one input in several ways."""
    members: list[Entry] = field(default_factory=list)
    parts_seen: int = 0
    counts_from_z: bool = False
    """Its loop variables are z0, z1 and so on, as they were up to PyTorch 2.5."""
    outputs_closed: bool | None = None
    """Whether its list of outputs has ended, or None if it has none: up to PyTorch 2.4 a node is its own buffer."""

    @property
    def is_fused(self) -> bool:
        return "Fused" in self.node_class or "Foreach" in self.node_class


@dataclass(slots=True)
class Dump:
    entries: list[Entry] = field(default_factory=list)
    stage: str | None = None
    strange_lines: list[int] = field(default_factory=list)
    starts_midway: bool = False
    ends_cleanly: bool = True
    ends_midway: bool = False


def dumps(text: str) -> Iterator[Dump]:
    """Yields a dump for each graph, since a log or a paste may hold several in a row."""
    for dump in _Scanner().scan(text):
        yield from _split_at_repeats(dump)


def _split_at_repeats(dump: Dump) -> Iterator[Dump]:
    """Splits a dump where a name comes again, since every graph counts from op0."""
    starts, seen = [0], set[str]()
    for at, entry in enumerate(dump.entries):
        names = [part.name for part in entry.members or [entry]]
        if not seen.isdisjoint(names):
            starts.append(at)
            seen.clear()
        seen.update(names)
    for start, end in pairwise([*starts, len(dump.entries)]):
        yield Dump(
            dump.entries[start:end],
            stage=dump.stage,
            strange_lines=dump.strange_lines if start == 0 else [],
            starts_midway=dump.starts_midway and start == 0,
            ends_cleanly=dump.ends_cleanly or end < len(dump.entries),
            ends_midway=dump.ends_midway and end == len(dump.entries),
        )


class _Scanner:
    """Scans the lines once. Indentation is ignored: it differs between releases, and pasting loses it."""

    def __init__(self) -> None:
        self.dump = Dump()
        self.entry: Entry | None = None
        self.section = "fields"
        self.member_follows = False
        self.open_key: tuple[str, str] | None = None
        self.open_lines: list[str] = []
        self.depth = 0

    def scan(self, text: str) -> Iterator[Dump]:
        previous = ""
        for number, line in enumerate(text.split("\n"), 1):
            if not (line := line.strip()):
                if self.section == "loop" and previous.startswith("return"):
                    self.section = "after"
                continue
            previous = line
            if line[-1] == ")" and ": " in line and (header := HEADER.match(line)):
                if self.entry is not None and self._lacks_lines(self.entry):
                    self.dump.strange_lines.append(number)
                self._start_entry(header)
            elif line in _BANNERS:
                if self.dump.entries:
                    yield self.dump
                self.dump, self.entry, self.open_key = Dump(stage=_BANNERS[line]), None, None
            elif self.entry is None:
                self._before_first_entry(line, number)
            elif not self._understand(self.entry, line):
                self.dump.strange_lines.append(number)
        self.dump.ends_cleanly = text.endswith("\n\n")
        if self.section == "after" and not _TORN_START.fullmatch(previous):
            self.dump.ends_cleanly = True  # Other text follows a whole node.
        elif self.dump.strange_lines[-1:] == [number]:
            self.dump.ends_midway = True
            self.dump.strange_lines.pop()
        elif not self.dump.ends_cleanly and self.section != "kernel":
            last_line = text.rstrip().rpartition("\n")[2].strip()
            has_loop = self.entry is not None and self.entry.inner_classes == ["ComputedBuffer"]
            self.dump.ends_midway = has_loop and not last_line.startswith("return")
        yield self.dump

    def _lacks_lines(self, entry: Entry) -> bool:
        """Whether the entry that ends here has lost a list of dependencies, the end of a list, or a part."""
        if self.open_key or entry.outputs_closed is False:
            return True
        outer = self.dump.entries[-1] if self.dump.entries else entry
        if not self.member_follows and 0 < outer.parts_seen < len(outer.inner_classes):
            return True
        return any((entry.name, key) not in entry.fields for key in _DEPENDENCIES)

    def _start_entry(self, header: re.Match[str]) -> None:
        self.entry = entry = Entry(header[1], header[2], header[3].split(","))
        if not self.member_follows:
            self.dump.entries.append(entry)
        elif self.dump.entries and not entry.is_fused:  # A foreach node's parts may be fused nodes in turn.
            self.dump.entries[-1].members.append(entry)
        self.section, self.member_follows, self.open_key = "fields", False, None

    def _before_first_entry(self, line: str, number: int) -> None:
        self.member_follows = ".snodes[" in line
        if self.member_follows or _ASSIGNMENT.match(line) or "Dep(" in line or line.startswith("return "):
            self.dump.starts_midway = True
        else:
            self.dump.strange_lines.append(number)

    def _understand(self, entry: Entry, line: str) -> bool:
        if self.open_key is not None:
            if not _ASSIGNMENT.match(line):
                return self._continue_list(entry, line)
            self.open_key = None
            self._understand(entry, line)
            return False
        if "met_dependencies =" in line and not line.startswith(f"{entry.name}."):
            return False  # Its node has lost the line that starts it.
        if line[-1] == "=" and ".snodes[" in line:
            self.member_follows = True
            if self.dump.entries and line.startswith(f"{self.dump.entries[-1].name}."):
                self.dump.entries[-1].parts_seen += 1
        elif line.endswith((" code:", " multi template buffer")):
            self.section = "kernel"
        elif self.section == "loop":
            if entry.loop is not None:
                entry.loop.append(line)
            entry.counts_from_z = entry.counts_from_z or line.startswith("var_ranges = {z0")
            if (call := line.partition(" = ops.")[2]) and not call.startswith("load("):
                entry.operations.append(call)
            return bool(call or _LOOP_LINE.match(line))
        elif self.section == "fields":
            return self._field(entry, line)
        elif self.section == "after":
            return False
        return True

    def _field(self, entry: Entry, line: str) -> bool:
        if assigned := _ASSIGNMENT.match(line):
            owner, key, rest = assigned[1], assigned[2], line[assigned.end() :]
            if key in _LISTS:
                self.open_key, self.open_lines, self.depth = (owner, key), [], 0
                if rest:
                    return self._continue_list(entry, rest)
            elif key in _KEPT:
                entry.fields[owner, key] = rest
            elif key == "outputs":
                entry.outputs_closed = rest == "[]"
            elif key is None and owner.endswith("_layout"):
                entry.layouts[owner.removesuffix("_layout")] = rest
            else:
                return key in _PASSED_OVER
        elif entry.outputs_closed is False and line == "]":
            entry.outputs_closed = True
        elif entry.outputs_closed is False and (buffer := _BUFFER.match(line)):
            entry.buffers[buffer[1]] = buffer[2]
        elif line.endswith("_loop_body:"):
            self.section = "loop"
            inputs = _INDEXED.findall(entry.fields.get((entry.name, "met_dependencies"), ""))
            entry.loop = [] if len(set(inputs)) < len(inputs) else None
        else:
            return False
        return True

    def _continue_list(self, entry: Entry, line: str) -> bool:
        """Returns whether the line can be a part of the open list."""
        fits = not self.open_key or self.open_key[1] not in _DEPENDENCIES or bool(_DEPENDENCY_LINE.fullmatch(line))
        self.open_lines.append(line)
        self.depth += line.count("[") - line.count("]")
        if self.depth <= 0 and self.open_key is not None:
            entry.fields[self.open_key] = " ".join(self.open_lines)
            self.open_key = None
        return fits
