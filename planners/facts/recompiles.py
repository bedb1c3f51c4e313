"""Which functions were compiled more than once, and where graphs broke, over a whole upload."""

from collections import defaultdict
from dataclasses import dataclass, field

from fxlens.model import Bundle
from fxlens.model.identity import CompileKey
from fxlens.model.recompiles import CompileEvent


@dataclass
class Frame:
    """One function of one process, with all its compiles."""

    origin: str
    rank: int | None
    function: str | None = None
    compile_ids: set[str] = field(default_factory=set)
    recompiles: list[CompileEvent] = field(default_factory=list)
    limit: CompileEvent | None = None
    breaks: list[CompileEvent] = field(default_factory=list)

    @property
    def times_compiled(self) -> int:
        """Dynamo numbers a frame's compiles, so `0/7` shows that there were eight, whichever the upload holds."""
        numbers = (compile_id.rpartition("/")[2] for compile_id in self.compile_ids)
        return max((int(number) + 1 for number in numbers if number.isdecimal() and len(number) < 10), default=1)


def frames_of(bundle: Bundle) -> list[Frame]:
    """Lists the functions that were compiled again or whose graph broke, in the order of the upload."""
    frames: dict[tuple[str, int | None, str], Frame] = {}
    events: defaultdict[int, list[CompileEvent]] = defaultdict(list)

    def frame_of(key: CompileKey, function: str | None) -> Frame:
        frame = frames.setdefault((key.origin, key.rank, key.frame or function or ""), Frame(key.origin, key.rank))
        frame.function = frame.function or function
        return frame

    for graph in bundle.compiled_graphs:
        if graph.compile.frame and graph.compile_id:
            frame_of(graph.compile, graph.function).compile_ids.add(graph.compile_id.partition(" part ")[0])
    for graph in bundle.compiled_graphs:
        for event in graph.compile_events:
            events[id(frame_of(graph.compile._replace(id=event.compile_id), event.function))].append(event)
    for frame in frames.values():
        own = events[id(frame)]
        frame.limit = next((event for event in own if event.kind == "recompile_limit"), None)
        refused = {event.compile_id for event in own if event.kind == "recompile_limit"}
        # The compile that hit the limit did not happen, and PyTorch logs its refusal as a graph break too.
        for event in (event for event in own if event.compile_id is None or event.compile_id not in refused):
            (frame.breaks if event.kind == "graph_break" else frame.recompiles).append(event)
            if event.compile_id:
                frame.compile_ids.add(event.compile_id)
    return [
        frame
        for frame in frames.values()
        if frame.times_compiled > 1 or frame.recompiles or frame.limit or frame.breaks
    ]
