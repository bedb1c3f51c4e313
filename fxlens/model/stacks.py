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
_PACKAGES = {
    *("accelerate", "deepspeed", "diffusers", "einops", "flash_attn", "lightning", "lightning_fabric", "numpy", "peft"),
    *("pytorch_lightning", "timm", "torchao", "torchaudio", "torchvision", "tqdm", "transformers", "triton"),
    *(sys.stdlib_module_names - {"code", "profile", "test", "trace"}),
}
"""The profiler cuts the folders of `sys.path` off its file names, so there a package is known only by its name."""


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
