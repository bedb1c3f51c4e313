"""Counts training steps, and tells parameters, gradients and optimizer state from other storages."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from fxlens.capturing.steps.events import OptimizerBegan, OptimizerEnded, Use
from fxlens.capturing.steps.intercepting import never_compiled
from fxlens.capturing.steps.ledger import instances, tensors_in
from fxlens.capturing.steps.stack import outermost_step
from fxlens.capturing.steps.tracker import Tracker
from fxlens.model.runs import OptimizerRecord


class _Step:
    """It lives among the locals of a step's frame, and so dies as the step returns."""


class Steps:
    """A training step is complete when each of the program's optimizers has stepped.

    Steps are found on the stack. Dynamo would trace an optimizer's hooks, and compile other frames because of them.
    """

    def __init__(self, tracker: Tracker, on_step: Callable[[int], None]) -> None:
        self.complete = 0
        self._tracker = tracker
        self._on_step = on_step
        self._counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._owners: dict[int, int] = {}
        self._key = f"fxlens step {id(self)}"
        self._step: weakref.ref[_Step] | None = None
        self._optimizer: Any = None

    def follow(self, in_backward: bool) -> None:
        """Is called before a node that an optimizer's code runs, and before any node while a step is open."""
        if self._step is not None and in_backward:
            return  # A closure's backward pass may be on another thread.
        frame = outermost_step()
        variables = {} if frame is None else frame.f_locals
        if self._step is not None and variables.get(self._key, self) is not self._step():
            self._ended(self._step)  # A traceback still holds its frame.
        if self._step is None and frame is not None and self._tracker.is_active:
            given = (variables.get("self"), *variables.get("args", ())[:1])
            if (optimizer := next((one for one in given if isinstance(one, Optimizer)), None)) is not None:
                variables[self._key] = step = _Step()
                self._step, self._optimizer = weakref.ref(step, self._ended), optimizer
                self._began(optimizer)

    def _began(self, optimizer: Any) -> None:
        record = None
        if optimizer not in self._counts:
            self._counts[optimizer] = self.complete if self.complete > 1 else 0
            self._owners |= self._tracker.stack.owners(_parameters(optimizer))
            record = _record(optimizer)
        self._mark(optimizer)
        self._tracker.add(OptimizerBegan(record))
        self._tracker.is_stepping = True

    @never_compiled
    def _ended(self, step: object) -> None:
        if step is self._step:
            optimizer, self._step, self._optimizer = self._optimizer, None, None
            self._tracker.is_stepping = False
            self._tracker.guarded(self._count, optimizer)

    def _count(self, optimizer: Any) -> None:
        self._mark(optimizer)
        self._counts[optimizer] += 1
        counts = list(self._counts.values())
        # An optimizer that has stopped stepping must not hold the count back.
        self.complete = max(self.complete, min(counts), max(counts) - 1)
        self._tracker.add(OptimizerEnded(self.complete))
        self._on_step(self.complete)

    def _mark(self, optimizer: Any) -> None:
        mark = self._tracker.ledger.mark
        for parameter in _parameters(optimizer):
            owner = self._owners.get(id(parameter))
            mark(parameter, Use.PARAMETER, owner)
            if parameter.grad is not None:
                mark(parameter.grad, Use.GRADIENT, owner)
            for state in tensors_in(optimizer.state.get(parameter)):
                mark(state, Use.OPTIMIZER_STATE, owner)

    def mark_unfinished(self) -> None:
        """Finds what no step has shown, in a program that has no optimizer, or fails before a step has ended."""
        if self._optimizer is not None:
            self._mark(self._optimizer)
            self._step = self._optimizer = None
        if self.complete:
            return
        ledger = self._tracker.ledger
        parameters = [one for one in instances(torch.nn.Parameter) if not torch.nn.parameter.is_lazy(one)]
        parameters = [one for one in parameters if ledger.find(one) is not None]
        self._owners |= self._tracker.stack.owners(parameters)
        for parameter in parameters:
            ledger.mark(parameter, Use.PARAMETER, self._owners.get(id(parameter)))
            if parameter.is_leaf and parameter.grad is not None:
                ledger.mark(parameter.grad, Use.GRADIENT, self._owners.get(id(parameter)))


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _record(optimizer: Any) -> OptimizerRecord:
    kind, group = type(optimizer), optimizer.param_groups[0]
    settings = {
        key: setting
        for key, setting in group.items()
        if type(key) is str and (setting is None or (type(setting) in (bool, int, float) and abs(setting) < 1e18))
    }
    return OptimizerRecord(f"{kind.__module__}.{kind.__qualname__}", settings)
