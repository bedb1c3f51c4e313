"""Nodes, values, edges, graphs and bundles. These classes are also the schema of an .fxl file."""

from __future__ import annotations

from enum import StrEnum
from functools import cached_property
from typing import Literal

from msgspec import Struct, field

from fxlens.model.arguments import Arg
from fxlens.model.identity import CompileKey, Identity
from fxlens.model.identity import Phase as Phase
from fxlens.model.identity import SourceLine as SourceLine
from fxlens.model.index import GraphIndex
from fxlens.model.notes import Note
from fxlens.model.recompiles import CompileEvent
from fxlens.model.runs import Execution, Run
from fxlens.model.scheduler import BufferFacts
from fxlens.model.sharding import Mesh, ShardingFacts
from fxlens.model.sizes import Dim
from fxlens.model.wrapper import WrapperStep

Role = Literal["parameter", "buffer", "constant", "argument", "saved", "tangent"]


class EdgeKind(StrEnum):
    DATA = "data"
    MUTATION = "mutation"
    WEAK = "weak"
    STREAM = "stream"


class ValueKind(StrEnum):
    TENSOR = "tensor"
    TUPLE = "tuple"
    SCALAR = "scalar"
    OTHER = "other"
    UNKNOWN = "unknown"


class Value(Struct, omit_defaults=True, gc=False):
    """What a node produces: an FX node's one result, named as the node, or a scheduler buffer."""

    name: str
    kind: ValueKind = ValueKind.UNKNOWN
    dtype: str | None = None
    """The dtype as `print_readable` spells it: f32, bf16, i64, b8."""
    shape: tuple[Dim, ...] | None = None
    """For a DTensor, this is the global shape."""
    stride: tuple[Dim, ...] | None = None
    device: str | None = None
    placements: tuple[str, ...] | None = None
    """A placement for each mesh dimension, as `print_readable` spells it: R, S(0), P(sum), _S(0, 2), S(0)[1]."""
    mesh: Mesh | None = None
    """The mesh of this value, if it records one. Otherwise the graph's mesh applies."""
    storage: str | None = None
    """The name of its storage, if recorded. Values with the same name share memory; without one, the op decides."""
    storage_bytes: Dim | None = None
    scalar: Dim | None = None
    """The value of a symbolic integer."""
    items: list[Value] = []
    """The parts of a tuple, named `sort[0]`, `sort[1]`."""
    buffer: BufferFacts | None = None
    role: Role | None = None
    """The role of a scheduler graph's input. In an FX graph, the placeholder node has the role."""


class Edge(Struct, omit_defaults=True, gc=False):
    """A node's dependency on a value. The value's producer, if there is one, is the other end."""

    value: str
    kind: EdgeKind = EdgeKind.DATA
    keeps_alive: bool = True
    """False for an edge that only orders, such as a fake WeakDep."""
    met: bool = False
    """Inductor lists it as met, by a graph input or inside the fused node, so it orders nothing."""
    elements: Dim | None = None
    """How many elements the access touches, where that is not the whole value."""


class Node(Struct, omit_defaults=True, gc=False):
    name: str
    op: str
    """FX's opcode (placeholder, get_attr, call_function, call_method, call_module, output) or Inductor's class."""
    target: str = ""
    """A function's dotted name with `torch.ops.` left off (`aten.mm.default`, `operator.getitem`, `torch.relu`,
    `torch._C._nn.linear`), a method's name, the path of a module or attribute, or a scheduler node's kernel."""
    args: list[Arg] = []
    kwargs: dict[str, Arg] = {}
    reads: list[Edge] = []
    """Its dependencies. An FX node has one edge for each distinct value in its arguments."""
    outputs: list[Value] = []
    """Its results. An FX node has exactly one, except for the output node, which has none."""
    module: str | None = None
    """The dotted path of the module that ran it: `layers.0.attn`."""
    source: SourceLine | None = None
    members: list[Node] = []
    """The nodes that were fused into this one."""
    origins: list[str] = []
    """The nodes of the post-grad FX graph that a scheduler node came from."""
    stream: int | None = None
    role: Role | None = None
    """The role of an FX input, such as parameter or tangent, if the file gives it."""
    sharding: ShardingFacts | None = None
    bodies: list[str] = []
    """The keys of the subgraphs that a scheduler node may run. `args` are then their tensor inputs, in order."""
    partition: str | None = None
    """The partition that a partitioner put it in. The nodes of one partition are to run as a unit."""
    implied: Value | None = None
    """The result that its op gives for its recorded inputs, if a pass left a different shape or dtype on record."""
    execution: Execution | None = None
    """How it ran. Only the nodes of a run have this."""


class RankDeclaration(Struct, omit_defaults=True, forbid_unknown_fields=True):
    owns: str | None = None
    current: str | None = None


class OpDeclaration(Struct, omit_defaults=True, forbid_unknown_fields=True):
    writes: list[int] | None = None
    syncs: bool | None = None
    uses_current_device: bool | None = None
    workspace_bytes: int | None = None


class WorkspaceDeclaration(Struct, omit_defaults=True, forbid_unknown_fields=True):
    requested_bytes: int | None = None
    effective_bytes: int | None = None
    contexts: int | None = None

    @property
    def context_bytes(self) -> int | None:
        """The workspace of each context: the effective size if that is declared, and otherwise the requested one."""
        return self.requested_bytes if self.effective_bytes is None else self.effective_bytes


class Declarations(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Facts that no graph records. They come from `--declare`, from the page, or from capture."""

    rank: int | None = None
    ranks: dict[int, RankDeclaration] = {}
    ops: dict[str, OpDeclaration] = {}
    """The facts about each op, keyed by its target without `torch.ops.` and without the overload."""
    workspace: WorkspaceDeclaration | None = None


class ModuleRecord(Struct, omit_defaults=True):
    """What a file says about a module that a graph calls."""

    type: str
    """The class's dotted name."""
    attributes: dict[str, Arg] = {}
    """Its plain settings, such as `inplace` and `stride`."""
    tensors: dict[str, str] = {}
    """Its parameters and buffers by dtype and shape, such as `f32[8, 3]`. Never their contents."""
    children: dict[str, ModuleRecord] = {}
    """The modules inside it, such as the `out_proj` of a MultiheadAttention."""
    constructor_args: list[Arg] | None = None
    """Its positional arguments, if the file has only its printed form. `attributes` then holds the keyword ones."""


class Graph(Struct, omit_defaults=True, dict=True):
    """Nodes in their recorded order. Treat a graph as frozen once it is built: `index` is cached."""

    name: str
    kind: Literal["fx", "scheduler"]
    nodes: list[Node]
    stage: str | None = None
    """The stage of the compile, which is one of `STAGES` for the usual graphs."""
    phase: Phase | None = None
    rank: int | None = None
    compile_id: str | None = None
    """Dynamo's compile id, such as 0/0. Each origin and each rank counts from 0/0."""
    after_pass: str | None = None
    """The FX pass or fusion round that had just run, for a graph recorded between two stages."""
    file: str | None = None
    inputs: list[Value] = []
    """Values that no node produces: a scheduler graph's inputs and constants."""
    outputs: list[str] = []
    """A scheduler graph's results. An FX graph has its output node."""
    subgraphs: dict[str, Graph] = {}
    """The bodies of higher-order ops, by the target of the node that names them."""
    modules: dict[str, ModuleRecord] = {}
    """The modules that call_module nodes call, keyed by target."""
    dims: dict[str, int] = {}
    """The values of symbolic sizes."""
    mesh: Mesh | None = None
    declarations: Declarations = field(default_factory=Declarations)
    wrapper: list[WrapperStep] = []
    """What the generated code allocates and frees, in its order."""
    from_inductor: bool = False
    """Inductor compiles this graph, and so adds syncs of its own."""
    notes: list[Note] = []
    """What the reader must tell the user, such as lines that it did not understand."""
    run: Run | None = None
    """This is set if the graph is not a compiled one, but the record of what a rank executed."""
    origin: str = ""
    """The capture, the process of a log, or the folder of dumps that it came from, spelled as a path."""
    function: str | None = None
    """The name of the function that was compiled."""
    torch_at_most: tuple[int, int] | None = None
    """The newest release of PyTorch that can have written it, for a scheduler dump in an older format."""
    compile_events: list[CompileEvent] = []
    """Recompiles and graph breaks: those of its own compile, and of its process's compiles that made no graph."""

    @property
    def compile(self) -> CompileKey:
        """The compile that it belongs to. Compare this to tell whether two graphs are of the same compile."""
        return CompileKey(self.origin, self.rank, self.compile_id)

    @property
    def identity(self) -> Identity:
        return Identity(self.file, self.compile, self.kind, self.stage, self.phase, self.after_pass)

    @cached_property
    def index(self) -> GraphIndex:
        return GraphIndex(self)


STAGES = (
    "export",
    "dynamo",
    "pre_grad",
    "aot_joint",
    "aot",
    "before_post_grad",
    "post_grad",
    "pre_fusion",
    "post_fusion",
)
"""The stages in compile order. From `aot` on, the forward and the backward graph each pass through them."""


class Bundle(Struct, omit_defaults=True):
    """The graphs and runs of one upload. It may hold runs alone."""

    graphs: list[Graph]
    """The compiled graphs, and after them the runs. Findings and views know both by their place in this list."""
    name: str = ""
    notes: list[Note] = []
    without_source: bool = False
    """Source lines, stacks, paths and host names were taken out of it."""

    @property
    def compiled_graphs(self) -> list[Graph]:
        return [graph for graph in self.graphs if graph.run is None]

    @property
    def runs(self) -> list[Graph]:
        return [graph for graph in self.graphs if graph.run is not None]
