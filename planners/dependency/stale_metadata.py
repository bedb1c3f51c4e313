from collections.abc import Iterator

from fxlens.model import Graph
from fxlens.model.sizes import format_type
from fxlens.wording import listed
from planners.findings import Finding, Severity, rule


@rule("stale-metadata", Severity.WARNING, order=6)
def stale_metadata(graph: Graph) -> Iterator[Finding]:
    """A pass left a node's recorded shape or dtype at odds with what its op gives for its inputs. Your own passes are
    checked under --trace-passes, by fxlens.check_pass, and between two saved graphs.

    Why it matters: later passes decide by the record. They may drop a cast or a view that looks needless, or match a
    pattern that does not fit. Inductor refreshes some records by itself, but not before every pass that reads them.

    Fix: after changing a node or its inputs, compute its meta["val"] anew, and that of each user whose inputs changed.
    """
    for node in graph.nodes:
        if node.implied and node.outputs:
            values = graph.index.values
            recorded, implied = format_type(node.outputs[0]), format_type(node.implied)
            inputs = [
                f"{edge.value} is {format_type(values[edge.value])}" for edge in node.reads if edge.value in values
            ]
            message = f"{node.name} is recorded as {recorded}, but {node.target} gives {implied} for its inputs."
            evidence = [f"{listed(inputs)}."] if inputs else []
            fix = f"In the pass, run {node.name} on the example values of its inputs, and store the result in its meta."
            yield Finding.at([node.name], message, evidence, fix)
