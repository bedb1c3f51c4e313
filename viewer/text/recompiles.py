"""Recompiles and graph breaks in words. What happened alike on several ranks is said once."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fxlens.model import Bundle
from fxlens.model.recompiles import CompileEvent
from fxlens.wording import counted
from planners.facts.rank_programs import ranks_in_words
from planners.facts.recompiles import Frame, frames_of
from viewer.text.graph_titles import function_title, origin_names

_VALUES = re.compile(r"(?<=== ).*|\b\d+\b")
"""What differs between failures of one guard."""
_MOST_REASONS = 5
_NO_REASON = "the file does not say why; TORCH_LOGS=recompiles, TORCH_TRACE and fxlens run record that"


class Explanation(NamedTuple):
    headline: str
    reasons: tuple[str, ...]


def explain_recompiles(bundle: Bundle) -> list[Explanation]:
    """Describes each function that was compiled again, the most often compiled first."""
    frames = sorted(frames_of(bundle), key=lambda frame: (frame.limit is None, -frame.times_compiled))
    again = (frame for frame in frames if frame.times_compiled > 1 or frame.recompiles or frame.limit)
    return _merged([(frame, _recompiles(frame)) for frame in again], bundle)


def explain_breaks(bundle: Bundle) -> list[Explanation]:
    """Describes each place where a graph broke."""
    return _merged([(frame, explanation) for frame in frames_of(bundle) for explanation in _breaks(frame)], bundle)


def explanation_lines(explanations: list[Explanation]) -> list[str]:
    return [f"{headline}: {'; '.join(reasons)}" if reasons else headline for headline, reasons in explanations]


def _name(frame: Frame) -> str:
    return (
        function_title(frame.function) if frame.function else f"the function of {min(frame.compile_ids, default='?')}"
    )


def _recompiles(frame: Frame) -> Explanation:
    times = max(frame.times_compiled, len(frame.recompiles) + 1)
    headline = f"{_name(frame)} was compiled {counted(times, 'time')}"
    if frame.limit:
        headline += ", and then hit the recompile limit, so Dynamo compiles it no more"
    alike: defaultdict[str, list[CompileEvent]] = defaultdict(list)
    for event in (*frame.recompiles, *filter(None, [frame.limit])):
        if event.reason:
            alike[_VALUES.sub("", event.reason)].append(event)
    kinds = sorted(alike.values(), key=len, reverse=True)
    reasons = [_failed_guard(events) for events in kinds[:_MOST_REASONS]]
    if kinds[_MOST_REASONS:]:
        reasons.append(f"and {counted(len(kinds) - _MOST_REASONS, 'other guard')}")
    if not kinds:
        reasons = ["the reasons were left out or not logged" if frame.recompiles else _NO_REASON]
    return Explanation(headline, tuple(reasons))


def _failed_guard(events: list[CompileEvent]) -> str:
    last = events[-1]
    times = f", and {counted(len(events) - 1, 'other')} like it" if events[1:] else ""
    place = f" at {last.source}" if last.source else ""
    return f"failed guard `{last.reason}`{place}{times}"


def _breaks(frame: Frame) -> Iterator[Explanation]:
    for source, reason in dict.fromkeys((event.source, event.reason) for event in frame.breaks):
        yield Explanation(_name(frame) + (f" breaks at {source}" if source else " breaks"), (reason,) if reason else ())


def _merged(explanations: list[tuple[Frame, Explanation]], bundle: Bundle) -> list[Explanation]:
    frames: defaultdict[Explanation, list[Frame]] = defaultdict(list)
    for frame, explanation in explanations:
        frames[explanation].append(frame)
    origins = origin_names(graph.origin for graph in bundle.compiled_graphs)

    def where(own: list[Frame]) -> str:
        if ranks := sorted({frame.rank for frame in own if frame.rank is not None}):
            return f" [{ranks_in_words(ranks)}]"
        names = dict.fromkeys(origins[frame.origin] for frame in own)
        return f" [{', '.join(names)}]" if len(names) < len(origins) else ""

    return [Explanation(headline + where(own), reasons) for (headline, reasons), own in frames.items()]
