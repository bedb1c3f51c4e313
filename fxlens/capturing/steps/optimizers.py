"""Counts training steps, and tells parameters, gradients and optimizer state from other storages."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.optim import Optimizer

from fxlens.capturing.steps.events import Noted, OptimizerBegan, OptimizerEnded, Use
from fxlens.capturing.steps.intercepting import never_compiled
from fxlens.capturing.steps.ledger import instances, tensors_in
from fxlens.capturing.steps.stack import running_steps
from fxlens.capturing.steps.tracker import Tracker
from fxlens.model import Note, NoteKind
from fxlens.model.runs import OptimizerRecord

_PATIENCE = 10
"""A training step ends once an optimizer has stepped this often, although another has not."""
_NEVER_STEPPED = Note.of(
    NoteKind.REMARK,
    "One optimizer stepped {count} times, which is counted as the first training step. The peak leaves out another"
    " optimizer, which had yet to step{detail}.",
    count=_PATIENCE,
)


class _Step:
    """A marker among the locals of a step's frame. Its death signals that the step has returned."""


class Steps:
    """A training step is complete when each of the program's optimizers has stepped.

    Steps are found on the stack. Dynamo would trace an optimizer's hooks, and compile other frames because of them.
    """

    def __init__(self, tracker: Tracker, on_step: Callable[[int], None]) -> None:
        self.complete = 0
        self._tracker = tracker
        self._on_step = on_step
        self._counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        """How often each optimizer has stepped in this training step."""
        self._seen: weakref.WeakSet[Any] = weakref.WeakSet()
        self._has_searched = False
        self._owners: dict[int, int] = {}
        self._key = f"fxlens step {id(self)}"
        self._step: weakref.ref[_Step] | None = None
        self._stepping: dict[Any, bool] = {}
        """The optimizers of the open step, and whether each calls another, as ZeRO's does."""

    def follow(self, in_backward: bool) -> None:
        """Notes which optimizers are stepping.

        Call it before an optimizer's node, and before any while a step is open.
        """
        if self._step is not None and in_backward:
            return  # A closure's backward pass may be on another thread.
        scopes = [frame.f_locals for frame in running_steps()]
        if self._step is not None and (not scopes or scopes[0].get(self._key, self) is not self._step()):
            self._ended(self._step)  # A traceback still holds its frame.
        given = (one for scope in scopes for one in (scope.get("self"), *scope.get("args", ())[:1]))
        optimizers = [one for one in given if isinstance(one, Optimizer)]
        if not optimizers or not self._tracker.is_active:
            return
        for optimizer in optimizers:
            if optimizer not in self._stepping:
                if optimizer not in self._seen:
                    self._owners |= self._tracker.stack.owners(_parameters(optimizer))
                self._mark(optimizer)
            self._stepping[optimizer] = self._stepping.get(optimizer) or optimizer is not optimizers[-1]
        if self._step is None:
            scopes[0][self._key] = step = _Step()
            self._step = weakref.ref(step, self._ended)
            self._tracker.add(OptimizerBegan())
            self._tracker.is_stepping = True

    @never_compiled
    def _ended(self, step: object) -> None:
        if step is self._step:
            stepped, self._step, self._stepping = self._stepping, None, {}
            self._tracker.is_stepping = False
            self._tracker.guarded(self._count, stepped)

    def _count(self, stepped: dict[Any, bool]) -> None:
        records: list[OptimizerRecord] = []
        for optimizer, calls_another in stepped.items():
            self._mark(optimizer)
            self._counts[optimizer] = self._counts.get(optimizer, 0) + 1
            if optimizer not in self._seen and not calls_another and (record := _record(optimizer)) not in records:
                records.append(record)
        self._seen.update(stepped)
        if not self._has_searched:
            self._has_searched = True
            self._counts.update(dict.fromkeys(self._yet_to_step(stepped), 0))
        idle = [optimizer for optimizer, count in self._counts.items() if not count]
        if not idle or max(self._counts.values()) >= _PATIENCE:
            for optimizer in idle:
                self._give_up(optimizer)
            self._counts.update(dict.fromkeys(self._counts, 0))
            self.complete += 1
        self._tracker.add(OptimizerEnded(self.complete, records))
        self._on_step(self.complete)

    def _yet_to_step(self, stepped: Iterable[Any]) -> Iterator[Any]:
        """Yields the optimizers of other modules that have run, such as a GAN's generator, which steps rarely."""
        updated = {id(parameter) for optimizer in stepped for parameter in _parameters(optimizer)}
        others = self._tracker.stack.owners([]).keys() - updated
        for optimizer in instances(Optimizer) if others else ():
            # The stand-ins of Lightning and accelerate have no groups of their own, and are never seen to step.
            is_seen = "param_groups" in vars(optimizer) and getattr(type(optimizer).step, "hooked", False)
            if is_seen and not others.isdisjoint(map(id, _parameters(optimizer))):
                yield optimizer

    def _give_up(self, optimizer: Any) -> None:
        del self._counts[optimizer]
        if optimizer not in self._seen:
            self._tracker.add(Noted(_NEVER_STEPPED.with_facts(detail=type(optimizer).__name__).facts))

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
        """Marks parameters and gradients in a program that has no optimizer, or fails before a step has ended."""
        for optimizer in self._stepping:
            self._mark(optimizer)
        self._step, self._stepping = None, {}
        if self.complete:
            return
        ledger = self._tracker.ledger
        # A sharded parameter is a DTensor, and only `isinstance` takes it for a Parameter.
        parameters = [one for one in instances(torch.Tensor) if isinstance(one, torch.nn.Parameter)]
        parameters = [one for one in parameters if not torch.nn.parameter.is_lazy(one)]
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
