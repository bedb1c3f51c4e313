"""Which frames of a Python stack are the user's."""

import re
import sys
from collections.abc import Sequence
from functools import lru_cache

from fxlens.model.identity import SourceLine

TORCH = re.compile(
    r"(?:^|-packages/|/pytorch/)torch/"
    r"|/torch/(?:_\w+|(?:amp|autograd|cuda|distributed|export|fx|nn|optim|profiler|utils)/|functional\.py)"
)
"""Matches the files of PyTorch. It is this specific because a user's folder may be called `torch` too."""
GENERATED = re.compile(r"(?:^|/)c[a-z2-7]{51}\.py$")
"""Matches the files of Inductor's generated code."""

_PLUMBING = re.compile(
    rf"{TORCH.pattern}|{GENERATED.pattern}|^<(?!string|stdin|i?python-input)|^\?\?|(?:^|/)fx_generated_"
    r"|(?:(?:^|/)lib(?:64)?/python[\d.]+t?|/Python3\d+/Lib)/(?!(?:site|dist)-packages/)|(?:^|/)fxlens/capturing/"
)
"""Matches the files of PyTorch, of the code that it generates, of the standard library and of capture itself."""
_FRAME = re.compile(r'File "([^"\n]{1,1000}+)", line (\d{1,9}), in ([^\n]++)(?:\n(?!\s*+File ")([^\n]*+))?')
_PACKAGES = {
    *("accelerate", "deepspeed", "diffusers", "einops", "flash_attn", "lightning", "lightning_fabric", "numpy", "peft"),
    *("pytorch_lightning", "timm", "torchao", "torchaudio", "torchvision", "tqdm", "transformers", "triton"),
    *(sys.stdlib_module_names - {"code", "profile", "test", "trace"}),
}
"""The profiler cuts the folders of `sys.path` off its file names, so there a package is known only by its name."""


def frames_in(trace: str) -> list[SourceLine]:
    """Parses a stack as Python prints it. The outermost frame comes first."""
    frames = _FRAME.findall(trace)
    return [SourceLine(file, int(line), name.strip(), code.strip() or None) for file, line, name, code in frames]


@lru_cache(maxsize=4096)
def innermost_user_line(stack_trace: str) -> SourceLine | None:
    """Returns the innermost frame of an FX node's stack trace that is outside PyTorch, or else the innermost of all."""
    frames = frames_in(stack_trace)
    own = [one for one in frames if not (TORCH.search(one.file.replace("\\", "/")) or "<eval_with_key>" in one.file)]
    return (own or frames)[-1] if frames else None


@lru_cache(maxsize=4096)
def is_plumbing(file: str) -> bool:
    return _PLUMBING.search(file.replace("\\", "/")) is not None


@lru_cache(maxsize=4096)
def _is_installed(file: str) -> bool:
    return "-packages" in file or file.partition("/")[0].removesuffix(".py") in _PACKAGES


def users_line(stack: Sequence[SourceLine]) -> SourceLine | None:
    """Returns the innermost frame of the user's own code, or else that of a library other than PyTorch."""
    frames = [frame for frame in stack if not is_plumbing(frame.file)]
    return next((frame for frame in frames if not _is_installed(frame.file)), frames[0] if frames else None)
