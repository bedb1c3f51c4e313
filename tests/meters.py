"""Measures real runs, for the tests that hold our peaks against them."""

import gc
import itertools
import weakref
from collections import Counter
from typing import Any, NamedTuple

from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Profiled(NamedTuple):
    peak: int
    """The most that the CPU allocator had handed out since the program started."""
    ops: Counter
    result: Any


def profiled(program):
    gc.collect()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        result = program()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    peak = max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
    return Profiled(peak, Counter(event.name() for event in events), result)


class StorageMeter(TorchDispatchMode):
    """Measures the most storage that the results of ops hold at once, apart from that of the `resident` tensors."""

    def __init__(self, *resident):
        super().__init__()
        self._sizes = {tensor.untyped_storage().data_ptr(): 0 for tensor in resident}
        self.peak = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        for storage in (tensor.untyped_storage() for tensor in tree_leaves(result)):
            if storage.data_ptr() not in self._sizes:
                self._sizes[storage.data_ptr()] = storage.nbytes()
                weakref.finalize(storage, self._sizes.pop, storage.data_ptr())
        self.peak = max(self.peak, sum(self._sizes.values()))
        return result
