"""Compiles each case once, with capture, its tracing of passes, TORCH_LOGS, TORCH_TRACE and TORCH_COMPILE_DEBUG all on.

Kernels are generated but neither built nor run: the files are the same, at a fraction of the time.
"""

import contextlib
import gc
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.graph import GraphLowering
from torch.utils._pytree import tree_map

import fxlens
from benchmarks import zoo
from benchmarks.sweep import files, steps, truth
from benchmarks.sweep.cases import Case
from benchmarks.sweep.forks import Crash, in_forks
from benchmarks.sweep.live import example_of, hint, hints
from benchmarks.sweep.models import specimen_of, varying_dims
from benchmarks.sweep.mutating import PROGRAMS
from benchmarks.sweep.recording import Recorder

_LOGS = (
    "graph_code,aot_graphs,aot_joint_graph,pre_grad_graphs,post_grad_graphs,ir_pre_fusion,ir_post_fusion,output_code"
)


def compile_all(cases: list[Case], cache: Path, jobs: int) -> None:
    """Each case gets a fork of this process, which has done the slow imports and a first compile."""
    print("compile: warming up", file=sys.stderr)
    _skip_kernels()
    torch._dynamo.config.debug_dir_root = str(cache / "inductor" / "warm-up")
    _warm_up("inductor")
    _run_all("compile", _compile, cases, cache, jobs)


def record_all(cases: list[Case], cache: Path, jobs: int) -> None:
    """Does the same for whole steps, whose kernels do run."""
    config.cpp.vec_isa_ok = False  # Scalar kernels are built sooner.
    _warm_up("aot_eager")
    _run_all("record", steps.record, cases, cache, jobs)


def _warm_up(backend: str) -> None:
    torch.compile(lambda x: (x @ x).softmax(0).sum(), backend=backend)(torch.ones(4, 4, requires_grad=True)).backward()
    torch.compiler.reset()


def _run_all(task: str, work: Callable[[Case, Path], None], cases: list[Case], cache: Path, jobs: int) -> None:
    for model in dict.fromkeys(case.model for case in cases if not case.is_mutating):
        with contextlib.suppress(Exception):  # Its cases meet the same error, and report it.
            zoo.build(model)
    gc.freeze()
    for case, result in in_forks(task, lambda case: work(case, cache / case.name), cases, jobs):
        if isinstance(result, Crash):
            (cache / case.name).mkdir(exist_ok=True)
            (cache / case.name / truth.CRASH_FILE).write_text(result.reason)


def _skip_kernels() -> None:
    torch._dynamo.config.skip_fwd_side_effects_in_bwd_under_checkpoint = True  # Some layers of transformers have them.
    config.cpp.vec_isa_ok = False
    config.cpp.threads = 1
    config.reorder_for_peak_memory_debug = True
    AsyncCompile.cpp_pybinding = lambda *_: None
    load = GraphLowering.compile_to_module

    def loading(lowering: Any) -> Any:
        module = load(lowering)
        results = [each and example_of(each) for each in lowering.module.graph.output_node().args[0]]
        module.call = lambda _: tree_map(_stand_in, results)
        return module

    GraphLowering.compile_to_module = loading


def _stand_in(example: Any) -> Any:
    if isinstance(example, torch.Tensor):
        return torch.empty_strided(hints(example.shape), hints(example.stride()), dtype=example.dtype)
    return hint(example)


def _compile(case: Case, folder: Path) -> None:
    folder.mkdir(parents=True)
    capturing = fxlens.capture(folder / truth.CAPTURE_FILE, trace_passes=True)
    if case.is_mutating:
        _log_to(folder)
        with capturing:
            PROGRAMS[case.words[0]]()
        truth.Truth().save(folder)
        return
    recorder = Recorder(case, folder)
    with specimen_of(case) as specimen:
        _log_to(folder)
        with capturing:
            with recorder.watching():
                _run_step(case, specimen, recorder.backend)
            _export(case, specimen, recorder)
    if tlparse := shutil.which("tlparse"):
        [trace] = (folder / "trace").iterdir()
        subprocess.run([tlparse, trace, "-o", folder / "tlparse", "--no-browser"], capture_output=True, check=True)
    recorder.truth.save(folder)


def _log_to(folder: Path) -> None:
    with (folder / "stderr.log").open("w") as log:
        os.dup2(log.fileno(), 2)
    os.environ.update(TORCH_LOGS=_LOGS, TORCH_TRACE=str(folder / "trace"))
    torch._logging._internal.LOG_TRACE_HANDLER = None
    torch._logging.structured.INTERN_TABLE.clear()
    torch._logging._init_logs()
    torch._dynamo.config.debug_dir_root = str(folder / "torch_compile_debug")


def _run_step(case: Case, specimen: zoo.Specimen, backend: Any) -> None:
    for name, dims in varying_dims(specimen).items() if "dynamic" in case.words and not case.is_all_symbolic else ():
        torch._dynamo.maybe_mark_dynamic(specimen.inputs[name], dims)
    if "inference" in case.words:
        model = torch.compile(specimen.model, backend=backend, fullgraph=True, dynamic=case.is_all_symbolic or None)
        with torch.no_grad():
            model(**_unlabelled(specimen))
        return
    step = torch.compile(specimen.loss, backend=backend, fullgraph=True)
    if not {"parallel", "checkpointed"} <= set(case.words):
        step(specimen.inputs).backward()
        return
    # PyTorch 2.13 fails to hand a mesh to such a backward graph, so that is compiled before the forward graph runs.
    torch._functorch.config.force_non_lazy_backward_lowering = True
    try:
        step(specimen.inputs)
    except AssertionError as error:
        if "tensors_saved_with_vc_check" not in str(error):
            raise


def _unlabelled(specimen: zoo.Specimen) -> dict[str, Any]:
    is_needed = hasattr(specimen.model, "decoder") and "decoder_input_ids" not in specimen.inputs
    return {name: tensor for name, tensor in specimen.inputs.items() if name != "labels" or is_needed}


def _export(case: Case, specimen: zoo.Specimen, recorder: Recorder) -> None:
    inputs = {name: tensor.clone() for name, tensor in specimen.inputs.items()}
    varying = {name: dict.fromkeys(dims, torch.export.Dim.AUTO) for name, dims in varying_dims(specimen).items()}
    try:
        program = torch.export.export(
            specimen.model, (), inputs, dynamic_shapes=varying if "dynamic" in case.words else None
        )
    except Exception as error:
        recorder.truth.export_refused = files.reason(error)
    else:
        recorder.exported(program)
