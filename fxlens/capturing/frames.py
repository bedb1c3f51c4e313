"""Tells whose code a running frame belongs to. `fxlens.model.stacks` does that for stacks that were saved elsewhere."""

import linecache
import os
import sysconfig
from types import FrameType

from fxlens.model import SourceLine

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_LONGEST_CODE = 300


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def is_installed(file: str) -> bool:
    """Whether a file is in site-packages, or in dist-packages as on Debian and in NVIDIA's containers."""
    return "site-packages" in file or "dist-packages" in file


def is_standard_library(file: str) -> bool:
    return file.startswith("<frozen") or (file.startswith(_STANDARD_LIBRARY) and not is_installed(file))


def is_generated(frame: FrameType) -> bool:
    """Whether a frame runs the code of a GraphModule, or a wrapper that Inductor generated."""
    return frame.f_code.co_filename.startswith("<eval_with_key>") or "empty_strided_cpu" in frame.f_globals


def source_line(frame: FrameType, line: int) -> SourceLine:
    file = frame.f_code.co_filename
    code = linecache.getline(file, line or 0).strip()[:_LONGEST_CODE]
    return SourceLine(file, line, frame.f_code.co_name, code or None)
