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


class Budget(Struct):
    """The verdicts on the graphs that would run, which are the last stage of each compile."""

    bytes: int
    graphs: dict[int, Verdict]
    """By position in the bundle."""
    steps: dict[tuple[int, int], Verdict]
    """By the positions of a forward graph and its backward graph.

    A step can need more than either, since the weights that only the forward graph reads stay resident.
    """

    @property
    def status(self) -> Status:
        statuses = {verdict.status for _, verdict in self.placed()}
        return "over" if "over" in statuses else "unknown" if "unknown" in statuses else "within"

    def placed(self) -> list[tuple[int, Verdict]]:
        """Each verdict with the position of its graph, which for a step is the backward graph."""
        return [*self.graphs.items(), *((backward, verdict) for (_, backward), verdict in self.steps.items())]


def judge(bundle: Bundle, profiles: Sequence[MemoryProfile | None], budget: int) -> Budget:
    """`profiles` lines up with the bundle's graphs."""
    graphs, final = bundle.graphs, final_stages(bundle)
    if bundle.compiled_graphs:  # A run without sizes, such as a flight recorder, says nothing against their verdict.
        final = [at for at in final if profiles[at] or graphs[at].run is None]
    parts = {at: Part(graphs[at], profile) for at in final if (profile := profiles[at])}
    alone = {at: Need.of_graph(part.graph, part.profile).against(budget) for at, part in parts.items()}
    steps = {
        (forward, backward): Need.of(Timeline.of_step(parts[forward], parts[backward])).against(budget)
        for forward, backward in training_pairs(graphs)
        if forward in parts and backward in parts
    }
    return Budget(budget, {at: alone.get(at, NO_PROFILE) for at in final}, steps)
