"""Gives each case a process of its own, so that a crash costs one case and no case sees another's state.

The standard pools will not do: when a worker is killed, one drops all the work and the other waits for ever.
"""

import multiprocessing
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, TypeVar

from benchmarks.sweep.cases import Case

_Result = TypeVar("_Result")


class Crash(NamedTuple):
    reason: str


def in_forks(
    task: str, work: Callable[[Case], _Result], cases: list[Case], jobs: int
) -> Iterator[tuple[Case, _Result | Crash]]:
    """Yields the results as they come, with a line on stderr for each."""
    # The long ones go first, so that no core idles at the end.
    waiting = deque(sorted(cases, key=lambda case: "training" not in case.words))
    running: dict[Any, tuple[Case, BaseProcess, float]] = {}
    for done in range(1, len(cases) + 1):
        while waiting and len(running) < jobs:
            case = waiting.popleft()
            receiver, sender = multiprocessing.Pipe(duplex=False)
            with sender:
                fork = multiprocessing.get_context("fork").Process(target=_answer, args=(work, case, sender))
                fork.start()
            running[receiver] = case, fork, time.monotonic()
        ready: Any = wait(running)[0]
        case, child, started = running.pop(ready)
        result = _result(ready, child)
        ending = f", crashed: {result.reason}" if isinstance(result, Crash) else ""
        print(f"{task} {done}/{len(cases)}: {case.name}, {time.monotonic() - started:.0f} s{ending}", file=sys.stderr)
        yield case, result


def _answer(work: Callable[[Case], object], case: Case, sender: Connection) -> None:
    try:
        sender.send(work(case))
    except Exception as error:
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        sender.send(Crash(f"{type(error).__name__}: {first_line[:200]}"))


def _result(receiver: Connection, child: BaseProcess) -> Any:
    with receiver:
        try:
            result = receiver.recv()
        except (EOFError, OSError):
            child.join()
            return Crash(f"its process ended with status {child.exitcode}")
    child.join()
    return result
