"""What only CUDA knows of a run: streams, events and syncs, the current device, and the allocator's own figures."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import torch

from fxlens.capturing.steps.events import AllocatorRead, RequestFailed, Started
from fxlens.capturing.steps.intercepting import Replacements, never_compiled
from fxlens.capturing.steps.tracker import Tracker, Watcher

_NODES_BETWEEN_READINGS = 64
_C: Any = torch._C

Sync = tuple[str, tuple[int | None, ...]]
"""An op of `torch.ops.streams` and its arguments, which is how a compiled graph spells a sync too."""


class _Thread(threading.local):
    is_syncing = False
    """Whether a sync is running. `wait_stream` calls `record_event` and `wait_event`, and must be one node."""


class Cuda(Watcher):
    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self._streams: dict[tuple[int, int], int] = {}
        self._events: dict[int, int] = {}
        """The number of each event's latest recording, by the event's id."""
        self._recordings = itertools.count()
        self._expected = 0
        """The stream that is current, unless C++ has changed it."""
        self._thread = _Thread()
        self._since_reading = 0
        self._request: RequestFailed | None = None
        self._is_observing = False

    def watch(self, replacements: Replacements) -> None:
        stream, event = self._stream, self._event
        on_streams: dict[str, Callable[..., Sync | None]] = {
            "wait_stream": lambda _, waiter, stream: ("wait_stream", (self._stream(waiter), self._stream(stream))),
            "wait_event": lambda _, waiter, event: ("wait_event", (self._event(event), stream(waiter))),
            "record_event": lambda made, on, event=None: ("record_event", (self._recorded(made), stream(on))),
            "synchronize": lambda _, on: ("synchronize_stream", (stream(on),)),
            "query": lambda is_done, on: ("synchronize_stream", (stream(on),)) if is_done else None,
        }
        on_events: dict[str, Callable[..., Sync | None]] = {
            "record": lambda _, one, stream=None: ("record_event", (self._recorded(one), self._stream(stream))),
            "wait": lambda _, one, stream=None: ("wait_event", (event(one), self._stream(stream))),
            "synchronize": lambda _, one: ("synchronize_event", (event(one),)),
            "query": lambda is_done, one: ("synchronize_event", (event(one),)) if is_done else None,
        }
        for owner, methods in ((torch.cuda.Stream, on_streams), (torch.cuda.Event, on_events)):
            for name, spell in methods.items():
                replacements.around(owner, name, self._noting(spell))
        for name in ("_cuda_synchronize", "_accelerator_synchronizeDevice"):
            replacements.around(_C, name, self._noting(lambda *_: ("synchronize_device", ())))
        replacements.around(_C, "_cuda_setStream", self._set_stream)

    def before(self, started: Started) -> None:
        if not torch.cuda._initialized:
            return
        started.current_device = f"cuda:{_C._cuda_getDevice()}"
        started.node.stream = stream = self._stream(None)
        if stream != self._expected and (self._tracker.thread.has_run_ops or self._tracker.is_on_this_thread()):
            # Autograd runs each node on its forward op's stream, and a future its callback on another. Both wait first.
            earlier, self._expected = self._expected, stream
            self._tracker.add_beside(started, "streams.wait_stream.default", [stream, earlier])
        if not self._is_observing:
            self._is_observing = True
            _C._cuda_attach_out_of_memory_observer(self._out_of_memory)

    def after(self) -> None:
        self._since_reading += 1
        if self._tracker.ledger.take_new_high() or self._since_reading >= _NODES_BETWEEN_READINGS:
            self.read_allocator()

    def failed(self, error: BaseException) -> None:
        request, self._request = self._request, None
        if request is None or not isinstance(error, torch.OutOfMemoryError):
            return super().failed(error)
        self.read_allocator()
        segments = (one for one in torch.cuda.memory_snapshot() if f"cuda:{one['device']}" == request.device)
        unused = (block["size"] for one in segments for block in one["blocks"] if block["state"] == "inactive")
        request.largest_free_block = max(unused, default=0)
        return self._tracker.add(request)

    def read_allocator(self) -> None:
        self._since_reading = 0
        for device in list(self._tracker.ledger.live_bytes) if torch.cuda._initialized else ():
            if device.startswith("cuda:"):
                stats = _C._cuda_memoryStats(int(device.removeprefix("cuda:")))
                reserved, allocated = stats["reserved_bytes"]["all"], stats["allocated_bytes"]["all"]
                self._tracker.add(AllocatorRead(device, reserved["current"], allocated["current"], allocated["peak"]))

    @never_compiled
    def _out_of_memory(self, device: int, size: int, _allowed: int, device_free: int) -> None:
        """Keeps a refused request without recording it: cuDNN may catch the error and try a smaller algorithm."""
        self._request = RequestFailed(f"cuda:{device}", size, device_free)

    def _stream(self, stream: Any) -> int:
        """Numbers a stream, or the current one. The default stream is 0."""
        if stream is None:
            identity, device, _ = _C._cuda_getCurrentStream(_C._cuda_getDevice())
        else:
            identity, device = stream.stream_id, stream.device_index
        return identity and self._streams.setdefault((device, identity), len(self._streams) + 1)

    def _recorded(self, event: Any) -> int:
        number = self._events[id(event)] = next(self._recordings)
        return number

    def _event(self, event: Any) -> int | None:
        """Returns an event's number, or None if its recording was not seen. A wait for it then waits for everything."""
        return self._events.get(id(event))

    def _noting(self, spell: Callable[..., Sync | None]) -> Callable[..., Any]:
        def note(result: Any, args: Any, kwargs: Any) -> None:
            if sync := spell(result, *args, **kwargs):
                self._tracker.note_sync(f"streams.{sync[0]}.default", sync[1])

        def handle(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            was_syncing, self._thread.is_syncing = self._thread.is_syncing, True
            try:
                result = original(*args, **kwargs)
            finally:
                self._thread.is_syncing = was_syncing
            if not was_syncing:
                self._tracker.guarded(note, result, args, kwargs)
            return result

        return handle

    def _set_stream(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        tracker = self._tracker
        if not (torch.cuda._initialized and tracker.is_on_this_thread()):
            return original(*args, **kwargs)
        if tracker.guarded(self._stream, None) != self._expected:
            tracker.guarded(tracker.note_call, "torch.cuda.set_stream")  # `before` then notes what C++ did.
        result = original(*args, **kwargs)
        self._expected = tracker.guarded(self._stream, None)
        return result
