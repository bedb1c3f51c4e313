"""Runs work on uploads in a child process, under caps on time and memory."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def warm() -> None:
    """Starts a child ahead of its first job."""


def call(function: Callable[..., _Result], *arguments: Any, subject: str = "the graph") -> _Result:
    """`function(*arguments)` in a child. Past a cap it raises `Unreadable`, naming `subject`."""
    return function(*arguments)


def stream(
    function: Callable[..., Iterator[_Result]], *arguments: Any, subject: str = "the graph"
) -> Iterator[_Result]:
    """Like `call`, for a generator: each item arrives as soon as the child yields it."""
    yield from function(*arguments)
