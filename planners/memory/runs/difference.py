"""Why one run needs more memory than another: what is alive at the peak of each, by category, module and line."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from msgspec import Struct

from fxlens.model import SourceLine
from planners.memory.runs.holders import Holder
from planners.memory.runs.profile import RunMemory


class Row(NamedTuple):
    name: str | None
    """None stands for all that the files do not attribute."""
    before: int
    after: int

    @property
    def change(self) -> int:
        return self.after - self.before


class PeakDifference(Struct):
    """Each list has the rows that differ, the largest change first. Its changes add up to `after - before`."""

    before: int
    after: int
    by_category: list[Row]
    by_module: list[Row]
    by_line: list[Row]

    @property
    def is_empty(self) -> bool:
        return not (self.by_category or self.by_module or self.by_line)


def peak_difference(before: RunMemory, after: RunMemory) -> PeakDifference:
    return PeakDifference(
        before.peak.bytes,
        after.peak.bytes,
        _rows(*(side.peak.by_category for side in (before, after))),
        _rows(*({holder.key: holder.bytes for holder in side.modules} for side in (before, after))),
        _line_rows(before.lines, after.lines),
    )


def _rows(before: Mapping[Any, int], after: Mapping[Any, int]) -> list[Row]:
    return _changed(Row(name, before.get(name, 0), after.get(name, 0)) for name in {**before, **after})


def _changed(rows: Iterable[Row]) -> list[Row]:
    return sorted((row for row in rows if row.change), key=lambda row: -abs(row.change))


def _line_rows(before: list[Holder[SourceLine]], after: list[Holder[SourceLine]]) -> list[Row]:
    """Lines are matched by their code where it is recorded, since an edit moves them. Their folders may differ too."""
    has_code = all(any(holder.key and holder.key.code for holder in side) for side in (before, after))
    files = [{holder.key.file for holder in side if holder.key} for side in (before, after)]
    names: dict[object, str | None] = {}
    sums: tuple[Counter[object], Counter[object]] = Counter(), Counter()
    for total, side in zip(sums, (before, after), strict=True):
        for source, size, _, _ in side:
            key: object = None
            if source:
                is_shared = all(source.file in own for own in files)
                if has_code and source.code:
                    key = source.file if is_shared else "", source.function, source.code
                else:
                    key = source.file if is_shared else PureWindowsPath(source.file).name, source.line
            names[key] = f"{source}  {source.code or ''}".rstrip() if source else None
            total[key] += size
    return _changed(Row(name, sums[0][key], sums[1][key]) for key, name in names.items())
