"""Which frames of a Python stack are the user's."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fxlens.model.identity import SourceLine

_PLUMBING = re.compile(
    r"(?:^|-packages/)torch/|/torch/(?:_\w+|nn/|distributed/|autograd/|utils/|fx/)|/c[a-z2-7]{51}\.py$|^<(?!string|stdin)"
    r"|^\?\?|(?:^|/)lib/python[\d.]+t?/(?!(?:site|dist)-packages/)|(?:^|/)fxlens/capturing/"
)
"""PyTorch, the code that it generates, the standard library and fxlens itself."""


@lru_cache(maxsize=4096)
def is_plumbing(file: str) -> bool:
    return _PLUMBING.search(file.replace("\\", "/")) is not None


def users_line(stack: Sequence[SourceLine]) -> SourceLine | None:
    """Returns the innermost frame of the user's own code, or else that of a library other than PyTorch."""
    frames = [frame for frame in stack if not is_plumbing(frame.file)]
    return next((frame for frame in frames if "-packages" not in frame.file), frames[0] if frames else None)
