"""The graph model, the .fxl format, readers and capture: all that a training process imports."""

import importlib
from typing import TYPE_CHECKING, Any

from fxlens.errors import Unreadable

if TYPE_CHECKING:
    from fxlens.capturing.session import capture
    from fxlens.capturing.viewing import view
    from fxlens.fxl import load, save
    from fxlens.model import Bundle, Graph
    from fxlens.plan_writer import save_sharding_plan

__all__ = ["Bundle", "Graph", "Unreadable", "capture", "load", "save", "save_sharding_plan", "view"]

# Imported on first use, since every process of ours starts by importing this package.
_HOMES = {
    "Bundle": "fxlens.model",
    "Graph": "fxlens.model",
    "capture": "fxlens.capturing.session",
    "load": "fxlens.fxl",
    "save": "fxlens.fxl",
    "save_sharding_plan": "fxlens.plan_writer",
    "view": "fxlens.capturing.viewing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fxlens' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
