"""Writes data/scheduler: compiles and runs each of `programs`, and keeps the files of Inductor's debug folder.

truth.json has, for each graph, Inductor's own estimate of its peak and the peak that its wrapper reached.
"""

import contextlib
import gzip
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import torch
from torch._inductor import config, memory

import fxlens
from benchmarks.fake_mesh import fake_group
from benchmarks.zoo_captures import Meter
from planners.tools.ordering import best_order
from samples.scripts.fusion_cycle import Autoencoder
from tests.corpus import SCHEDULER, post_fusion_dump, programs, simulator_file
from tests.corpus.writing import write, write_truth
from tests.planners.tools.ordering.inductor_truth import schedule

BEFORE, AFTER, CODE = "ir_pre_fusion.txt", "ir_post_fusion.txt", "output_code.py.gz"
# Scalar C++ is the quickest to compile, and its wrapper allocates the same.
SETTINGS = {"cpp.threads": 1, "cpp.vec_isa_ok": False, "fx_graph_cache": False}
# Either setting adds a last round of fusion, which prunes the stale dependency again.
KEEPS_THE_SELF_LOOP = {"loop_ordering_after_fusion": False, "loop_index_inversion_in_fusion": False}
# Reordering would raise on the cycle before the dump is written.
MAKES_A_CYCLE = {"_post_fusion_custom_pass": programs.fuse_first_and_last, "reorder_for_peak_memory": False}


@contextlib.contextmanager
def compiling(case, files=(), settings=None):
    """Yields the figures of the graphs that compile within it, and then keeps the named files of each."""
    torch.manual_seed(0)
    torch.compiler.reset()
    with tempfile.TemporaryDirectory() as scratch:
        debugging = {"trace.enabled": True, "trace.debug_dir": scratch}
        with config.patch(debugging | (settings or {})), (meter := Meter()).watching():
            yield meter.graphs
        for folder in Path(scratch).rglob("model__*.*/"):
            phase = folder.name.split("_")[3].replace("inference", "")
            for name in files:
                write(SCHEDULER / case / phase / name, (folder / name.removesuffix(".gz")).read_text())


def run(function, *arguments):
    with torch.no_grad():
        torch.compile(function)(*arguments)


def exporting_for_the_simulator(case):
    reorder = memory.reorder_for_peak_memory

    def exporting(nodes, buffers, fused, inputs, outputs):
        _, freeable = memory.prepare_planning_info(nodes, buffers, fused, inputs, outputs)
        with mock.patch("torch._logging.trace_structured") as trace:
            memory.export_graph_for_simulator(nodes, freeable, fused, inputs, outputs)
        write(simulator_file(case), trace.call_args.kwargs["payload_fn"]())
        return reorder(nodes, buffers, fused, inputs, outputs)

    return mock.patch.object(memory, "reorder_for_peak_memory", exporting)


def in_our_best_order(case):
    (graph,) = fxlens.load(post_fusion_dump(case)).graphs
    names = [graph.nodes[at].name for at in best_order(graph, "inductor", 60).order]
    return mock.patch.object(
        memory, "reorder_for_peak_memory", lambda nodes, *_: sorted(nodes, key=lambda one: names.index(one.get_name()))
    )


def measured_cases():
    """Writes each case, and yields its name and its figures."""
    with compiling("mlp", [AFTER, CODE]) as graphs:
        run(*programs.mlp())
    yield "mlp", *graphs

    for case, files, settings in (
        ("mutation", [AFTER, CODE], None),
        ("multi_output", [AFTER, CODE], None),
        ("self_loop", [BEFORE, AFTER, CODE], KEEPS_THE_SELF_LOOP),
        ("towers", [AFTER], None),
    ):
        with exporting_for_the_simulator(case), compiling(case, files, settings) as graphs:
            run(*getattr(programs, case)())
        yield case, *graphs

    with in_our_best_order("towers"), compiling("towers") as graphs:
        run(*programs.towers())
    yield "towers, reordered", *graphs

    with compiling("dynamic_shapes", [AFTER, CODE]) as graphs:
        model, x = programs.dynamic_shapes(96)
        run(model, x)
        yield "dynamic_shapes", dict(*graphs)
        run(model, torch.randn(320, 64))
    yield "dynamic_shapes, run at 320", {"measured_peak_bytes": graphs[0]["measured_peak_bytes"]}

    with compiling("dynamic_shapes") as graphs:
        run(*programs.dynamic_shapes(320))
    yield "dynamic_shapes, compiled for 320", *graphs

    with compiling("transformer", [f"{AFTER}.gz", CODE]) as graphs:
        loss, *batch = programs.transformer()
        torch.compile(loss)(*batch).backward()
    yield from zip(("transformer/forward", "transformer/backward"), graphs, strict=True)


def write_cycle_and_its_fix():
    with compiling("fusion_cycle", [BEFORE, AFTER], MAKES_A_CYCLE), contextlib.suppress(Exception):
        run(*programs.fusion_cycle())

    fixed = SCHEDULER / "sample_without_its_cycle.fxl"
    torch.compiler.reset()
    with fxlens.capture(fixed):
        run(Autoencoder(), torch.randn(64, 256))
    write(fixed, gzip.decompress(fixed.read_bytes()).decode())


def write_collectives():
    for program in (programs.collectives_waited, programs.collectives_not_waited):
        with fake_group(2):
            (scheduled,) = schedule(*program())
        write(post_fusion_dump(program.__name__), scheduled.after_fusion)


def main():
    shutil.rmtree(SCHEDULER, ignore_errors=True)
    with config.patch(SETTINGS), torch._functorch.config.patch(enable_autograd_cache=False):
        write_truth(SCHEDULER, dict(measured_cases()))
        write_cycle_and_its_fix()
        write_collectives()


if __name__ == "__main__":
    main()
