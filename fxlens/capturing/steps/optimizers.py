"""Counts training steps, and tells parameters, gradients and optimizer state from other storages."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import optimizer as optimizers

from fxlens.capturing.steps.events import OptimizerBegan, OptimizerEnded, Use
from fxlens.capturing.steps.intercepting import never_compiled
from fxlens.capturing.steps.ledger import instances, tensors_in
from fxlens.capturing.steps.tracker import Tracker
from fxlens.model.runs import OptimizerRecord


class Steps:
    """A training step is complete when each of the program's optimizers has stepped."""

    def __init__(self, tracker: Tracker, on_step: Callable[[int], None]) -> None:
        self.complete = 0
        self._tracker = tracker
        self._on_step = on_step
        self._counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._stepping: list[weakref.ref[Any]] = []
        """A subclass's `step` may call that of its base, and a wrapper's that of another optimizer."""
        self._owners: dict[int, int] = {}
        self._handles = [
            optimizers.register_optimizer_step_pre_hook(self._hook(self._began)),
            optimizers.register_optimizer_step_post_hook(self._hook(self._ended)),
        ]

    def close(self) -> None:
        """Not to be called from a step, which is going through the hooks."""
        for handle in self._handles:
            handle.remove()

    def _hook(self, step: Callable[[Any], None]) -> Callable[..., None]:
        @never_compiled
        def hook(optimizer: Any, args: Any, kwargs: Any) -> None:
            if self._tracker.is_active:
                self._tracker.guarded(step, optimizer)
            self._on_step(self.complete)

        hook._torchdynamo_disable = True  # type: ignore[attr-defined]
        return hook

    def _began(self, optimizer: Any) -> None:
        self._stepping.append(weakref.ref(optimizer))
        if len(self._stepping) > 1:
            return
        record = None
        if optimizer not in self._counts:
            self._counts[optimizer] = self.complete if self.complete > 1 else 0
            self._owners |= self._tracker.stack.owners(_parameters(optimizer))
            record = _record(optimizer)
        self._mark(optimizer)
        self._tracker.add(OptimizerBegan(record))

    def _ended(self, optimizer: Any) -> None:
        del self._stepping[-1:]
        if self._stepping or optimizer not in self._counts:
            return
        self._mark(optimizer)
        self._counts[optimizer] += 1
        counts = list(self._counts.values())
        # An optimizer that has stopped stepping must not hold the count back.
        self.complete = max(self.complete, min(counts), max(counts) - 1)
        self._tracker.add(OptimizerEnded(self.complete))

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
        if self.complete and not self._stepping:
            return
        ledger = self._tracker.ledger
        parameters = [one for one in instances(torch.nn.Parameter) if not torch.nn.parameter.is_lazy(one)]
        parameters = [one for one in parameters if ledger.find(one) is not None]
        self._owners |= self._tracker.stack.owners(parameters)
        for parameter in parameters:
            ledger.mark(parameter, Use.PARAMETER, self._owners.get(id(parameter)))
            if parameter.is_leaf and parameter.grad is not None:
                ledger.mark(parameter.grad, Use.GRADIENT, self._owners.get(id(parameter)))
        for optimizer in filter(None, (reference() for reference in self._stepping)):
            self._mark(optimizer)


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _record(optimizer: Any) -> OptimizerRecord:
    kind, group = type(optimizer), next(iter(optimizer.param_groups), {})
    settings = {
        key: setting
        for key, setting in group.items()
        if type(key) is str and (setting is None or (type(setting) in (bool, int, float) and abs(setting) < 1e18))
    }
    return OptimizerRecord(f"{kind.__module__}.{kind.__qualname__}", settings)
