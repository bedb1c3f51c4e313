"""Replays a memory snapshot. Its segments are the final state, and its history may start at any time before."""

from bisect import bisect_left
from collections.abc import Iterator
from heapq import merge
from itertools import repeat
from typing import Any, NamedTuple

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.model import Graph, Note, NoteKind
from fxlens.model.identity import rank_in_name
from fxlens.model.runs import AllocatorReading
from fxlens.model.sizes import format_bytes
from fxlens.model.stacks import frames_in
from fxlens.readers.runs import plain_pickle
from fxlens.readers.runs.history import History
from fxlens.readers.runs.sites import Frame, Site, is_python, site_of
from fxlens.readers.source import Source
from fxlens.wording import counted

_Event = dict[str, Any]
_RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_EVENTS_PER_NODE = 3
_ROUNDING = 512


class _Block(NamedTuple):
    device: str
    address: int
    requested: int
    frames: list[Any]


@limits.collector_paused()
def run_of_snapshot(source: Source) -> Graph | None:
    saved = plain_pickle.load(source)
    try:
        # `torch.cuda.memory_snapshot()` gives the segments alone.
        graph = _Replay({"segments": saved} if isinstance(saved, list) else saved, source.name).graph()
    except KeyError as error:
        raise Unreadable(source.name, f"an entry of this memory snapshot lacks its {error}.") from error
    except (TypeError, AttributeError, ValueError) as error:
        raise Unreadable(source.name, "a field of this memory snapshot has the wrong type or a wrong value.") from error
    graph.rank = rank_in_name(source.name)
    return graph if graph.run and (graph.run.allocations or graph.run.failed_request) else None


class _Replay:
    def __init__(self, snapshot: dict[str, Any], name: str) -> None:
        self._snapshot = snapshot
        self._segments: list[_Event] = snapshot["segments"]
        self._traces: dict[str, list[_Event]] = {
            f"cuda:{index}": trace for index, trace in enumerate(snapshot.get("device_traces") or ()) if trace
        }
        blocks = sum(len(segment["blocks"]) for segment in self._segments)
        limits.NODES.check(name, blocks + sum(map(len, self._traces.values())) / _EVENTS_PER_NODE)
        self._history = History()
        self._sites: dict[tuple[int, ...], Site] = {}
        self._earlier_bytes = 0
        # With `stacks="python"` the autograd engine's threads have empty stacks, and no other thread has.
        stacks = (event.get("frames") for trace in self._traces.values() for event in trace)
        first = next(filter(None, stacks), None)
        self._stackless = Site(phase="backward" if first and all(is_python(one["filename"]) for one in first) else None)

    def graph(self) -> Graph:
        history, final = self._history, list(self._final_blocks())
        reserved = self._reserved_at_start()
        for device, size in reserved.items():
            history.read_allocator(device, size)
        actions = {event["action"] for trace in self._traces.values() for event in trace}
        # `skip_actions` can leave out either kind of free, and PyTorch 1.13 had only one.
        frees = next((name for name in ("free_completed", "free_requested") if name in actions), "free")
        reserving: set[str] = set()
        refused: tuple[str, _Event] | None = None
        for device, event in self._events():
            action = event["action"]
            if action == "alloc":
                history.begin(self._site(event.get("frames")))
                history.allocate(device, event["addr"], _size(event["size"]))
                while reserving:
                    history.read_allocator(changed := reserving.pop(), reserved[changed])
            elif action == frees:
                if not history.free(device, event["addr"]):
                    self._add_earlier(device, _size(event["size"]), Site(), freed_now=True)
            elif action in _RESERVES:
                reserved[device] += _RESERVES[action] * event["size"]
                reserving.add(device)
            elif action == "oom":
                free = event.get("device_free")
                history.refuse(self._site(event.get("frames")), device, _size(event["size"]), free and _size(free))
                history.read_allocator(device, reserved[device])
                refused = device, event
            elif action == "step_end":
                history.begin(Site("Optimizer.step", phase="optimizer"))
        earlier = [block for block in final if (block.device, block.address) not in history.live]
        for block in earlier:
            self._add_earlier(block.device, block.requested, self._site(block.frames) if block.frames else Site())
        unfreed = len(history.live) - (len(final) - len(earlier))
        history.notes += self._notes("alloc" in actions, any(block.frames for block in earlier), unfreed)
        graph = history.graph("memory snapshot", "memory_snapshot")
        assert graph.run is not None
        graph.run.allocator += [
            AllocatorReading(len(graph.nodes) - 1, device, reserved[device]) for device in reserving
        ]
        if graph.run.failed_request and refused:
            graph.run.failed_request.largest_free_block = self._largest_free_block(*refused, final, frees)
        return graph

    def _events(self) -> Iterator[tuple[str, _Event]]:
        """Yields every device's events in the order of time, and among them the ends of optimizer steps."""
        streams = [zip(repeat(device), trace) for device, trace in self._traces.items()]
        if not all("time_us" in trace[0] for trace in self._traces.values()):
            return (entry for stream in streams for entry in stream)
        start = min((trace[0]["time_us"] for trace in self._traces.values()), default=None)
        ends = sorted(
            mark["time_us"]
            for mark in self._snapshot.get("external_annotations") or ()
            if mark["stage"] == "END" and mark["name"].startswith("Optimizer.step#")
        )
        marks = [("", {"action": "step_end", "time_us": end}) for end in ends if start is not None and end > start]
        return merge(*streams, marks, key=lambda entry: entry[1]["time_us"])

    def _final_blocks(self) -> Iterator[_Block]:
        for segment in self._segments:
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] != "inactive":
                    old = (block.get("history") or [{}])[0]  # Before PyTorch 2.1.
                    requested = block.get("requested_size") or old.get("real_size") or block["size"]
                    frames = block.get("frames") or old.get("frames") or []
                    yield _Block(_device(segment), block.get("address", address), _size(requested), frames)
                address += block["size"]

    def _reserved_at_start(self) -> dict[str, int]:
        reserved = {
            device: -sum(_RESERVES[event["action"]] * event["size"] for event in trace if event["action"] in _RESERVES)
            for device, trace in self._traces.items()
        }
        for segment in self._segments:
            reserved[_device(segment)] = reserved.get(_device(segment), 0) + _size(segment["total_size"])
        return {device: _size(max(size, 0)) for device, size in reserved.items()}

    def _add_earlier(self, device: str, size: int, site: Site, freed_now: bool = False) -> None:
        self._history.add_earlier(device, size, site, freed_now=freed_now)
        self._earlier_bytes += size

    def _site(self, frames: list[dict[str, Any]] | None) -> Site:
        if not frames:
            return self._stackless
        key = tuple(map(id, frames))  # PyTorch shares each frame among all the stacks that have it.
        if (site := self._sites.get(key)) is None:
            site = site_of(Frame(frame["filename"], _size(max(frame["line"], 0)), frame["name"]) for frame in frames)
            if traced := next((frame for frame in frames if frame.get("fx_node_name")), None):
                original = frames_in(traced.get("fx_original_trace") or "")[::-1]
                source = site_of(Frame(one.file, one.line or 0, one.function or "") for one in original).source
                site = site._replace(source=source or site.source, origin=traced["fx_node_name"].strip())
            self._sites[key] = site
        return site

    def _largest_free_block(self, device: str, refusal: _Event, final: list[_Block], frees: str) -> int:
        """Undoes the events after a refusal, and returns the widest gap between the blocks of one segment."""
        segments = {each["address"]: each["total_size"] for each in self._segments if _device(each) == device}
        used = {block.address: block.requested for block in final if block.device == device}
        for event in reversed(self._traces[device]):
            if event is refusal:
                break
            action = event["action"]
            if action == "alloc":
                used.pop(event["addr"], None)
            elif action in (frees, "segment_map"):
                used[event["addr"]] = event["size"]
            elif action == "segment_alloc":
                segments.pop(event["addr"], None)
            elif action in _RESERVES:
                segments[event["addr"]] = event["size"]
        starts, widest, at = sorted(used), 0, 0
        for start, size in sorted(segments.items()):
            free_from, at = start, bisect_left(starts, start, at)
            while at < len(starts) and starts[at] < start + size:
                widest = max(widest, starts[at] - free_from)
                free_from = starts[at] + -(-used[starts[at]] // _ROUNDING) * _ROUNDING
                at += 1
            widest = max(widest, start + size - free_from)
        return _size(widest)

    def _notes(self, has_history: bool, is_cut: bool, unfreed: int) -> Iterator[Note]:
        earlier = format_bytes(self._earlier_bytes)
        if not has_history:
            yield Note.of(
                NoteKind.NOT_RECORDED,
                "The snapshot has no history, so it shows only what was alive when it was taken. "
                "Call torch.cuda.memory._record_memory_history() at the start of the program.",
            )
        elif is_cut:
            yield Note.of(
                NoteKind.START_MISSING,
                f"The start of the history is missing, and {earlier} is from before it. "
                "Raise max_entries in _record_memory_history() to see an earlier peak.",
            )
        elif self._earlier_bytes:
            wording = f"{earlier} was allocated before the history began. It counts, but has no source line."
            yield Note.of(NoteKind.REMARK, wording)
        if unfreed:
            wording = f"The history lacks the frees of {counted(unfreed, 'block')}, so the peak may be too high."
            yield Note.of(NoteKind.NOT_RECORDED, wording, count=unfreed)


def _device(segment: _Event) -> str:
    return f"cuda:{_size(segment.get('device', 0))}"


def _size(number: object) -> int:
    if type(number) is not int or not 0 <= number < 1 << 62:
        raise ValueError
    return number
