"""Two AdamW steps of a model of the zoo, and the most that the CPU's allocator hands out while a program runs."""

import contextlib
import gc
import itertools
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks import zoo

WAYS = ("eager", "blocks", "whole")


def train(
    name: str, how: str, backend: str = "inductor", *, watch: Callable[..., Any] = lambda *_: contextlib.nullcontext()
) -> float:
    """Returns the seconds of the second step. `how` is one of `WAYS`, and says what is compiled."""
    specimen = zoo.build(name)
    for part in {"blocks": _blocks(specimen.model), "whole": [specimen.model]}.get(how, ()):
        part.compile(backend=backend)
    optimizer = torch.optim.AdamW(specimen.model.parameters())
    with watch(specimen, optimizer) as tracker:
        for _ in range(2):
            started = time.perf_counter()
            specimen.loss(specimen.inputs).backward()
            optimizer.step()
            optimizer.zero_grad()
            seconds = time.perf_counter() - started
            if tracker:
                tracker.reset_mod_stats()
    return seconds


def _blocks(module: Any) -> list[Any]:
    """The members of the outermost lists of layers, and of sequences that hold more than single layers."""
    is_stack = isinstance(module, torch.nn.Sequential) and any(list(child.children()) for child in module)
    if is_stack or isinstance(module, torch.nn.ModuleList):
        return list(module)
    return [block for child in module.children() for block in _blocks(child)]


def allocator_peak(program: Callable[[], object]) -> int:
    """The highest sum of the profiler's memory events. What existed before the program is left out."""
    gc.collect()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        program()
    results: Any = profiler.profiler
    events = sorted(results.kineto_results.events(), key=lambda event: event.start_ns())
    return int(max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]")))
