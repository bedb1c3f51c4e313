"""For `--trace-passes`: checks an FX graph after each pass over it."""

import sys
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

from fxlens.capturing.patching import Call, Hook, Steps
from fxlens.capturing.scopes import Scope, Scopes
from fxlens.capturing.structure import fx_details, fx_wiring, graph_of
from fxlens.capturing.tracing import pass_label

_OBSERVER = "torch.fx.passes.graph_transform_observer:GraphTransformObserver"


@dataclass
class _Pass:
    """A pass and its module. We keep this on Inductor's observer, which in older releases keeps neither."""

    module: Any
    name: str
    by_user: bool = False


class FxPasses(threading.local):
    """Traces FX passes.

    Inductor runs its passes under an observer. A user's own backend shows a pass only by recompiling or linting.
    """

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._running: list[_Pass] = []

    def hooks(self) -> list[Hook]:
        return [
            Hook([f"{_OBSERVER}.__init__"], self._created),
            Hook([f"{_OBSERVER}.apply_graph_pass", f"{_OBSERVER}.apply_gm_pass"], self._applied),
            Hook([f"{_OBSERVER}.__enter__"], self._entered),
            Hook([f"{_OBSERVER}.__exit__"], self._left, "the graph after each FX pass"),
            Hook(["torch.fx.graph:Graph.lint", "torch.fx.graph_module:GraphModule.recompile"], self._finished_by_hand),
            Hook(["torch.fx._lazy_graph_module:_LazyGraphModule.recompile"], self._finished_by_hand),
        ]

    def _created(self, call: Call) -> Steps:
        yield
        given = dict(zip(("self", "gm", "passname"), call.args, strict=False)) | call.kwargs
        given["self"]._fxlens_pass = _Pass(given["gm"], given["passname"])

    def _applied(self, call: Call) -> Steps:
        observer, function = (*call.args, *call.kwargs.values())
        function = function.func if isinstance(function, partial) else function
        observed = observer._fxlens_pass
        if "custom" in observed.name and not getattr(function, "__module__", "").startswith("torch."):
            observed.name, observed.by_user = pass_label(observed.name, function), True
        yield

    def _entered(self, call: Call) -> Steps:
        observed = call.args[0]._fxlens_pass
        so_far = self._running[-1].name if self._running else f"the passes before {observed.name}"
        by_user = any(each.by_user for each in self._running)
        self._running.append(observed)
        self._check(observed.module, so_far, by_user)
        yield

    def _left(self, call: Call) -> Steps:
        name = " > ".join(dict.fromkeys(each.name for each in self._running))
        by_user = any(each.by_user for each in self._running)
        left = self._running.pop()
        self._check(call.args[0]._fxlens_pass.module, name, by_user, keep=left.by_user)
        yield

    def _finished_by_hand(self, call: Call) -> Steps:
        scope = self._scopes.innermost
        if scope and scope.stage == "dynamo" and (name := calling_pass()):
            # A pass that builds a new graph on the way, as a partitioner does, is not done with this one.
            # A lazy module recompiles through its class, of which it is the only instance.
            own = (each for part in scope.module.modules() for each in (part, type(part), graph_of(part)))
            if any(each is call.args[0] for each in own):
                self._check(scope.module, name, by_user=True)
        yield

    def _check(self, module: Any, name: str, by_user: bool, keep: bool = False) -> None:
        scope = self._scopes.innermost
        if scope and scope.trace and _follows(scope, module):
            copy = partial(self._scopes.copy, scope)
            scope.trace.check(name, fx_wiring(scope.module), copy, fx_details(scope.module), by_user, keep)


def _follows(scope: Scope, module: Any) -> bool:
    """Whether `module` is the stage's graph, and not one of the patterns that passes trace for themselves."""
    if any(part is module for part in scope.module.modules()):
        return True
    if scope.stage == "pre_grad" and input_names(module) == input_names(scope.module):
        scope.module = module  # These passes may work on a copy.
        return True
    return False


def input_names(module: Any) -> list[str]:
    return [node.name for node in module.graph.nodes if node.op == "placeholder"]


def calling_pass() -> str | None:
    """Returns the name of the user's function that is running, or of the pass that a PassManager has just run."""
    frame: Any = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module == "torch.fx.passes.infra.pass_manager" and "fn_name" in frame.f_locals:
            return str(frame.f_locals["fn_name"])
        if not module.startswith(("fxlens.", "torch.fx.")):
            return None if module.startswith("torch.") else frame.f_code.co_qualname.rpartition("<locals>.")[2]
        frame = frame.f_back
    return None
