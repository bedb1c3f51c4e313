"""Captures a compiled training step of each model in the zoo, and measures the real peak of each compiled graph.

    python -m benchmarks.zoo_captures [--folder FOLDER] [--again] [NAME...]

It leaves NAME.fxl, NAME.json, and Inductor's own dumps in NAME/N/. A peak is the most storage that the variables of
the generated wrapper hold between two of its lines, less that of the parameters, constants and arguments.
"""

import argparse
import contextlib
import json
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import fxlens
from fxlens.capturing.session import capture
from fxlens.model import Graph

FOLDER = Path(__file__).parent / ".cache" / "zoo"


def measured_graphs() -> Iterator[tuple[str, Graph, dict[str, Any]]]:
    """The model's name, a post-fusion graph and its measurements, for all that FOLDER holds. It needs no torch."""
    if not (files := sorted(FOLDER.glob("*.json"))):
        raise SystemExit("There are no captures yet. Run python -m benchmarks.zoo_captures first.")
    for file in files:
        graphs = fxlens.load(file.with_suffix(".fxl")).graphs
        for facts in json.loads(file.read_text())["graphs"]:
            yield file.stem, graphs[facts["position"]], facts


def storage_sizes(held: Iterable[Any]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for item in held:
        if isinstance(item, (list, tuple)):
            sizes |= storage_sizes(item)
        elif hasattr(item, "untyped_storage") and not isinstance(item, type):
            storage = item.untyped_storage()
            sizes[storage.data_ptr()] = storage.nbytes()
    return sizes


class Meter:
    """Notes what Inductor estimates for each graph that it compiles, and what the graph holds when it runs."""

    def __init__(self) -> None:
        self.graphs: list[dict[str, Any]] = []
        self.dumps: list[dict[str, str]] = []
        self._by_file: dict[str, dict[str, Any]] = {}
        self._resident: list[Any] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        from torch._inductor import memory
        from torch._inductor.graph import GraphLowering
        from torch._inductor.output_code import CompiledFxGraph
        from torch._inductor.scheduler import Scheduler

        reorder, generate = memory.reorder_for_peak_memory, Scheduler.codegen
        load, call = GraphLowering.compile_to_module, CompiledFxGraph.__call__

        def reordering(nodes: Any, buffers: Any, fused: Any, inputs: Any, outputs: Any) -> Any:
            _, freeable = memory.prepare_planning_info(nodes, buffers, fused, inputs, outputs)
            order = reorder(nodes, buffers, fused, inputs, outputs)
            estimate = memory.estimate_peak_memory(order, freeable, outputs)[0]
            self.graphs.append({"nodes": len(order), "inductor_peak_bytes": estimate})
            return order

        def generating(scheduler: Any) -> Any:
            self.dumps.append({"ir_post_fusion.txt": "".join(f"{node.debug_str()}\n\n\n" for node in scheduler.nodes)})
            return generate(scheduler)

        def loading(lowering: Any) -> Any:
            module = load(lowering)
            self.dumps[-1]["output_code.py"] = Path(module.__file__).read_text()
            self.dumps[-1]["fx_graph_readable.py"] = lowering.module.print_readable(print_output=False)
            self._by_file[module.__file__] = self.graphs[-1]
            return module

        def calling(compiled: Any, inputs: list[Any]) -> Any:
            if not compiled.fx_kwargs.get("is_backward"):
                self._resident += inputs
            self._resident += (compiled.constants or {}).values()
            earlier = sys.gettrace()
            sys.settrace(self._on_frame)
            try:
                return call(compiled, inputs)
            finally:
                sys.settrace(earlier)

        with (
            mock.patch.object(memory, "reorder_for_peak_memory", reordering),
            mock.patch.object(Scheduler, "codegen", generating),
            mock.patch.object(GraphLowering, "compile_to_module", loading),
            mock.patch.object(CompiledFxGraph, "__call__", calling),
        ):
            yield

    def _on_frame(self, frame: FrameType, event: str, argument: object) -> Any:
        facts = self._by_file.get(frame.f_code.co_filename)
        if facts is None or frame.f_code.co_name != "call":
            return None
        resident = storage_sizes(self._resident)

        def on_line(frame: FrameType, event: str, argument: object) -> Any:
            held = sum(size for at, size in storage_sizes(frame.f_locals.values()).items() if at not in resident)
            facts["measured_peak_bytes"] = max(held, facts.get("measured_peak_bytes", 0))
            return on_line

        return on_line


def record(name: str, folder: Path) -> dict[str, Any]:
    import torch

    from benchmarks import zoo

    specimen, meter = zoo.build(name), Meter()
    torch.compiler.reset()
    with meter.watching(), capture(folder / f"{name}.fxl"):
        torch.compile(specimen.loss, fullgraph=True)(specimen.inputs).backward()
    graphs = fxlens.load(folder / f"{name}.fxl").graphs
    positions = [at for at, graph in enumerate(graphs) if graph.stage == "post_fusion"]
    shutil.rmtree(folder / name, ignore_errors=True)
    for number, (position, facts, dumps) in enumerate(zip(positions, meter.graphs, meter.dumps, strict=True)):
        facts.update(position=position, phase=graphs[position].phase, dumps=f"{name}/{number}")
        (folder / facts["dumps"]).mkdir(parents=True)
        for file, text in dumps.items():
            (folder / facts["dumps"] / file).write_text(text)
    result = {"torch": str(torch.__version__), "graphs": meter.graphs}
    (folder / f"{name}.json").write_text(json.dumps(result, indent=2))
    return result


def _make_kernels_cheap(folder: Path) -> None:
    """Scalar, unoptimised C++ compiles several times as fast, and the wrapper allocates the same."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder.absolute().parent / "inductor")
    from torch._inductor import config, cpp_builder

    config.cpp.simdlen = 1
    config.cpp.vec_isa_ok = False
    config.cpp.threads = 1
    flags = cpp_builder._get_optimization_cflags

    def unoptimised(*args: Any, **kwargs: Any) -> tuple[list[str], list[str]]:
        compile_flags, link_flags = flags(*args, **kwargs)
        return ["O0" if flag == "O3" else flag for flag in compile_flags], link_flags

    cpp_builder._get_optimization_cflags = unoptimised


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--again", action="store_true", help="also redo the models that the folder holds")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    _make_kernels_cheap(options.folder)
    from benchmarks.zoo import ZOO

    if unknown := set(options.names) - ZOO.keys():
        parser.error(f"the zoo has no {', '.join(sorted(unknown))}; it has {', '.join(ZOO)}")
    for name in options.names or ZOO:
        if options.again or not (options.folder / f"{name}.json").exists():
            started = time.monotonic()
            sizes = [f"{facts['phase']} {facts['nodes']}" for facts in record(name, options.folder)["graphs"]]
            print(f"{name}: nodes {', '.join(sizes)}; {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
