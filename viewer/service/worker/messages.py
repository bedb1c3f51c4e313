"""What the server and a child say to each other over a pipe."""

import os
import pickle
from enum import Enum, auto
from typing import IO, Any, NamedTuple

from fxlens.limits import collector_paused

OUT_OF_MEMORY = 86
"""The exit status of a child that is past its cap, and so cannot be trusted to answer."""


class Job(NamedTuple):
    """The terms of a job. The function and its arguments follow in another message, which is read under them."""

    streams: bool
    folder: str | None
    memory_bytes: int
    limits: dict[str, str]


class Reply(Enum):
    ITEM = auto()
    RAISED = auto()
    DONE = auto()
    """Comes last, with whether the child is fit for another job."""


def limit_variables() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if name.startswith("FXLENS_MAX_")}


def packed(message: Any) -> bytes:
    with collector_paused():
        return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


def unpacked(data: bytes) -> Any:
    # Only our own two processes write these pickles. An upload is never one of them.
    with collector_paused():
        return pickle.loads(data)


def send(pipe: IO[bytes], data: bytes) -> None:
    pipe.write(len(data).to_bytes(8, "little"))
    pipe.write(data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """Reads one message, or raises EOFError if the other side has gone."""
    return _exactly(pipe, int.from_bytes(_exactly(pipe, 8), "little"))


def _exactly(pipe: IO[bytes], count: int) -> bytes:
    data = pipe.read(count)
    if len(data) < count:
        raise EOFError
    return data
