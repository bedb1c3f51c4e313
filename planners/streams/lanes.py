"""The table from which the page draws a lane for the host, each stream and each process group."""

from msgspec import Struct

from planners.facts.happens_before.steps import HOST_LANE, Blocks, Record, Step, Sync, Wait
from planners.facts.happens_before.walk import Ordering


class Lanes(Struct):
    """Each step's position, lane and note, as three parallel lists in program order."""

    positions: list[int]
    lanes: list[str]
    notes: list[str]
    """What the step does to the order, such as `waits for event 2`; empty for plain work."""


def lanes_of(ordering: Ordering) -> Lanes:
    placed = [_placed(step) for step in ordering.steps]
    return Lanes([step.position for step in ordering.steps], [lane for lane, _ in placed], [note for _, note in placed])


def _placed(step: Step) -> tuple[str, str]:
    match step:
        case Sync():
            return step.waiter, f"waits for {step.awaited or 'all streams'}"
        case Record():
            return step.lane, f"records {step.event}"
        case Wait():
            return step.lane, "waits for its collective"
    if step.group:
        return step.group, f"started from {'the ' * (step.lane == HOST_LANE)}{step.lane}"
    return step.lane, "the host waits" if step.blocks is Blocks.YES else ""
