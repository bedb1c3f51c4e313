"""Whether a graph or a training step fits a memory budget. Every report and every panel shows this verdict."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from msgspec import Struct

from fxlens.model import Bundle, Graph, Node
from fxlens.model.identity import CompileKey, Slot
from fxlens.model.notes import NoteKind, typed
from fxlens.model.saved_tensors import training_pairs
from fxlens.model.scheduler import is_simulated
from fxlens.model.sizes import format_bytes
from fxlens.model.stages import final_stages
from fxlens.model.walks import missing_bodies, with_subgraphs
from fxlens.wording import counted, listed
from planners.memory.profile import MemoryProfile
from planners.memory.runs.profile import RunMemory, alive_at_failure, leading_runs
from planners.memory.timeline import Part, Timeline

Status = Literal["within", "over", "unknown"]
_WORDS: dict[Status, str] = {"within": "within", "over": "over", "unknown": "not confirmed"}
_PARTLY_READ = (NoteKind.CUT_OFF, NoteKind.START_MISSING, NoteKind.LINES_SKIPPED, NoteKind.LEFT_OUT)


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
_NO_SIZES = Verdict(
    "unknown", None, "it records no memory. Add a memory snapshot, or record with `fxlens run --steps 2`."
)


@dataclass(frozen=True)
class Need:
    """All that a budget has to cover. A workspace is no tensor, but it takes the same device's memory."""

    nodes: Sequence[Node]
    curve: Sequence[int]
    resident_bytes: int
    workspace_bytes: int
    unknown_sizes: int
    """How many tensors have no known size, resident inputs included."""
    covers: str
    method: str = ""
    caveat: str = ""
    """What the curve leaves out besides unknown sizes. If it is set, the verdict is never `within`."""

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
            ", ".join(dict.fromkeys(part.profile.method for part in parts)),
            next(filter(None, (_left_out(part) for part in parts)), ""),
        )

    @classmethod
    def of_graph(cls, graph: Graph, profile: MemoryProfile) -> "Need":
        return cls.of(Timeline.of(graph, profile))

    def after_forward(self, forward: MemoryProfile | None) -> "Need":
        """For a backward graph: all the weights of its forward graph stay resident, though it reads only some."""
        return replace(self, resident_bytes=max(self.resident_bytes, forward.resident_bytes)) if forward else self

    def with_curve(self, curve: Sequence[int], order: Sequence[int] | None = None) -> "Need":
        """`order` holds the present position of each node of the new curve, if nodes have moved."""
        return replace(self, curve=curve, nodes=self.nodes if order is None else [self.nodes[at] for at in order])

    def with_workspace(self, total_bytes: int) -> "Need":
        return replace(self, workspace_bytes=total_bytes)

    def in_upload(self, caveat: str) -> "Need":
        """`caveat` is what `upload_caveats` says of its graph."""
        return replace(self, caveat=self.caveat or caveat)

    def against(self, budget: int) -> Verdict:
        base, peak = self.resident_bytes + self.workspace_bytes, max(self.curve)
        needed = base + peak
        workspace = f"{format_bytes(self.workspace_bytes)} workspace + " if self.workspace_bytes else ""
        text = f"{self.covers} needs {'at least ' if self.unknown_sizes or self.caveat else ''}{format_bytes(needed)}"
        text += f" ({format_bytes(self.resident_bytes)} resident + {workspace}{format_bytes(peak)} peak; {self.method})"
        if needed > budget:
            first = next(at for at, alive in enumerate(self.curve) if base + alive > budget)
            name = self.nodes[first].name
            where = "It is over before the first node." if base > budget else f"The first node over is {name}."
            return Verdict("over", needed, f"{text}, {format_bytes(needed - budget)} too much. {where}", first)
        if self.unknown_sizes:
            also = f" Also, {self.caveat}." if self.caveat else ""
            text += f", which is a lower bound: there is no size for {counted(self.unknown_sizes, 'tensor')}.{also}"
            return Verdict("unknown", needed, text)
        if self.caveat:
            return Verdict("unknown", needed, f"{text}, which is a lower bound: {self.caveat}.")
        text += f", with {format_bytes(budget - needed)} to spare."
        return Verdict("within", needed, f"{text} Tensors outside the graph, such as optimizer state, come on top.")


def _left_out(part: Part) -> str:
    if bodies := missing_bodies(part.graph):
        return f"what {listed(bodies)} allocate{'s' * (len(bodies) == 1)} while running is not counted"
    notes = typed(note for _, body in with_subgraphs(part.graph) for note in body.notes)
    return "the graph was not read whole" if any(note.kind in _PARTLY_READ for note in notes) else ""


def upload_caveats(bundle: Bundle) -> dict[int, str]:
    """Says of each graph that runs, by its position, why the program may need more than that graph or its step."""
    graphs = bundle.graphs
    final = [at for at in final_stages(bundle) if graphs[at].run is None]
    backward = {second for _, second in training_pairs(graphs)}
    steps: Counter[tuple[CompileKey, Slot, bool]] = Counter()
    for graph in (graphs[at] for at in final if at not in backward):
        # Inductor writes one graph to several files, which have one origin and different slots or formats.
        is_script = graph.from_inductor and "runnable" in (graph.file or "")
        steps[graph.compile, graph.identity.slot, is_simulated(graph) or is_script] += 1
    compiles: dict[int | None, Counter[tuple[str, str | None]]] = defaultdict(Counter)
    for (key, *_), times in steps.items():
        frame = key.origin, key.frame if key.is_recompile or key.id == f"{key.frame}/0" else key.id
        compiles[key.rank][frame] = max(compiles[key.rank][frame], times)  # A recompile runs in place of another.
    is_partial = any(note.kind in (*_PARTLY_READ, NoteKind.CRASH) for note in typed(bundle.notes))
    caveats = dict.fromkeys(final, "the upload lacks some of the program's graphs") if is_partial else {}
    for at in final:
        if (count := compiles[graphs[at].rank].total()) > 1:
            caveats[at] = (
                f"this is one of {count:,} compiled graphs, and what the others keep alive comes on top. "
                "Record the whole step with `fxlens run --steps 2`, or check one graph alone"
            )
    return caveats


def judge_run(graph: Graph, memory: RunMemory, budget: int) -> Verdict:
    """Compares a run's peak with the budget. The allocator's own count is used where it is higher."""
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
        lacks_scratch = graph.run and graph.run.source == "steps" and not figures
        text += f" {'Kernel scratch, the' if lacks_scratch else 'The'} CUDA context and NCCL's own buffers come on top."
    return Verdict("within", needed, text)


class Budget(Struct):
    """The verdicts on the runs or, for a rank without one, on the last stage of each compile."""

    bytes: int
    graphs: dict[int, Verdict]
    """By position in the bundle."""
    steps: dict[tuple[int, int], Verdict]
    """By the positions of a forward graph and its backward graph.

    A step can need more than either, since the forward graph's results stay alive.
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
    caveats = defaultdict(str, upload_caveats(bundle))
    forwards = {backward: profiles[forward] for forward, backward in training_pairs(graphs)}
    alone = {
        at: Need.of_graph(part.graph, part.profile)
        .after_forward(forwards.get(at))
        .in_upload(caveats[at])
        .against(budget)
        for at, part in parts.items()
    }
    steps = {
        (forward, backward): Need.of(Timeline.of_step(parts[forward], parts[backward]))
        .in_upload(caveats[forward])
        .against(budget)
        for forward, backward in training_pairs(graphs)
        if forward in parts and backward in parts
    }
    return Budget(
        budget, {at: alone.get(at, _NO_SIZES if graphs[at].run else NO_PROFILE) for at in final}, steps, of_runs
    )
