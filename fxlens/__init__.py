"""The graph model, the .fxl format, readers and capture: all that a training process imports.

`check`, `check_pass`, `diff`, `order`, `plan` and `repro` are offered too. They load the full install on demand.
"""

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
    from viewer.api import check as check
    from viewer.api import check_pass as check_pass
    from viewer.api import diff as diff
    from viewer.api import order as order
    from viewer.api import plan as plan
    from viewer.api import repro as repro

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
# These stay out of `__all__` and `dir`, so that `import *` and `help` work in the light install.
_OF_FULL_INSTALL = dict.fromkeys(["check", "check_pass", "diff", "order", "plan", "repro"], "viewer.api")


def __getattr__(name: str) -> Any:
    if not (home := _HOMES.get(name) or _OF_FULL_INSTALL.get(name)):
        raise AttributeError(f"module 'fxlens' has no attribute {name!r}")
    return getattr(importlib.import_module(home), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
