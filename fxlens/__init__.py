"""The graph model, the .fxl format, readers and capture: all that a training process imports."""

import importlib
from typing import TYPE_CHECKING, Any

from fxlens.errors import Unreadable
from fxlens.moved import keep_old_paths

if TYPE_CHECKING:
    from fxlens.capturing.live import save
    from fxlens.capturing.session import capture
    from fxlens.capturing.sharding_plan import save_sharding_plan
    from fxlens.capturing.viewing import view
    from fxlens.model import Bundle, Graph
    from fxlens.readers import load

__all__ = ["Bundle", "Graph", "Unreadable", "capture", "load", "save", "save_sharding_plan", "view"]

keep_old_paths(__name__)

# Imported on first use, since every process of ours starts by importing this package.
_HOMES = {
    "Bundle": "fxlens.model",
    "Graph": "fxlens.model",
    "capture": "fxlens.capturing.session",
    "load": "fxlens.readers",
    "save": "fxlens.capturing.live",
    "save_sharding_plan": "fxlens.capturing.sharding_plan",
    "view": "fxlens.capturing.viewing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fxlens' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
