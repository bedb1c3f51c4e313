"""What the user adds to an upload: input shapes, sizes, a mesh, placements and declarations."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from fxlens.inference import missing_inputs, with_input_shapes, with_recorded_shapes
from fxlens.model import Bundle, Graph, Note, NoteKind
from fxlens.model.sizes import symbols
from fxlens.model.stages import Stages
from fxlens.model.walks import with_subgraphs
from fxlens.wording import listed


class Settings(Struct, omit_defaults=True, frozen=True):
    """The facts that a user adds to an upload. They are kept as typed, so that a share link can carry them."""

    inputs: str | None = None
    dims: dict[str, int] = {}
    mesh: str | None = None
    placements: dict[str, str] = {}
    """The placements by input name, such as `{"x": "S(0)R"}`."""
    declare: str | None = None
    """The text of a `--declare` file, which is TOML."""
    declare_name: str = "declarations"
    """The name by which messages refer to that text."""
    graph_inputs: dict[int, str] = {}
    """Input shapes for single graphs, by their place in the bundle. They win over `inputs`."""


def apply_settings(bundle: Bundle, settings: Settings) -> Bundle:
    """Returns a copy of `bundle` that holds the settings' facts. A mistake in them raises `Unreadable`."""
    if settings.dims:
        graphs = [with_dims(graph, settings.dims) for graph in bundle.graphs]
        bundle = replace(bundle, graphs=graphs, notes=[*bundle.notes, *_unused_dims(bundle, settings)])
    if settings.inputs or settings.graph_inputs:
        bundle = with_input_shapes(bundle, settings.inputs, _own_inputs(bundle, settings))
    bundle = with_recorded_shapes(bundle)
    if settings.mesh or settings.placements:
        from fxlens.settings.sharding import with_sharding

        bundle = with_sharding(bundle, settings.mesh, settings.placements)
    if settings.declare:
        from fxlens.settings.declare import with_declarations

        bundle = with_declarations(bundle, settings.declare, settings.declare_name)
    return bundle


def _unused_dims(bundle: Bundle, settings: Settings) -> Iterator[Note]:
    """Reports the symbols that no graph has. PyTorch names them s27 or s77, where a user may well expect s0."""
    bodies = [body for graph in bundle.compiled_graphs for _, body in with_subgraphs(graph)]
    known = {name for body in bodies for name in body.dims}
    if settings.dims.keys() <= known:
        return
    values = [value for body in bodies for value in body.index.values.values()]
    parts = (part for value in values for part in (value, *value.items))
    sizes = {size for part in parts for size in (*(part.shape or ()), *(part.stride or ()), part.scalar)}
    sizes |= {size for body in bodies for step in body.wrapper for size in step.shape or ()}
    known.update(*map(symbols, sizes))
    # A size may also be an input of its own, or appear only in the shapes that were typed in.
    inputs = {node.name for body in bodies for node in body.nodes if node.op == "placeholder"}
    typed = symbols(",".join([settings.inputs or "", *settings.graph_inputs.values()]))
    if unused := sorted(settings.dims.keys() - known - inputs - typed):
        choices = f" The symbols are {listed(sorted(known))}." if known else ""
        yield Note.of(NoteKind.REMARK, f"No graph has a size named {listed(unused)}, so it was not set.{choices}")


def inputs_of(bundle: Bundle, settings: Settings, position: int) -> str | None:
    """Returns the input shapes that are meant for one graph of a bundle as it was read."""
    return _own_inputs(bundle, settings).get(position, settings.inputs)


def _own_inputs(bundle: Bundle, settings: Settings) -> dict[int, str]:
    """Returns the shapes typed for single graphs. They also hold for other stages that lack the same inputs."""
    graphs = bundle.graphs
    typed = {at: text for at, text in settings.graph_inputs.items() if 0 <= at < len(graphs)}
    if not typed:
        return {}
    stages = Stages(bundle)
    inherited = {
        other: text
        for at, text in typed.items()
        for other in (*stages.earlier(at), *stages.later(at))
        if missing_inputs(graphs[other]) == missing_inputs(graphs[at])
    }
    return inherited | typed


def with_dims(graph: Graph, dims: dict[str, int]) -> Graph:
    """Gives symbolic sizes their values. The wrapper stays, since code compiled for a symbol runs for every value."""
    subgraphs = {name: with_dims(body, dims) for name, body in graph.subgraphs.items()}
    return replace(graph, dims=graph.dims | dims, subgraphs=subgraphs)
