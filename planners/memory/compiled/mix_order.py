"""The workspaces of mix-order reductions, which no scheduler graph shows.

Such a kernel reduces one matrix along both of its dimensions, as the backward of a norm does. It writes the column
sums of each group of rows to a workspace, and the wrapper adds those up at once. So where Inductor had split the
column reduction in two, the first half's buffer is never allocated, and the second half's is allocated early.
"""

from collections.abc import Iterator

from fxlens.model import Graph, Value
from fxlens.model.sizes import element_count
from planners.memory.compiled.buffers import BufferPlan
from planners.memory.ledger import Ledger
from planners.memory.profile import Block

_MULTIPROCESSORS = 132
_NOTE = (
    f"The workspace of a mix-order reduction is predicted for a GPU with {_MULTIPROCESSORS} multiprocessors, "
    "such as an H100 SXM. Add output_code.py to have its real size."
)


def plan_mix_order(graph: Graph, plan: BufferPlan, ledger: Ledger) -> list[Block]:
    """Changes `plan` to what the wrapper allocates, and returns the workspaces."""
    workspaces = []
    for at, node in enumerate(graph.nodes):
        if node.op != "FusedMixOrderReductions":
            continue
        reductions = [value for value in node.outputs if value.buffer and value.buffer.reduction]
        rows = element_count(reductions[0].shape, graph.dims) if reductions else None
        columns = list(_column_sums(graph, plan, at, reductions[1:], rows)) if rows else []
        if not rows or not columns:
            ledger.unknown.append(f"the workspace of {node.name}")
            continue
        for partial, total in columns:
            if partial is not total:
                plan.buffers[partial.name].internal = True
            plan.buffers[total.name].first, plan.buffers[total.name].internal = at, False
        groups = -(-rows // _rows_per_group(rows))
        size = 4 * groups * sum(element_count(total.shape, graph.dims) or 0 for _, total in columns)
        workspaces.append(Block(f"{node.name} (workspace)", size, at, at, [at], device=reductions[0].device))
    if workspaces:
        ledger.notes.append(_NOTE)
    return workspaces


def _column_sums(
    graph: Graph, plan: BufferPlan, at: int, reductions: list[Value], rows: int
) -> Iterator[tuple[Value, Value]]:
    """Yields the buffer that each column reduction writes, and the one that holds its final result."""
    values = graph.index.values
    touched = (
        *graph.nodes[at].outputs,
        *(values[edge.value] for edge in graph.nodes[at].reads if edge.value in values),
    )
    matrices = {element_count(value.shape, graph.dims) for value in touched}
    for partial in reductions:
        if partial.name not in plan.buffers:
            continue
        for total in (_second_half(graph, plan, partial), partial):
            if (
                total
                and total.name in plan.buffers
                and rows * (element_count(total.shape, graph.dims) or 0) in matrices
            ):
                yield partial, total
                break


def _second_half(graph: Graph, plan: BufferPlan, partial: Value) -> Value | None:
    users = plan.buffers[partial.name].users
    for node in (graph.nodes[users[0]].members or [graph.nodes[users[0]]]) if len(users) == 1 else ():
        result = node.outputs[0] if node.outputs else None
        if result and result.buffer and result.buffer.reduction and {e.value for e in node.reads} == {partial.name}:
            return result
    return None


def _rows_per_group(rows: int) -> int:
    """Inductor's choice, where it does not autotune: a power of two that gives each multiprocessor eight groups."""
    share = max(rows // (8 * _MULTIPROCESSORS), 1)
    return min(max(1 << (share.bit_length() - 1), 16), 128)
