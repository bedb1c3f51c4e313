"""Whether a graph or a training step fits a memory budget. Every report and every panel shows this verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from msgspec import Struct

from fxlens.model import Bundle, Graph, Node
from fxlens.model.saved_tensors import training_pairs
from fxlens.model.sizes import format_bytes
from fxlens.model.stages import final_stages
from fxlens.wording import counted
from planners.memory.profile import MemoryProfile
from planners.memory.runs.profile import RunMemory, alive_at_failure, leading_runs
from planners.memory.timeline import Part, Timeline

Status = Literal["within", "over", "unknown"]
_WORDS: dict[Status, str] = {"within": "within", "over": "over", "unknown": "not confirmed"}


class Verdict(Struct, frozen=True):
    status: Status
    needed_bytes: int | None
    """The resident inputs, the declared workspaces and the peak together."""
    message: str
    first_over: int | None = None
    """The position of the first node at which the budget is exceeded."""

    @property
    def word(self) -> str:
        return _WORDS[self.status]


NO_PROFILE = Verdict("unknown", None, "its peak is unknown. Give the shapes with --inputs or --dim.")


@dataclass(frozen=True)
class Need:
    """All that a budget has to cover. A workspace is no tensor, but it takes the same device's memory."""

    nodes: Sequence[Node]
    curve: Sequence[int]
    resident_bytes: int
    workspace_bytes: int
    unknown_sizes: int
    """Resident inputs of unknown size are among these."""
    covers: str

    @classmethod
    def of(cls, timeline: Timeline) -> "Need":
        parts = timeline.parts
        return cls(
            [node for part in parts for node in part.graph.nodes],
            timeline.curve,
            timeline.resident_bytes,
            timeline.workspace_bytes,
            sum(part.profile.unknown_sizes + part.profile.unknown_resident for part in parts),
            "one call" if len(parts) == 1 else "the training step",
        )

    @classmethod
    def of_graph(cls, graph: Graph, profile: MemoryProfile) -> "Need":
        return cls.of(Timeline.of(graph, profile))

    def with_curve(self, curve: Sequence[int], order: Sequence[int] | None = None) -> "Need":
        """`order` holds the present position of each node of the new curve, if nodes have moved."""
        return replace(self, curve=curve, nodes=self.nodes if order is None else [self.nodes[at] for at in order])

    def with_workspace(self, total_bytes: int) -> "Need":
        return replace(self, workspace_bytes=total_bytes)

    def against(self, budget: int) -> Verdict:
        base, peak = self.resident_bytes + self.workspace_bytes, max(self.curve)
        needed = base + peak
        workspace = f"{format_bytes(self.workspace_bytes)} workspace + " if self.workspace_bytes else ""
        text = f"{self.covers} needs {'at least ' if self.unknown_sizes else ''}{format_bytes(needed)}"
        text += f" ({format_bytes(self.resident_bytes)} resident + {workspace}{format_bytes(peak)} peak)"
        if needed > budget:
            first = next(at for at, alive in enumerate(self.curve) if base + alive > budget)
            name = self.nodes[first].name
            where = "It is over before the first node." if base > budget else f"The first node over is {name}."
            return Verdict("over", needed, f"{text}, {format_bytes(needed - budget)} too much. {where}", first)
        if self.unknown_sizes:
            text += f", which is a lower bound: there is no size for {counted(self.unknown_sizes, 'tensor')}."
            return Verdict("unknown", needed, text)
        return Verdict("within", needed, f"{text}, with {format_bytes(budget - needed)} to spare.")


def judge_run(graph: Graph, memory: RunMemory, budget: int) -> Verdict:
    """Holds all that a run had alive against the budget. The allocator's own count wins where it is higher."""
    peak = memory.accelerator_peak
    needed, method = peak.bytes, memory.method
    figures = memory.allocator.get(peak.device)
    if figures and (figures.allocated or 0) > needed:
        needed, method = figures.allocated or 0, "as the allocator counted it"
    if graph.run and (failed := graph.run.failed_request) and failed.device == peak.device:
        asked = sum(made.bytes for made in alive_at_failure(graph.run, failed)) + (failed.bytes or 0)
        if asked > needed:
            needed, method = asked, "with the request that failed"
    text = f"the run needs {'at least ' if memory.caveat else ''}{format_bytes(needed)} on {peak.device}"
    text += f" (covers {memory.covers}; {method})"
    if needed > budget:
        first = next((at for at, alive in enumerate(memory.curves[peak.device].total) if alive > budget), None)
        where = "" if first is None else f" The first node over is {graph.nodes[first].name}."
        return Verdict("over", needed, f"{text}, {format_bytes(needed - budget)} too much.{where}", first)
    if memory.caveat:
        return Verdict("unknown", needed, f"{text}, which is a lower bound: {memory.caveat}.")
    text += f", with {format_bytes(budget - needed)} to spare."
    if figures and figures.reserved > budget:
        text += f" The allocator reserved {format_bytes(figures.reserved)}, so it would have to free its cache."
    if peak.device != "cpu":
        text += " The CUDA context and NCCL's own buffers come on top."
    return Verdict("within", needed, text)


class Budget(Struct):
    """The verdicts on the runs or, for a rank without one, on the last stage of each compile."""

    bytes: int
    graphs: dict[int, Verdict]
    """By position in the bundle."""
    steps: dict[tuple[int, int], Verdict]
    """By the positions of a forward graph and its backward graph.

    A step can need more than either, since the weights that only the forward graph reads stay resident.
    """
    runs: dict[int, Verdict] = {}
    """By position in the bundle: one for each rank."""

    @property
    def status(self) -> Status:
        statuses = {verdict.status for _, verdict in self.placed()}
        return "over" if "over" in statuses else "unknown" if "unknown" in statuses else "within"

    def placed(self) -> list[tuple[int, Verdict]]:
        """Each verdict with the position of its graph, which for a step is the backward graph."""
        steps = ((backward, verdict) for (_, backward), verdict in self.steps.items())
        return [*self.runs.items(), *self.graphs.items(), *steps]


def judge(
    bundle: Bundle, profiles: Sequence[MemoryProfile | None], budget: int, runs: Sequence[RunMemory | None] = ()
) -> Budget:
    """`profiles` lines up with the bundle's graphs, and so does `runs` if it is given."""
    graphs, final = bundle.graphs, final_stages(bundle)
    leading = leading_runs(graphs, runs) if runs else {}
    of_runs = {at: judge_run(graphs[at], memory, budget) for at in leading.values() if (memory := runs[at])}
    if bundle.compiled_graphs or leading:  # A run without sizes, such as a flight recorder, changes no verdict.
        final = [at for at in final if graphs[at].run is None]
    if leading:
        final = [at for at in final if None not in leading and graphs[at].rank not in (None, *leading)]
    parts = {at: Part(graphs[at], profile) for at in final if (profile := profiles[at])}
    alone = {at: Need.of_graph(part.graph, part.profile).against(budget) for at, part in parts.items()}
    steps = {
        (forward, backward): Need.of(Timeline.of_step(parts[forward], parts[backward])).against(budget)
        for forward, backward in training_pairs(graphs)
        if forward in parts and backward in parts
    }
    return Budget(budget, {at: alone.get(at, NO_PROFILE) for at in final}, steps, of_runs)
