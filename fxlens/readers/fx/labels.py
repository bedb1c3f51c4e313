"""What PyTorch's names for its dumps say about the graphs in them."""

import re
from typing import Any, cast

from fxlens.model import Graph
from fxlens.model.graph import Phase
from fxlens.model.identifying import DEBUG_FOLDER, INFERENCE_INPUT
from fxlens.model.notes import Note, NoteKind
from fxlens.model.scheduler import rank_and_buffers
from fxlens.readers.pieces import Compile, Label

ARTIFACTS = {
    "exported_program": Label("export"),
    "dynamo_output_graph": Label("dynamo"),
    "compiled_autograd_graph": Label("compiled_autograd"),
    "optimize_ddp_split_graph": Label("ddp_split"),
    "before_pre_grad_graph": Label("pre_grad", name="before_pre_grad"),
    "after_pre_grad_graph": Label("pre_grad", name="after_pre_grad"),
    "inductor_pre_grad_graph": Label("pre_grad"),
    "before_recompile_pre_grad": Label("pre_grad", name="before_pre_grad"),
    "after_recompile_pre_grad": Label("pre_grad", name="after_pre_grad"),
    "aot_joint_graph": Label("aot_joint", "joint"),
    "aot_forward_graph": Label("aot"),  # Up to 2.4, inference graphs have this name too.
    "aot_backward_graph": Label("aot", "backward"),
    "aot_inference_graph": Label("aot", "inference"),
    "min_cut_failed_fx_graph": Label("min_cut_failed", "joint"),
    "before_post_grad_graph": Label("before_post_grad"),
    "before_recompile_post_grad": Label("before_post_grad"),
    "overlap_scheduling_graph_before": Label("before_overlap_scheduling"),
    "overlap_scheduling_graph_after": Label("after_overlap_scheduling"),
    "after_post_grad_graph": Label("post_grad"),
    "after_recompile_post_grad": Label("post_grad"),
    "inductor_post_grad_graph": Label("post_grad"),
    "autoparallel_solution": Label(name="autoparallel_solution"),
}
"""The graphs of a TORCH_TRACE log, by their names there and in a tlparse folder."""

_FILE_NAMES = ARTIFACTS | {
    "fx_graph_readable": Label("before_post_grad"),
    "fx_graph_runnable": Label("before_post_grad"),
    "fx_graph_transformed": Label("post_grad"),
    "pre_grad_graph": Label("pre_grad"),
    "post_grad_graph": Label("post_grad"),
}
_TITLES = {
    "__compiled_fn": ARTIFACTS["dynamo_output_graph"],
    "BEFORE PRE GRAD": ARTIFACTS["before_pre_grad_graph"],
    "AFTER PRE GRAD": ARTIFACTS["after_pre_grad_graph"],
    "Joint graph": ARTIFACTS["aot_joint_graph"],
    "Forward graph": ARTIFACTS["aot_forward_graph"],
    "Backward graph": ARTIFACTS["aot_backward_graph"],
    "BEFORE POST GRAD": ARTIFACTS["before_post_grad_graph"],
    "AFTER POST GRAD": ARTIFACTS["after_post_grad_graph"],
}
_TITLE = re.compile(r"===== (.{1,200}?) =====")
_TITLE_NUMBER = re.compile(r"(?<=__compiled_fn)\w*$| \d*$")
_SIMULATOR = re.compile(r"_(forward|backward|inference)_\d+_fused$")
INDUCTOR_STAGES = ("pre_grad", "before_post_grad", "post_grad", "pre_fusion", "post_fusion")


def message_label(artifact: str | None, text: str) -> Label:
    """Labels a message of TORCH_LOGS. A title that names no usual stage becomes the stage itself."""
    if artifact in ("ir_pre_fusion", "ir_post_fusion"):
        return Label(artifact.removeprefix("ir_"))
    if not (text.startswith("TRACED GRAPH") and (title := _TITLE.search(text, 0, 300))):
        return Label()
    return _TITLES.get(_TITLE_NUMBER.sub("", title[1])) or Label(title[1].split(" __compiled_fn")[0])


def printed_label(above: str, path: str) -> Label:
    """Labels a printed FX graph from the lines just above it, or else from a word in the name of its file."""
    if "ExportedProgram:" in above:
        return ARTIFACTS["exported_program"]
    titled = (label for title, label in _TITLES.items() if f"== {title}" in above)
    named = (label for name, label in _FILE_NAMES.items() if name in path.rpartition("/")[2])
    return next(titled, None) or next(named, Label())


def debug_folder_phase(path: str) -> Phase | None:
    return cast(Phase, found[2]) if (found := DEBUG_FOLDER.search(path)) else None


def compile_id(autograd: Any, frame: Any, recompile: Any) -> str | None:
    """Spells a compile id as PyTorch does, but without the count of restarts, which backward graphs' messages lack."""
    numbers = [str(number) for number in (frame, recompile) if number not in (None, "-")]
    return "/".join(numbers if autograd in (None, "-") else [f"!{autograd}", *numbers]) or None


def artifact_label(name: str) -> Label | None:
    if simulator := _SIMULATOR.search(name):
        return Label("post_fusion", cast(Phase, simulator[1]))
    return ARTIFACTS.get(name)


def apply_label(graph: Graph, label: Label, compile: Compile) -> None:
    graph.stage = label.stage or graph.stage
    graph.rank = graph.rank if compile.rank is None else compile.rank
    if compile.id:
        graph.origin, graph.compile_id = compile.origin, compile.id
    elif compile.shares_file:
        graph.origin = compile.origin
    graph.from_inductor = graph.from_inductor or graph.stage in INDUCTOR_STAGES
    phase = label.phase or graph.phase or ("inference" if _is_inference(graph) else None)
    if phase != graph.phase:
        graph.phase = phase
        if graph.kind == "fx":
            from fxlens.readers.fx.naming import assign_roles

            assign_roles(graph)
    if label.name:
        graph.name = label.name
    elif compile.in_order:
        graph.name = graph.phase or graph.stage or graph.name


def _is_inference(graph: Graph) -> bool:
    if graph.kind != "fx" or graph.stage not in ("aot", "before_post_grad", "post_grad"):
        return False
    inputs = [node.name for node in graph.nodes if node.op == "placeholder"]
    return bool(inputs) and all(map(INFERENCE_INPUT.fullmatch, inputs))


def settle_scheduler_stages(graphs: list[Graph]) -> None:
    """Gives each scheduler dump a stage: pre_fusion if the upload also has it fused, and otherwise post_fusion."""
    if not (unsettled := [graph for graph in graphs if graph.kind == "scheduler" and graph.stage is None]):
        return
    fused = {rank_and_buffers(graph) for graph in graphs if any(node.members for node in graph.nodes)}
    for graph in unsettled:
        graph.stage = "pre_fusion" if rank_and_buffers(graph) in fused else "post_fusion"
        wording = (
            f"Neither the dump nor its name says whether it is from before or after fusion, so it is assumed to be "
            f"{graph.stage}. To settle it, name the file ir_pre_fusion.txt or ir_post_fusion.txt."
        )
        graph.notes.append(Note.of(NoteKind.ASSUMPTION, wording))
