"""What a flight recorder knows of one rank: the collectives, sends and receives that it issued, and how far they got.

A job may have millions of entries and only a few dozen distinct operations, so entries are columns of numbers.
"""

from typing import Literal

from msgspec import Struct

from fxlens.model.identity import SourceLine

WORLD = "0"
"""The name of the default process group, to which every rank belongs."""
TRANSFERS = ("send", "receive", "coalesced")
"""The ops that concern a pair of ranks and not the whole group. A batch whose parts are unknown may be either."""

Ending = Literal["exited", "raised", "terminated", "running"]


class ProcessGroup(Struct, omit_defaults=True):
    description: str = ""
    """PyTorch's description, such as `mesh_tp`. All groups along one dimension of a mesh have the same one."""
    ranks: tuple[int, ...] | None = None
    """The global ranks of its members. Gloo does not record them."""
    own_rank: int | None = None
    """This rank's number within the group, where a log states it."""
    issued: int | None = None
    """The number of the last work that this rank issued in it, according to the group's own counter."""


class Operation(Struct, omit_defaults=True, frozen=True, gc=False):
    group: str
    """The name of the process group, which is the same on all its members."""
    op: str
    """The kind of op: `all-reduce`, `barrier`, `send`, `receive`, and so on."""
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    """The shape of the first input."""
    elements: int | None = None
    """The count on which the members must agree. None where it is unknown or may differ, as in an all-to-all."""
    peer: int | None = None
    """The global rank at the other end of a send or a receive."""
    stack: tuple[SourceLine, ...] = ()
    """The frames outside PyTorch that issued it, the innermost first."""
    compiled: Literal["forward", "backward"] | None = None
    """The phase of the compiled graph that issued it, or None for eager code."""


class Unfinished(Struct, omit_defaults=True, gc=False):
    entry: int
    started: bool = False
    """The device is known to have begun it."""
    overtaken: bool = False
    """The rank got past it, so it was asynchronous and need not be what holds the rank up."""
    batch: int | None = None
    """The first entry of those that were launched together with it."""
    seconds: float | None = None
    """How long ago it was issued."""


class Thread(Struct, omit_defaults=True):
    name: str
    stack: list[SourceLine] = []
    """The innermost frame first."""


class Recorder(Struct, omit_defaults=True):
    backend: str
    """The backend, such as `nccl` or `gloo`. Each backend of a group numbers its collectives separately."""
    groups: dict[str, ProcessGroup] = {}
    operations: list[Operation] = []
    """The distinct operations, to which `entries` refer."""
    entries: list[int] = []
    """The place in `operations` of each entry, oldest first."""
    numbers: list[int] = []
    """For each entry, its number among the group's collectives, from 1. A send or a receive has its number among those
    with the same peer and direction, or 0 if the earlier ones are lost."""
    unfinished: list[Unfinished] = []
    dropped: int | None = 0
    """How many earlier entries the buffer has overwritten. None if the file lists only the unfinished ones."""
    first_node: int = 0
    """The entry that the graph's first node stands for. The graph of a large job holds only a stretch of them."""
    ending: Ending | None = None
    """What had become of the program when this was saved."""
    exception: str | None = None
    """The name of the exception's type, if the program raised."""
    threads: list[Thread] = []
    """The threads' stacks, the main thread first. If the program raised, the first is that of the exception."""
    inside: Operation | None = None
    """A call of `torch.distributed` that the rank is in and that leaves no entry, such as `new_group`."""
    quiet_seconds: float | None = None
    """The time from the rank's last entry to the moment when this was saved."""
    saved_at: float | None = None
    """When this was saved, in seconds since the epoch."""
    signalled_at: float | None = None
    """When the program first got SIGTERM or SIGINT, whatever it did about that."""

    @property
    def is_gloo(self) -> bool:
        """Gloo starts each entry at once, and marks one as finished also when it has failed."""
        return self.backend == "gloo"

    def operation(self, entry: int) -> Operation:
        return self.operations[self.entries[entry]]

    @property
    def stopped_at(self) -> int:
        """The entry that holds the rank up, or the number of entries if none does."""
        return next((each.entry for each in self.unfinished if not each.overtaken), len(self.entries))

    def is_consistent(self) -> bool:
        """Whether all of its indices are in range, which an uploaded file does not guarantee."""
        count = len(self.entries)
        return (
            len(self.numbers) == count
            and (not count or (min(self.entries) >= 0 and max(self.entries) < len(self.operations)))
            and all(0 <= each.entry < count for each in self.unfinished)
        )


def group_title(name: str, description: str) -> str:
    """Names a group as its user does: `tp`, `the default group` or `group 7`."""
    if name == WORLD or description == "default_pg":
        return "the default group"
    return f"group {name[:12]}" if description in ("", "undefined") else description.removeprefix("mesh_")
