"""What the user adds to an upload: input shapes, sizes, a mesh, placements and declarations."""

from msgspec import Struct
from msgspec.structs import replace

from fxlens.inference import missing_inputs, with_input_shapes, with_recorded_shapes
from fxlens.model import Bundle, Graph
from fxlens.model.stages import Stages


class Settings(Struct, omit_defaults=True, frozen=True):
    """The facts that a user adds to an upload. They are kept as typed, so that a share link can carry them."""

    inputs: str | None = None
    dims: dict[str, int] = {}
    mesh: str | None = None
    placements: dict[str, str] = {}
    """By input name, such as `{"x": "S(0)R"}`."""
    declare: str | None = None
    """TOML text."""
    declare_name: str = "declarations"
    """What to call that text in a message."""
    graph_inputs: dict[int, str] = {}
    """Input shapes for single graphs, by their place in the bundle. They win over `inputs`."""


def apply_settings(bundle: Bundle, settings: Settings) -> Bundle:
    """Returns a copy of `bundle` that holds the settings' facts. A mistake in them raises `Unreadable`."""
    if settings.dims:
        bundle = replace(bundle, graphs=[with_dims(graph, settings.dims) for graph in bundle.graphs])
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


def inputs_of(bundle: Bundle, settings: Settings, position: int) -> str | None:
    """Returns the input shapes that are meant for one graph of a bundle as it was read."""
    return _own_inputs(bundle, settings).get(position, settings.inputs)


def _own_inputs(bundle: Bundle, settings: Settings) -> dict[int, str]:
    """What was typed for a graph also holds for its other stages and versions, if they lack the same inputs."""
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
