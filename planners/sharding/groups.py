"""Names the process groups of collectives by their mesh dimension, which also gives an all-reduce its size."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from fxlens.model import Graph, Mesh
from fxlens.model.walks import with_subgraphs
from planners.facts.placements.collective_costs import bytes_sent
from planners.facts.placements.meshes import numbered_groups
from planners.sharding.aot_comparison import pair_up
from planners.sharding.results import Transfer


class Span(NamedTuple):
    """What a process group spans."""

    dim_name: str | None
    ranks: int | None
    is_recorded: bool = False


def recorded_spans(graph: Graph) -> dict[str, Span]:
    """Reads each group's mesh dimension from the DTensors' meshes, which only a capture records."""
    meshes = {
        value.mesh for _, body in with_subgraphs(graph) for node in body.nodes for value in node.outputs if value.mesh
    }
    return {
        group: Span(mesh.dim_name(dim), ranks, is_recorded=True)
        for mesh in sorted(meshes, key=lambda mesh: (mesh.dim_names is not None, str(mesh)))
        for dim, (group, ranks) in enumerate(zip(mesh.groups or (), mesh.shape, strict=False))
    }


def inferred_spans(
    predicted: list[Transfer],
    forwards: Iterable[list[Transfer]],
    everything: list[Transfer],
    mesh: Mesh | None,
    rank: int | None,
) -> dict[str, Span]:
    """Infers a group's dimension from its size, or else from the collectives that ran in it, or from its number."""
    sizes = {one.group: one.ranks for one in everything if one.group and one.ranks}
    spans = {group: Span(None, ranks) for group, ranks in sizes.items()}
    guesses = [*_by_number(mesh, rank), *_by_traffic(predicted, forwards), *_by_size(mesh, sizes)]
    return spans | {group: span for group, span in guesses if sizes.get(group, span.ranks) == span.ranks}


def _by_number(mesh: Mesh | None, rank: int | None) -> Iterator[tuple[str, Span]]:
    if mesh and len(mesh.shape) > 1 and not rank:
        for dim, group in enumerate(numbered_groups(mesh)):
            yield group, Span(mesh.dim_name(dim), mesh.shape[dim])


def _by_traffic(predicted: list[Transfer], forwards: Iterable[list[Transfer]]) -> Iterator[tuple[str, Span]]:
    seen: dict[str, set[Span]] = defaultdict(set)
    for actual in forwards:
        for ours, theirs in pair_up(predicted, actual).items():
            if (group := actual[theirs].group) and predicted[ours].ranks and not predicted[ours].group:
                seen[group].add(Span(predicted[ours].over, predicted[ours].ranks))
    return ((group, spans.pop()) for group, spans in seen.items() if len(spans) == 1)


def _by_size(mesh: Mesh | None, sizes: Mapping[str, int]) -> Iterator[tuple[str, Span]]:
    for group, ranks in sizes.items():
        if mesh and mesh.shape.count(ranks) == 1:
            yield group, Span(mesh.dim_name(mesh.shape.index(ranks)), ranks)


def name_groups(transfers: list[Transfer], spans: Mapping[str, Span]) -> None:
    for transfer in transfers:
        if (span := spans.get(transfer.group or "")) is None:
            continue
        if span.dim_name:
            transfer.over, transfer.is_inferred = span.dim_name, not span.is_recorded
        if transfer.collective == "all-reduce" and span.ranks and (span.is_recorded or not transfer.ranks):
            transfer.ranks = span.ranks
            if transfer.input_bytes is not None:
                transfer.sent_bytes = bytes_sent(transfer.collective, transfer.input_bytes, span.ranks)
