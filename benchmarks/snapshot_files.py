"""A model of PyTorch's caching allocator that writes memory snapshots, for machines without a GPU."""

import itertools
from typing import Any

SEGMENT = 20 << 20
_PACKAGES = "/opt/env/lib/python3.11/site-packages"


class Allocator:
    """First fit in segments of 20 MiB. It counts its own peaks, as `torch.cuda.memory_stats` does."""

    def __init__(self, capacity: int = 1 << 40, device: int = 0, expandable: bool = False) -> None:
        self.capacity, self.device = capacity, device
        self.trace: list[dict[str, Any]] = []
        self.is_recording = True
        self.requested = self.reserved = self.peak_requested = self.peak_reserved = 0
        self._reserving = ("segment_map", "segment_unmap") if expandable else ("segment_alloc", "segment_free")
        self._segments: dict[int, list[dict[str, Any]]] = {}
        self._homes: dict[int, list[dict[str, Any]]] = {}
        self._next_address = 1 << 40
        self._clock = itertools.count(1)

    def allocate(self, size: int, frames: list[dict[str, Any]]) -> int | None:
        """Returns the address, or None if the device is out of memory."""
        rounded = -(-size // 512) * 512
        if (place := self._first_fit(rounded) or self._new_segment(max(rounded, SEGMENT), frames)) is None:
            self._record("oom", size, frames, device_free=self.capacity - self.reserved)
            return None
        blocks, at = place
        block = blocks[at]
        address: int = block["address"]
        if block["size"] > rounded:
            blocks.insert(at + 1, _inactive(address + rounded, block["size"] - rounded))
        known = frames if self.is_recording else []
        block.update(size=rounded, requested_size=size, state="active_allocated", frames=known)
        self._homes[address] = blocks
        self.requested += size
        self.peak_requested = max(self.peak_requested, self.requested)
        self._record("alloc", size, frames, addr=address)
        return address

    def free(self, address: int | None) -> None:
        assert address is not None
        blocks = self._homes.pop(address)
        at = next(at for at, block in enumerate(blocks) if block["address"] == address)
        block = blocks[at]
        self.requested -= block["requested_size"]
        for action in ("free_requested", "free_completed"):
            self._record(action, block["requested_size"], block["frames"], addr=address)
        blocks[at] = _inactive(address, block["size"])
        for left in (at, at - 1):
            if 0 <= left < len(blocks) - 1 and blocks[left]["state"] == blocks[left + 1]["state"] == "inactive":
                blocks[left]["size"] += blocks.pop(left + 1)["size"]

    def empty_cache(self) -> None:
        for address, blocks in list(self._segments.items()):
            if [block["state"] for block in blocks] == ["inactive"]:
                self.reserved -= self._segments.pop(address)[0]["size"]
                self._record(self._reserving[1], blocks[0]["size"], [], addr=address)

    def snapshot(self) -> dict[str, Any]:
        segments = [
            {"device": self.device, "address": start, "total_size": sum(b["size"] for b in blocks), "blocks": blocks}
            for start, blocks in self._segments.items()
        ]
        return {"segments": segments, "device_traces": [*([] for _ in range(self.device)), self.trace]}

    def _first_fit(self, size: int) -> tuple[list[dict[str, Any]], int] | None:
        for blocks in self._segments.values():
            for at, block in enumerate(blocks):
                if block["size"] >= size and block["state"] == "inactive":
                    return blocks, at
        return None

    def _new_segment(self, size: int, frames: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], int] | None:
        if self.reserved + size > self.capacity:
            self.empty_cache()
            if self.reserved + size > self.capacity:
                return None
        address, self._next_address = self._next_address, self._next_address + size
        self._segments[address] = [_inactive(address, size)]
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        self._record(self._reserving[0], size, frames, addr=address)
        return self._segments[address], 0

    def _record(self, action: str, size: int, frames: list[dict[str, Any]], **more: int) -> None:
        if self.is_recording:
            facts = {"size": size, "stream": 0, "time_us": next(self._clock), "pool_id": (0, self.device)}
            self.trace.append({"action": action, **more, **facts, "frames": list(frames)})


def _inactive(address: int, size: int) -> dict[str, Any]:
    return {"address": address, "size": size, "requested_size": 0, "state": "inactive", "frames": []}


def _frame(file: str, line: int, name: str) -> dict[str, Any]:
    return {"name": name, "filename": file, "line": line}


_ALLOCATOR = [_frame("??", 0, f"c10::cuda::CUDACachingAllocator::malloc_{depth}()") for depth in range(45)]
_PHASES = {
    "setup": [],
    "forward": [_frame(f"{_PACKAGES}/torch/nn/modules/module.py", 1790, "_call_impl")],
    "backward": [_frame("??", 0, "torch::autograd::Engine::evaluate_function()")],
    "optimizer": [_frame(f"{_PACKAGES}/torch/optim/optimizer.py", 533, "wrapper")],
}


def stack(line: int, phase: str = "forward", file: str = "train.py") -> list[dict[str, Any]]:
    """Some 50 frames, as PyTorch records by default: C++, a library, and the user's line."""
    op = _frame("??", 0, "at::_ops::mm::call(at::Tensor const&, at::Tensor const&)")
    library = _frame(f"{_PACKAGES}/einops/einops.py", 7, "einsum")
    return [*_ALLOCATOR, op, library, _frame(file, line, "step"), *_PHASES[phase], _frame("main.py", 3, "<module>")]


def training(events: int, layers: int = 32) -> Allocator:
    """Runs training steps until the history has that many events."""
    allocator = Allocator()
    stacks = {phase: [stack(10 + layer, phase) for layer in range(layers)] for phase in _PHASES}
    for frames in stacks["setup"]:
        allocator.allocate(4 << 20, frames)
    while len(allocator.trace) < events:
        saved = [allocator.allocate((layer + 1) << 17, frames) for layer, frames in enumerate(stacks["forward"])]
        gradients = []
        for frames in stacks["backward"]:
            gradients.append(allocator.allocate(4 << 20, frames))
            allocator.free(saved.pop())
        for frames in stacks["optimizer"]:
            allocator.free(allocator.allocate(4 << 20, frames))
        for gradient in gradients:
            allocator.free(gradient)
    return allocator
