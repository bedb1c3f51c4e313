"""Runs work on uploads in a child process, under caps on time and memory.

The function must be importable by its name, and its arguments and results must be picklable.
An exception that it raises is raised again in the caller.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from viewer.service.worker.pool import Pool

_Result = TypeVar("_Result")
_pool = Pool()


def warm() -> None:
    """Starts a child ahead of its first job."""
    _pool.warm()


def call(function: Callable[..., _Result], *arguments: Any, subject: str = "the graph") -> _Result:
    """Runs `function(*arguments)` in a child. Past a cap it raises `Unreadable`, naming `subject`."""
    result: _Result
    [result] = _pool.run(function, arguments, subject, streams=False)
    return result


def stream(
    function: Callable[..., Iterator[_Result]], *arguments: Any, subject: str = "the graph"
) -> Iterator[_Result]:
    """Runs a generator in a child, as `call` runs a function. Each item arrives as soon as it is yielded."""
    return _pool.run(function, arguments, subject, streams=True)
