"""What marks a graph as a run: the record of what one rank really executed."""

from typing import Literal

from msgspec import Struct

from fxlens.model.identity import Phase, SourceLine
from fxlens.model.recorders import Recorder
from fxlens.model.swaps import Swap

RunSource = Literal["steps", "memory_snapshot", "profiler_trace", "flight_recorder", "watchdog_log"]
StepPhase = Literal["setup", "forward", "backward", "optimizer"]
Category = Literal["parameters", "gradients", "optimizer", "activations", "temporaries", "communication", "other"]

# The targets of those nodes of a recorded step that are no operators.
COMPILED_CALL = "torch.compile"
RESIZE_STORAGE = "torch.UntypedStorage.resize_"
WAIT_FOR_WORK = "torch.distributed.Work.wait"
HOST_READS = ("torch.Tensor.numpy", "torch.Tensor.tolist", "torch.Tensor.__repr__")


class Allocation(Struct, omit_defaults=True, gc=False):
    """The life of one block of memory. A storage that is resized, as FSDP's are, has one for each size."""

    bytes: int
    device: str
    node: int | None = None
    """The position of the node that made it; None if it was there before the record began."""
    freed_before: int | None = None
    """The index of the first allocation that was made after it was freed; None if it outlived the record.

    Lives are counted in allocations because one node, such as a compiled call, may make and free many blocks.
    """
    last_node: int | None = None
    """The position of the last node during which it was alive; None if it outlived the record."""
    category: Category = "other"
    """A storage has one category for its whole life. It is `other` where the file does not say."""
    storage: str | None = None
    """As in `Value.storage`."""
    inner: str | None = None
    """Inside a compiled call: the buffer or node of the called graph that it was made for."""
    module: str | None = None
    """Where it says more than its node's: the module that holds a parameter, its gradient or its optimizer state, or
    the one inside a compiled call."""
    source: SourceLine | None = None
    """The line inside a compiled call."""
    generated: SourceLine | None = None
    """The line of Inductor's generated code that made it, where a stack shows that."""
    is_scratch: bool = False
    """It is no tensor, but what the node's kernel needed beyond its results while it ran."""


class Span(Struct, omit_defaults=True, gc=False):
    """A stretch of nodes that belongs to one phase of one training step."""

    phase: StepPhase
    start: int
    stop: int
    """The position after its last node."""
    step: int | None = None
    """Counted from 1."""


class AllocatorReading(Struct, omit_defaults=True, gc=False):
    """What a device's caching allocator said of itself at a node. It holds until the device's next reading."""

    node: int
    device: str
    reserved: int
    allocated: int | None = None
    peak_allocated: int | None = None
    """The most that had been allocated so far."""


class FailedRequest(Struct, omit_defaults=True):
    """The allocation at which the program ran out of memory."""

    node: int
    device: str
    bytes: int | None = None
    device_free: int | None = None
    """What the driver still had to give."""
    largest_free_block: int | None = None
    """The largest unused block among the allocator's own segments."""


class CompiledCall(Struct, frozen=True, gc=False):
    """Which graph a node ran. `fxlens.model.calls.called_graph` finds it."""

    compile_id: str | None
    """None if it was compiled before the capture began."""
    phase: Phase


class Communication(Struct, omit_defaults=True, frozen=True, gc=False):
    bytes: int
    """Of the tensors that this rank hands in, or receives from a scatter or a `recv`."""
    group: str | None = None
    """The process group's name."""
    group_size: int | None = None
    mesh_dim: str | None = None
    """The name of the device mesh's dimension that the group is."""


class Execution(Struct, omit_defaults=True, gc=False):
    """What only a recorded step knows of a node."""

    call: int | None = None
    """The place in `Run.module_calls` of the innermost call around it. Backward ops are in none."""
    forward: int | None = None
    """For a backward op, the position of the node whose gradient it computes."""
    recomputed: bool = False
    """A forward op that activation checkpointing runs again during backward."""
    flops: int | None = None
    """Of matrix products, convolutions and attention; for a compiled call, of those that it does not generate."""
    compiled: CompiledCall | None = None
    """Set for a compiled call. Its `members` are the collectives that it issued."""
    communication: Communication | None = None
    current_device: str | None = None
    """The accelerator that was current on the node's thread."""


class ModuleCall(Struct, omit_defaults=True, gc=False):
    module: str
    """Its path, which is empty for the model itself."""
    type: str
    """The class's dotted name."""
    start: int
    stop: int
    """The position after its last node."""
    parent: int | None = None
    """The place in `Run.module_calls` of the call that made this one."""
    inputs: list[str] = []
    """The storages of the tensors that it was given."""


class OptimizerRecord(Struct, omit_defaults=True):
    type: str
    """The class's dotted name."""
    settings: dict[str, bool | int | float | None] = {}
    """The plain settings of its first parameter group, such as `foreach` and `momentum`."""


class Run(Struct, omit_defaults=True):
    """A run is an FX-like `Graph` whose `run` is set, so the canvas, search, diff and sharing serve it too.

    Each op that ran is a node. A memory snapshot or a flight recorder is a run of which only the allocations, or only
    the collectives, are known. A rank may have several runs, one from each source.
    """

    source: RunSource
    world_size: int | None = None
    """How many ranks the job had."""
    allocations: list[Allocation] = []
    """In the order in which they were made."""
    spans: list[Span] = []
    allocator: list[AllocatorReading] = []
    failed_request: FailedRequest | None = None
    module_calls: list[ModuleCall] = []
    """In the order in which they began. Calls inside a compiled graph are not among them."""
    optimizers: list[OptimizerRecord] = []
    recorder: Recorder | None = None
    """Set for a flight recorder and for a watchdog's log."""
    has_unseen_syncs: bool = False
    """The program uses `torch.Stream` or `torch.Event`, whose methods cannot be watched."""
    counts_cpu_scratch: bool = False
    """The scratch memory of the CPU's convolutions, products, attention, norms and LSTMs is among the allocations."""
    is_fake: bool = False
    """It ran on fake tensors, so its figures are predictions."""
    swaps: list[Swap] = []
    """What a fake run made up or replaced."""

    @property
    def is_memory_only(self) -> bool:
        """Whether it records allocations without the calls and their arguments."""
        return self.source in ("memory_snapshot", "profiler_trace")
