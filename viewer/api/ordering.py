"""The search for an order as a function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from fxlens.errors import Unreadable
from fxlens.model import Graph
from fxlens.settings import Settings, apply_settings
from planners.tools.ordering import DEFAULT_SECONDS, search_orders
from planners.tools.ordering.export import export_order, why_not_exportable
from planners.tools.ordering.result import Model, Ordering, Progress
from viewer.api.inputs import Input, bundle_of, chosen_graphs
from viewer.text.parsing import check_time_limit


@dataclass
class OrderedGraph:
    position: int
    """The graph's place in the upload, from 0."""
    graph: Graph
    ordering: Ordering

    @property
    def names(self) -> list[str]:
        """The nodes in the best order found. It is empty if the ordering has an `obstacle`."""
        return [self.graph.nodes[at].name for at in self.ordering.order]

    def as_python(self) -> str:
        """Returns the source of a module that applies the order, as `--export` writes it."""
        if self.ordering.obstacle:
            raise Unreadable("--export", f"there is no order to write. {self.ordering.obstacle}")
        if reason := why_not_exportable(self.graph):
            raise Unreadable("--export", reason)
        return export_order(self.graph, self.ordering.order)


def order(
    upload: Input,
    *,
    settings: Settings | None = None,
    graph: str | int | None = None,
    model: Model = "real",
    time_limit: float = DEFAULT_SECONDS,
    on_progress: Callable[[Progress], object] | None = None,
    on_result: Callable[[OrderedGraph], object] | None = None,
) -> list[OrderedGraph]:
    """Searches each graph, or those that `graph` names, for the order with the lowest peak, as `fxlens order` does.

    `time_limit` is in seconds for each graph. `on_progress` is called during each search, and `on_result` after it.
    """
    if model not in get_args(Model):
        raise Unreadable("--model", f"{model!r} is neither 'real' nor 'inductor'.")
    check_time_limit(time_limit)
    bundle = apply_settings(bundle_of(upload), settings or Settings())
    chosen = [at for at in chosen_graphs(bundle, "--graph", graph) if bundle.graphs[at].run is None]
    if not chosen:
        raise Unreadable(bundle.name or "the upload", "only a compiled graph can be reordered, not a recorded run.")
    results = []
    for at in chosen:
        for event in search_orders(bundle.graphs[at], model, time_limit):
            if isinstance(event, Ordering):
                results.append(OrderedGraph(at, bundle.graphs[at], event))
            elif on_progress:
                on_progress(event)
        if on_result:
            on_result(results[-1])
    return results
