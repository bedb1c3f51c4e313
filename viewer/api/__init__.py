"""`check`, `diff`, `order`, `plan` and `repro` as Python functions, and `check_pass` for a test suite.

Users reach them as `fxlens.check` and so on, and the commands of the same names call them.
"""

import importlib
from typing import TYPE_CHECKING

from viewer import NEEDS_FULL_INSTALL, is_fully_installed

if not is_fully_installed():
    raise ImportError(f"Each of fxlens.check, diff, order, plan and repro {NEEDS_FULL_INSTALL}")

if TYPE_CHECKING:
    from viewer.api.checking import check as check
    from viewer.api.checking_passes import PassBroke as PassBroke
    from viewer.api.checking_passes import check_pass as check_pass
    from viewer.api.comparing import Comparison as Comparison
    from viewer.api.comparing import diff as diff
    from viewer.api.ordering import OrderedGraph as OrderedGraph
    from viewer.api.ordering import order as order
    from viewer.api.planning import Planned as Planned
    from viewer.api.planning import plan as plan
    from viewer.api.reproducing import Reproduction as Reproduction
    from viewer.api.reproducing import repro as repro
    from viewer.report.outcome import Outcome as Outcome

_HOMES = {
    "check": "viewer.api.checking",
    "PassBroke": "viewer.api.checking_passes",
    "check_pass": "viewer.api.checking_passes",
    "Comparison": "viewer.api.comparing",
    "diff": "viewer.api.comparing",
    "OrderedGraph": "viewer.api.ordering",
    "order": "viewer.api.ordering",
    "Planned": "viewer.api.planning",
    "plan": "viewer.api.planning",
    "Reproduction": "viewer.api.reproducing",
    "repro": "viewer.api.reproducing",
    "Outcome": "viewer.report.outcome",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    """Imports only what is asked for, so that `fxlens check` does not wait for the planners' numpy."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
