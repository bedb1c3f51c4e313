"""Where an op was called from: the line of the program, and the module calls around it.

Both are read from Python's frames. Module hooks would be traced by Dynamo, and would change its graphs and guards.
"""

import itertools
import linecache
import os
import re
import sys
import weakref
from enum import Enum, auto
from types import FrameType
from typing import Any

import torch
from torch.optim import Optimizer

from fxlens.capturing.frames import is_generated, is_ours, is_standard_library, source_line
from fxlens.capturing.provenance import PLUMBING
from fxlens.capturing.steps.events import Event, ModuleCalled, ModuleNamed, SyncsUnseen, Use
from fxlens.capturing.steps.ledger import Ledger, instances, tensors_in
from fxlens.model import SourceLine

_TORCH = os.path.dirname(torch.__file__) + os.sep
_MODULE_CALL = torch.nn.Module._wrapped_call_impl.__code__
_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
_MOST_SEARCHES = 4
"""How often to search for a module's model. Each search goes through all of the process's objects."""
_CALL_KEY = "fxlens call"
_GENERIC_STREAMS = re.compile(r"torch\.(Event|Stream)\(|accelerator\.(current|default)_stream\(")
"""Matches a use of the generic streams and events. They are written in C, so only the source shows their use."""
_ASSIGNED = re.compile(r"\s*(\w+)(?:: [^=]+)? = ")


class _File(Enum):
    PROGRAM = auto()
    LIBRARY = auto()
    GENERATED = auto()
    CHECKPOINT = auto()
    OPTIMIZER = auto()
    INTERNAL = auto()
    """Its ops are no part of the program: it compiles, or works out a DTensor's shape."""


_TORCH_FILES = {
    "utils/checkpoint.py": _File.CHECKPOINT,
    "optim/optimizer.py": _File.OPTIMIZER,
    "distributed/tensor/_sharding_prop.py": _File.INTERNAL,
    "_dynamo/convert_frame.py": _File.INTERNAL,
}
_PROGRAM, _LIBRARY = _File.PROGRAM, _File.LIBRARY

_OPTIMIZER = Optimizer.profile_hook_step.__code__.co_filename

Place = tuple[SourceLine | None, int | None, bool, bool]
"""The line, the innermost module call, and whether a checkpoint and whether an optimizer is running the code."""


def running_steps() -> list[FrameType]:
    """Returns the frames of the wrapper that `Optimizer` puts around each `step`, the outermost first."""
    found, frame = [], sys._getframe().f_back
    while frame is not None:
        if frame.f_code.co_name == "wrapper" and frame.f_code.co_filename == _OPTIMIZER:
            found.append(frame)
        frame = frame.f_back
    return found[::-1]


class Stack:
    def __init__(self, events: list[Event], ledger: Ledger) -> None:
        self._add = events.append
        self._ledger = ledger
        self._files: dict[str, _File] = {}
        self._lines: dict[tuple[str, int], SourceLine] = {}
        self._assigned: dict[tuple[str, int], str | None] = {}
        self._modules: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._roots: dict[int, weakref.ref[Any]] = {}
        """The modules with parameters that were called, and that no known module holds."""
        self._numbers = itertools.count()
        self._searches = itertools.count()
        self._key = f"{_CALL_KEY} {id(self)}"

    def here(self) -> Place | None:
        """Returns the place of the op that is running, or None if that op is not part of the program."""
        return self._place(sys._getframe(2))

    def _place(self, frame: FrameType | None) -> Place | None:
        source, call, checkpointed, stepping, files = None, None, False, False, self._files
        while frame is not None:
            code = frame.f_code
            if code is _MODULE_CALL:
                call = self._call(frame) if call is None else call
            elif code is _BACKWARD:
                break  # The lines beyond it only started the backward pass.
            elif (kind := files.get(code.co_filename) or self._classify(frame)) is _PROGRAM:
                source = source or self._lines.get((code.co_filename, frame.f_lineno)) or self._line(frame)
            elif kind is not _LIBRARY:
                if kind is _File.INTERNAL:
                    return None
                checkpointed |= kind is _File.CHECKPOINT
                stepping |= kind is _File.OPTIMIZER
            if call is not None and source is not None:
                break
            frame = frame.f_back
        return source, call, checkpointed, stepping

    def assigned_name(self) -> str | None:
        """Returns the variable that the running line of generated code assigns to, such as `buf3`."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            kind = self._files.get(frame.f_code.co_filename) or self._classify(frame)
            if kind is _File.GENERATED:
                key = frame.f_code.co_filename, frame.f_lineno
                if key not in self._assigned:
                    found = _ASSIGNED.match(linecache.getline(*key, frame.f_globals))
                    self._assigned[key] = found[1] if found else None
                return self._assigned[key]
            frame = frame.f_back
        return None

    def _classify(self, frame: FrameType) -> _File:
        file = frame.f_code.co_filename
        if file.startswith(_TORCH):
            kind = _TORCH_FILES.get(file.removeprefix(_TORCH).replace(os.sep, "/"), _LIBRARY)
        elif is_generated(frame):
            kind = _File.GENERATED
        elif file.startswith("<"):
            kind = _PROGRAM if frame.f_globals.get("__name__") == "__main__" else _LIBRARY
        else:
            kind = _LIBRARY if is_standard_library(file) or is_ours(file) else _PROGRAM
        self._files[file] = kind
        if kind is _PROGRAM and _GENERIC_STREAMS.search("".join(linecache.getlines(file))):
            self._add(SyncsUnseen())
        return kind

    def _line(self, frame: FrameType) -> SourceLine:
        return self._lines.setdefault((frame.f_code.co_filename, frame.f_lineno), source_line(frame, frame.f_lineno))

    def _call(self, frame: FrameType) -> int | None:
        # The number is left among the frame's locals: keeping the frame would keep the call's arguments alive.
        variables = frame.f_locals
        if self._key not in variables:
            parent = place[1] if (place := self._place(frame.f_back)) else None
            module = self._number(variables["self"], parent)
            call = parent if module is None else next(self._numbers)
            if module is not None and call is not None:
                given = (self._ledger.find(one) for one in tensors_in((variables["args"], variables["kwargs"])))
                inputs = list(dict.fromkeys(held.name for held in given if held is not None))
                self._add(ModuleCalled(call, module, parent, inputs))
            variables[self._key] = call
        number: int | None = variables[self._key]
        return number

    def _known(self, module: Any) -> int | None:
        reference, number = self._modules.get(id(module), (None, None))
        return number if reference is not None and reference() is module else None

    def _number(self, module: Any, caller: int | None) -> int | None:
        """Returns None for a module that has no place in the model, such as one made for a single call."""
        if self._known(module) is None and (caller is None or next(module.parameters(), None) is not None):
            roots = len(self._roots)
            self._name(module)
            if len(self._roots) > max(roots, 1) and next(self._searches) < _MOST_SEARCHES:
                self._find_models([])
        return self._known(module)

    def _name(self, root: Any) -> None:
        top, total = None, 0
        for path, module in root.named_modules():
            number = self._known(module)
            if number is None:
                number = next(self._numbers)
                self._modules[id(module)] = weakref.ref(module), number
            top = number if top is None else top
            self._roots.pop(number, None)
            own = [one for one in module._parameters.values() if one is not None]
            size = sum(one.numel() for one in own if not torch.nn.parameter.is_lazy(one))
            total += size
            spelled = ".".join(word for word in path.split(".") if word not in PLUMBING)
            kind = type(module)
            self._add(ModuleNamed(number, f"{kind.__module__}.{kind.__qualname__}", top, spelled, size))
            for parameter in own:
                self._ledger.mark(parameter, Use.PARAMETER, number)
        if total and top is not None:
            self._roots[top] = weakref.ref(root)

    def owners(self, parameters: list[Any]) -> dict[int, int]:
        """Returns, by the id of each parameter of the program's models, the number of the module that holds it."""
        found = self._owners()
        if not all(id(parameter) in found for parameter in parameters):
            self._find_models(parameters)
            found = self._owners()
        return found

    def _owners(self) -> dict[int, int]:
        modules = ((reference(), number) for reference, number in list(self._modules.values()))
        return {
            id(one): number for module, number in modules if module is not None for one in module._parameters.values()
        }

    def _find_models(self, parameters: list[Any]) -> None:
        """Names the modules that hold those called, or these parameters, but were not seen to be called themselves.

        That is so after `model.forward(x)` or `model.generate()`, and inside a compiled function.
        """
        modules = [one for one in instances(torch.nn.Module) if "_modules" in vars(one)]
        modules = [one for one in modules if not isinstance(one, torch.fx.GraphModule)]
        held = {id(child) for module in modules for child in module._modules.values()}
        wanted = {id(reference()) for reference in self._roots.values()} | set(map(id, parameters))
        for top in modules:
            if id(top) not in held and not wanted.isdisjoint(map(id, (*top.modules(), *top.parameters()))):
                self._name(top)
