from collections.abc import Iterator

from fxlens.model import Graph
from planners.findings import Finding, Severity, rule


@rule("double-precision", Severity.WARNING)
def double_precision(graph: Graph) -> Iterator[Finding]:
    """A node turns narrower inputs into a float64 result.

    Why it matters: most accelerators run it many times slower.

    Fix: give the constant or the cast a narrower dtype.
    """
    for node in graph.nodes:
        inputs = {value.dtype for edge in node.reads if (value := graph.index.values.get(edge.value))}
        if inputs and not inputs & {"f64", None} and any(value.dtype == "f64" for value in node.outputs):
            yield Finding("double-precision", Severity.WARNING, [node.name], f"{node.name} widens to float64.")
