"""`check`, `diff`, `order`, `plan` and `repro` as Python functions, and `check_pass` for a test suite.

Users reach them as `fxlens.check` and so on, and the commands of the same names call them.
"""

from viewer import NEEDS_FULL_INSTALL, is_fully_installed

if not is_fully_installed():
    raise ImportError(f"Each of fxlens.check, diff, order, plan and repro {NEEDS_FULL_INSTALL}")

from viewer.api.checking import check
from viewer.api.checking_passes import PassBroke, check_pass
from viewer.api.comparing import Comparison, diff
from viewer.api.ordering import OrderedGraph, order
from viewer.api.planning import Planned, plan
from viewer.api.reproducing import Reproduction, repro
from viewer.report.outcome import Outcome

__all__ = [
    "Comparison",
    "OrderedGraph",
    "Outcome",
    "PassBroke",
    "Planned",
    "Reproduction",
    "check",
    "check_pass",
    "diff",
    "order",
    "plan",
    "repro",
]
