"""How the speed benchmarks take a time."""

import gc
import time
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def timed(work: Callable[[], _Result], runs: int = 3) -> tuple[float, _Result]:
    """The least CPU time of `runs`, and the last result."""
    seconds = []
    for _ in range(runs):
        gc.collect()
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return min(seconds), result
