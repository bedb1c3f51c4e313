"""The rule for memory that a run keeps from every step."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

from fxlens.model import Graph
from fxlens.model.runs import Allocation
from fxlens.model.sizes import format_bytes
from fxlens.wording import counted
from planners.findings import Finding, Severity, rule
from planners.memory.runs.holders import by_line, holder_in_words, line_in_words, module_of, source_of
from planners.memory.runs.profile import RunMemory

_ALWAYS_MATTERS = 1 << 20
_NEVER_MATTERS = 4 << 10
"""Between these two, the growth of one step matters from a thousandth of the peak on."""
_LINES_SHOWN = 8
_Life = tuple[int, int, Allocation]
"""The first step whose end a block saw, the first whose end it did not see, and the block. Steps count from 0."""


@rule("memory-growth", Severity.WARNING, runs=True)
def memory_growth(graph: Graph, memory: RunMemory) -> Iterator[Finding]:
    """Each step of a run leaves more memory behind than the step before it.

    Why it matters: the job runs out of memory after some hundreds of steps, although each step fits.

    Example: `history.append(loss)` keeps every step's loss, and with it whatever its graph has saved.

    Fix: keep `loss.item()` or `tensor.detach().cpu()`, or empty the list.
    """
    run = graph.run
    assert run is not None
    ends = sorted({span.step: span.stop for span in run.spans if span.phase == "optimizer"}.values())
    if len(ends) < 2:
        return
    start = next(span.start for span in run.spans if span.phase != "setup")
    lives: dict[str, list[_Life]] = defaultdict(list)
    for made in run.allocations:
        born = bisect_right(ends, made.node or 0)
        # A block that is freed right after a step's last node still counts for that step, in every step alike.
        died = len(ends) if made.last_node is None else bisect_right(ends, made.last_node + 1)
        if died > born:
            lives[made.device].append((born, died, made))
    for peak in memory.peaks:
        own = lives[peak.device]
        levels = _levels(own, len(ends), in_bytes=True)
        kept = _kept(graph, [life for life in own if (life[2].node or 0) >= start], ends)
        added = [made for born, _, made in kept if born > 0]
        total = sum(made.bytes for made in added)
        rate = total // (len(ends) - 1)
        # Without the second test, new tensors that replace older ones from another line would count as growth.
        if (
            rate >= min(_ALWAYS_MATTERS, max(_NEVER_MATTERS, peak.bytes // 1000))
            and levels[-1] - levels[0] >= total / 2
        ):
            yield _finding(graph, peak.device, added, rate, levels)


def _levels(lives: list[_Life], steps: int, *, in_bytes: bool) -> list[int]:
    change = [0] * (steps + 1)
    for born, died, made in lives:
        amount = made.bytes if in_bytes else 1
        change[born] += amount
        change[died] -= amount
    return list(accumulate(change[:-1]))


def _kept(graph: Graph, lives: list[_Life], ends: list[int]) -> list[_Life]:
    """Returns the blocks that outlive the last step, from those places in the program whose blocks pile up."""
    steps = len(ends)
    # With two optimizers, as a GAN has, the second "step" makes state and gradients that the first did not.
    exempt = ("parameters", "optimizer", *(("gradients",) if steps < 3 else ()))
    places: dict[object, list[_Life]] = defaultdict(list)
    for life in lives:
        if (made := life[2]).category not in exempt:
            places[source_of(graph, made), module_of(graph, made), graph.nodes[made.node or 0].target].append(life)
    kept = []
    for group in places.values():
        survivors = [life for life in group if life[2].last_node is None or life[2].last_node >= ends[-1]]
        if len({born for born, _, _ in survivors}) > 1 and _piles_up(_levels(group, steps, in_bytes=False)):
            kept += survivors
    return kept


def _piles_up(counts: list[int]) -> bool:
    """Whether the number of blocks never falls, and has not stopped rising. Counts ignore a batch's varying size."""
    if any(later < earlier for earlier, later in pairwise(counts)):
        return False
    rises = [step for step in range(1, len(counts)) if counts[step] > counts[step - 1]]
    if len(rises) < min(2, len(counts) - 1):
        return False
    period = max((later - earlier for earlier, later in pairwise(rises)), default=1)
    return len(counts) - 1 - rises[-1] < period


def _finding(graph: Graph, device: str, added: list[Allocation], rate: int, levels: list[int]) -> Finding:
    holders = by_line(graph, added)
    leading = [holder for holder in holders[:_LINES_SHOWN] if holder.node is not None]
    shown = range(max(len(levels) - 5, 0), len(levels))
    evidence = [
        f"Alive at the end of {', '.join(f'step {step + 1}: {format_bytes(levels[step])}' for step in shown)}.",
        *(f"Kept after step 1: {holder_in_words(holder)}" for holder in leading),
    ]
    if len(holders) > _LINES_SHOWN:
        evidence.append(f"The rest is from {counted(len(holders) - _LINES_SHOWN, 'other line')}.")
    if len(levels) == 2:
        evidence.append("Two steps cannot tell a leak from a list that is emptied later. Record more to be sure.")
    line = holders[0].key
    maker = f"The largest share comes from {line_in_words(line)}" if line else "The file has no source line for it"
    return Finding.at(
        [graph.nodes[holder.node or 0].name for holder in leading],
        f"Memory on {device} grows by {format_bytes(rate)} with each step. {maker}.",
        evidence,
        "Find what holds these tensors from step to step, such as a list or a running sum. Keep .item() or "
        ".detach().cpu() instead: a tensor with a grad_fn also keeps what its graph has saved.",
        sources=[line] if line else [],
    )
