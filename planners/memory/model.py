"""Chooses the model of memory that fits a graph, and sums up what it finds."""

from collections.abc import Sequence

from msgspec.structs import replace

from fxlens.limits import collector_paused
from fxlens.model import Graph
from fxlens.model.notes import NoteKind, typed
from fxlens.model.scheduler import is_from_code, is_simulated
from fxlens.model.sizes import format_bytes
from fxlens.wording import by_flag, counted, listed
from planners.facts.devices import HOST, is_accelerator
from planners.memory.compiled.bodies import add_bodies
from planners.memory.compiled.buffers import BufferPlan, buffer_plan
from planners.memory.compiled.predict import LAST_TO_ALWAYS_REUSE, is_at_most, predict
from planners.memory.compiled.replay import fits, replay
from planners.memory.eager import eager_ledger
from planners.memory.inductor import InductorEstimate, inductor_estimate
from planners.memory.ledger import Ledger, Sizer
from planners.memory.profile import Block, MemoryProfile, alive_at, curve_of

_FLAGS_SHOWN = 4


def memory_profile(graph: Graph) -> MemoryProfile | None:
    """Returns the graph's memory profile, or None if it has no sizes."""
    return profile_or_reason(graph)[0]


def reordered(graph: Graph, positions: Sequence[int]) -> Graph:
    """Returns the graph in a new order. No code was generated for that order, so its profile is a prediction."""
    return replace(graph, nodes=[graph.nodes[at] for at in positions], wrapper=[])


@collector_paused()
def profile_or_reason(graph: Graph) -> tuple[MemoryProfile | None, str]:
    """Returns the profile, or else what to type in or upload to get one."""
    if not graph.nodes:
        return None, "The graph has no nodes."
    estimate = inductor_estimate(graph) if graph.kind == "scheduler" else None
    ledger = eager_ledger(graph) if estimate is None else _compiled_ledger(graph, estimate)
    if not any(block.size for block in ledger.blocks) and (ledger.unknown or not ledger.resident):
        return None, _remedy(graph, ledger)
    curve = curve_of(ledger.blocks, len(graph.nodes))
    peak = max(curve)
    position = curve.index(peak)
    while graph.nodes[position].op == "placeholder" and curve[position + 1 : position + 2] == [peak]:
        position += 1
    can_run = not runs_ahead(graph)
    profile = MemoryProfile(
        curve,
        peak,
        position,
        sum(ledger.resident.values()),
        len(ledger.unknown),
        ledger.blocks,
        notes=_notes(graph, ledger, can_run),
        can_run=can_run,
        basis=ledger.basis,
        resident_by_device=dict(ledger.resident),
        unknown_resident=ledger.unknown_resident,
    )
    if estimate and not estimate.unknown_sizes and not is_from_code(graph):
        profile.inductor_curve, profile.inductor_peak_bytes = estimate.curve, estimate.peak_bytes
    if on_host := _host_share(alive_at(ledger.blocks, position)):
        profile.notes.append(f"The peak adds up all devices: {format_bytes(on_host)} of it is in host memory.")
    return profile, ""


def _compiled_ledger(graph: Graph, estimate: InductorEstimate) -> Ledger:
    if is_simulated(graph):
        ledger = Ledger(Sizer(graph), "inductor", estimate.blocks)
        ledger.notes.append("This file holds only Inductor's own sizes, so the curve is Inductor's estimate.")
        return ledger
    ledger, plan = _allocations(graph, estimate)
    if ledger.basis == "predicted" and graph.torch_at_most:
        ledger.notes.append(_age_note(graph, graph.torch_at_most, ledger, estimate))
    if partitions := len({step.partition for step in graph.wrapper} - {None}):
        ledger.notes.append(
            f"The code is cut into {counted(partitions, 'partition')} for CUDA graphs. These also keep copies of "
            "their inputs and hold their memory pool between calls, which is not counted."
        )
    if graph.stage == "pre_fusion":
        ledger.notes.append("Before fusion every node has a buffer of its own; the post-fusion graph is what runs.")
    if any(buffer.category == "saved" and buffer.value.storage is None for buffer in plan.buffers.values()):
        ledger.notes.append(
            "This peak may be off: a saved tensor may be a view, "
            "and a weight may be a copy in another layout. "
            "To correct that, add the output_code.py of both the forward and the backward graph."
        )
    return ledger


def _age_note(graph: Graph, release: tuple[int, int], ledger: Ledger, estimate: InductorEstimate) -> str:
    """Says that the dump is older than the rules of the prediction, and what is known of the difference."""
    note = f"The dump is from PyTorch {release[0]}.{release[1]} or older, and the prediction follows the rules of 2.13"
    if is_at_most(graph, LAST_TO_ALWAYS_REUSE):
        note += ", except for which buffers are overwritten and held for reuse."
    else:
        older = _allocations(replace(graph, torch_at_most=LAST_TO_ALWAYS_REUSE), estimate)[0]
        now, then = (max(curve_of(each.blocks, len(graph.nodes))) for each in (ledger, older))
        note += "."
        if then != now:
            note += (
                f" Up to 2.8, Inductor held dead buffers for reuse across the peak, which needs {format_bytes(then)}."
            )
    return f"{note} Add its output_code.py for the real allocations."


def _allocations(
    graph: Graph, estimate: InductorEstimate | None, handed: frozenset[str] | None = None
) -> tuple[Ledger, BufferPlan]:
    ledger = Ledger(Sizer(graph))
    plan = buffer_plan(graph, ledger, handed)
    if fits(graph):
        ledger.basis = "wrapper"
        replay(graph, plan, ledger)
    else:
        ledger.basis = "predicted"
        predict(graph, plan, ledger, (estimate or inductor_estimate(graph)).curve)
        if graph.wrapper:
            ledger.notes.append("The output_code.py that came with this graph belongs to another, and is not used.")

    def of_body(body: Graph, freed: frozenset[str]) -> Ledger:
        return _allocations(replace(body, dims=body.dims | graph.dims), None, freed)[0]

    add_bodies(graph, plan, ledger, of_body)
    return ledger, plan


def _host_share(alive: list[Block]) -> int:
    """Returns the bytes on the host, if they are over 1% of a peak that is also on a device, as when offloading."""
    on_host = sum(block.size for block in alive if block.device == HOST)
    on_devices = sum(block.size for block in alive if is_accelerator(block.device))
    return on_host if on_devices and on_host * 100 > on_devices else 0


def _remedy(graph: Graph, ledger: Ledger) -> str:
    if missing := sorted(ledger.sizer.missing_symbols):
        flags = " ".join(f"--dim {symbol}=N" for symbol in missing[:_FLAGS_SHOWN])
        return f"The sizes depend on {listed(missing)}. Give their values{by_flag(flags)}."
    if is_from_code(graph):
        return "The generated code does not state all sizes. Add the files that TORCH_COMPILE_DEBUG=1 writes."
    if graph.kind == "scheduler":
        return "Add the fx_graph_readable.py and output_code.py of the same folder, which hold the sizes of the inputs."
    if any(note.kind is NoteKind.SHAPES_UNKNOWN for note in typed(graph.notes)):
        return "The shapes could not be inferred from those of the inputs. The notes say at which node."
    if all(node.op == "placeholder" or node.op == "output" or node.target for node in graph.nodes):
        flag = by_flag("--inputs 'f32[8,32],i64[8]'")
        return f"The file has no shapes. Give those of the inputs{flag}, or open the text of print_readable()."
    return "The nodes have no sizes. Give each a shape and a dtype."


def _notes(graph: Graph, ledger: Ledger, can_run: bool) -> list[str]:
    notes = []
    if unknown := ledger.unknown:
        has = "tensor has" if len(unknown) == 1 else "tensors have"
        note = f"The curve is a lower bound: {len(unknown):,} {has} no known size ({listed(unknown)})."
        can_help = ledger.sizer.missing_symbols or graph.kind == "scheduler"
        notes.append(f"{note} {_remedy(graph, ledger)}" if can_help else note)
    if ledger.unknown_resident:
        notes.append(f"The resident bytes leave out {counted(ledger.unknown_resident, 'input')} of unknown size.")
    if ledger.sizer.sharded:
        notes.append("Bytes are per rank: a sharded tensor counts as its largest shard, and any other tensor in full.")
    if ledger.sizer.without_mesh:
        notes.append(
            "Bytes are global, not per rank: the mesh is unknown, so each sharded tensor counts whole. "
            f"Give the mesh{by_flag('--mesh tp=4')}."
        )
    if not can_run:
        notes.append(
            "A node comes before something that it needs, so the graph cannot run in this order. "
            "The plot follows the recorded order."
        )
    return notes + ledger.notes


def runs_ahead(graph: Graph) -> bool:
    """Whether a node comes before something that it needs."""
    index = graph.index
    return any(index.producer.get(value, -1) > at for at, values in index.early_reads.items() for value in values)
