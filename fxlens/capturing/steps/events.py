"""What the recorder appends while the program runs. Events are plain data, so another process can be sent them."""

from enum import IntEnum

from msgspec import Struct

from fxlens.model import Node, Value
from fxlens.model.graph import Declarations
from fxlens.model.notes import NoteFacts
from fxlens.model.runs import Communication, CompiledCall, OptimizerRecord
from fxlens.model.swaps import Swap

GPU = "cuda:0"
"""The device that a fake run's script believes it has."""


class Use(IntEnum):
    """What a storage was seen to be. Where several apply, the highest decides its category."""

    FORWARD_COLLECTIVE = 1
    ACCUMULATED = 2
    COLLECTIVE = 3
    GRADIENT = 4
    OPTIMIZER_STATE = 5
    PARAMETER = 6
    GATHERED = 7


class _Event(Struct, array_like=True, tag=True, tag_field="event", gc=False):
    pass


class Started(_Event):
    """A node is about to run. It has no result yet, so the op that kills the program is in the record too."""

    node: Node
    call: int | None = None
    """The number of the innermost `ModuleCalled`."""
    forward: str | None = None
    in_backward: bool = False
    recomputed: bool = False
    current_device: str | None = None
    compiled: CompiledCall | None = None
    communication: Communication | None = None


class Finished(_Event):
    value: Value
    flops: int | None = None


class Communicated(_Event):
    """A collective inside a compiled call."""

    call: str
    node: Node
    communication: Communication


class Allocated(_Event):
    """A storage was made, or resized, which frees what it held before."""

    storage: str
    bytes: int
    device: str
    node: str | None
    inner: str | None = None


class ScratchTaken(_Event):
    """A CPU kernel needed this much beyond its results while it ran."""

    node: str
    bytes: int | None
    """None if it could not be measured."""


class Freed(_Event):
    storage: str


class Used(_Event):
    storage: str
    use: Use
    owner: int | None = None
    """The number of the module that holds it."""


class ModuleNamed(_Event):
    """A later event for the same module replaces this one: a larger model was found to hold it."""

    module: int
    type: str
    root: int
    path: str
    parameters: int


class ModuleCalled(_Event):
    call: int
    module: int
    parent: int | None
    inputs: list[str]


class OptimizerBegan(_Event):
    pass


class OptimizerEnded(_Event):
    steps: int
    """How many whole training steps are now complete."""
    optimizers: list[OptimizerRecord]
    """Those that have stepped for the first time. One that only calls others is left out."""


class AllocatorRead(_Event):
    device: str
    reserved: int
    allocated: int
    peak_allocated: int


class RequestFailed(_Event):
    device: str
    bytes: int | None
    device_free: int | None = None
    largest_free_block: int | None = None


class SyncsUnseen(_Event):
    pass


class Summed(_Event):
    """Autograd may have added a gradient to `earlier` out of place only because a dispatch mode is on."""

    earlier: str
    storage: str


class Faked(_Event):
    pass


class Swapped(_Event):
    swap: Swap


class Noted(_Event):
    note: NoteFacts


class Declared(_Event):
    declarations: Declarations
    world_size: int | None


Event = (
    Started
    | Finished
    | Communicated
    | Allocated
    | ScratchTaken
    | Freed
    | Used
    | ModuleNamed
    | ModuleCalled
    | OptimizerBegan
    | OptimizerEnded
    | AllocatorRead
    | RequestFailed
    | SyncsUnseen
    | Summed
    | Faked
    | Swapped
    | Noted
    | Declared
)
