"""What a recorded stack says about an allocation: the user's line, the op and the phase of the step."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from fxlens.model import SourceLine
from fxlens.model.runs import StepPhase
from fxlens.model.stacks import GENERATED, TORCH, users_line

_OP = re.compile(r"at::_ops::(\w+?)(?:_[A-Z]\w*)?::call\(")
_BACKWARD_FUNCTIONS = ("_engine_run_backward", "backward", "grad")


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Site(NamedTuple):
    """Where an allocation was made."""

    target: str = ""
    source: SourceLine | None = None
    phase: StepPhase | None = None
    module: str | None = None
    makes_weights: bool = False
    """A module was being built, or moved to a device."""
    generated: SourceLine | None = None
    """The line of Inductor's generated code."""
    origin: str | None = None
    """The FX node, in a snapshot that was taken with `augment_with_fx_traces`."""


def is_python(file: str) -> bool:
    return file.endswith(".py") or file.startswith("<")


def site_of(frames: Iterable[Frame]) -> Site:
    """Reads a stack, the innermost frame first."""
    lines = []
    generated = phase = None
    target, makes_weights = "", False
    for frame in frames:
        said = _frame_site(frame)
        target = said.target or target  # The outermost op is the one that the program called.
        # A checkpoint calls modules inside backward, and a closure runs a whole step inside the optimizer.
        phase = "backward" if said.phase == "backward" else phase or said.phase
        generated = generated or said.generated
        makes_weights |= said.makes_weights
        if said.source:
            lines.append(said.source)
    return Site(target, users_line(lines), phase, None, makes_weights and not phase, generated)


@lru_cache(maxsize=65536)
def _frame_site(frame: Frame) -> Site:
    file, line, function = frame
    if not is_python(file):
        if op := _OP.match(function):
            return Site(f"aten.{op[1]}")
        return Site(phase="backward" if function.startswith("torch::autograd::Engine::") else None)
    file = file.replace("\\", "/")
    if GENERATED.search(file):
        return Site(generated=SourceLine(file.rpartition("/")[2], line, function))
    if not TORCH.search(file):
        return Site(source=SourceLine(file, line or None, function))
    if "torch/nn/modules/" in file:
        is_call = function in ("_call_impl", "forward")
        return Site(phase="forward" if is_call else None, makes_weights=function in ("__init__", "_apply"))
    if "torch/autograd/" in file and function in _BACKWARD_FUNCTIONS:
        return Site(phase="backward")
    is_step = "torch/optim/" in file and function in ("step", "wrapper") and "lr_scheduler" not in file
    return Site(phase="optimizer" if is_step else None)
