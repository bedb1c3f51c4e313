"""Watches one compile. At each stage it notes the live graph, writes its files and plants the faults that are due."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from typing import Any
from unittest import mock

from torch._functorch._aot_autograd import graph_capture
from torch._inductor import compile_fx, debug, memory

from benchmarks.sweep import faults, files
from benchmarks.sweep.cases import Case
from benchmarks.sweep.live import fx_facts, scheduler_facts
from benchmarks.sweep.truth import Truth


class Recorder:
    def __init__(self, case: Case, folder: Path) -> None:
        self.truth = Truth()
        self._folder = folder
        self._chance = Random(case.name)
        phases = ["forward", "backward"] if "training" in case.words else ["inference"]
        self._phase = phases[0]
        fx_titles = ["dynamo", *(f"{stage}-{phase}" for stage in ("aot", "post_grad") for phase in phases)]
        self._due = [(self._chance.choice(fx_titles), rule) for rule in faults.STRUCTURAL]
        self._due += [(f"post_fusion-{self._chance.choice(phases)}", rule) for rule in faults.STRUCTURAL]
        if "parallel" in case.words:
            self._due.append(("dynamo", "placement-mismatch"))

    def backend(self, module: Any, inputs: Any) -> Any:
        """Inductor. Dynamo calls it again when it restarts, and then only the last attempt counts."""
        self.truth = Truth()
        self._fx(module, "dynamo", None)
        return compile_fx.compile_fx(module, inputs)

    def exported(self, program: Any) -> None:
        self._fx(program.graph_module, "export", None)
        live = self.truth.graphs[-1]
        written, refused = files.write(program, [".pt2"], self._folder / live.title)
        live.files |= written
        live.refused |= refused

    @contextmanager
    def watching(self) -> Iterator[None]:
        def before(owner: Any, name: str, note: Callable[[Any], None], argument: int = 0) -> Any:
            original = getattr(owner, name)

            def noting(*args: Any, **kwargs: Any) -> Any:
                note(args[argument])
                return original(*args, **kwargs)

            return mock.patch.object(owner, name, noting)

        post_grad_passes = compile_fx._recursive_post_grad_passes

        def after_post_grad(module: Any, *args: Any, **kwargs: Any) -> None:
            post_grad_passes(module, *args, **kwargs)
            self._fx(module, "post_grad", self._phase)

        def aot(module: Any) -> None:
            self._fx(module, "aot", self._phase)

        patches = [
            # An inference graph is logged before its last pass.
            before(graph_capture, "lazy_format_graph_code", aot, argument=1)
            if self._phase == "inference"
            else before(compile_fx, "compile_fx_forward", aot),
            before(compile_fx, "compile_fx_backward", self._backward),
            before(compile_fx, "fx_codegen_and_compile", self._inductor_input),
            mock.patch.object(compile_fx, "_recursive_post_grad_passes", after_post_grad),
            before(debug, "log_ir_pre_fusion", lambda nodes: self._scheduler(nodes, "pre_fusion")),
            before(memory, "export_graph_for_simulator", lambda nodes: self._scheduler(nodes, "simulator")),
            before(debug, "log_ir_post_fusion", lambda nodes: self._scheduler(nodes, "post_fusion")),
        ]
        with ExitStack() as stack:
            for patch in patches:
                stack.enter_context(patch)
            yield

    def _backward(self, module: Any) -> None:
        self._phase = "backward"
        self._fx(module, "aot", self._phase)

    def _inductor_input(self, module: Any) -> None:
        self.truth.graphs.append(fx_facts(module, "before_post_grad", self._phase))

    def _fx(self, module: Any, stage: str, phase: str | None) -> None:
        live = fx_facts(module, stage, phase)
        live.files, live.refused = files.write(module, files.FX_FORMATS, self._folder / live.title)
        self.truth.graphs.append(live)
        self._plant(faults.plant_in_fx, module, live.title)

    def _scheduler(self, nodes: list[Any], stage: str) -> None:
        live = scheduler_facts(nodes, stage, self._phase)
        self.truth.graphs.append(live)
        self._plant(faults.plant_in_scheduler, nodes, live.title)

    def _plant(self, plant: Callable[..., Any], graph: Any, title: str) -> None:
        rules = [rule for place, rule in self._due if place == title]
        self.truth.faults += [plant(graph, rule, title, self._folder, self._chance) for rule in rules]
