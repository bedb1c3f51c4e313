"""What a pass reports."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from inspect import cleandoc
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from fxlens.model import SourceLine


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"

    @property
    def order(self) -> int:
        """The worst sorts first."""
        return list(Severity).index(self)


class MarkedEdge(Struct, frozen=True):
    """An edge to highlight, between two nodes. It need not be an edge of the graph: a missing sync is not."""

    producer: str
    user: str
    label: str = ""


class Finding(Struct, omit_defaults=True):
    rule: str
    severity: Severity
    nodes: list[str]
    message: str
    """One sentence on what is wrong. Like every text here it is plain, not Markdown."""
    evidence: list[str] = []
    fix: str = ""
    edges: list[MarkedEdge] = []
    subgraph: tuple[str, ...] = ()
    """The keys that lead from the graph to the subgraph that holds `nodes`."""
    graphs: list[int] = []
    """For a finding that spans graphs: their places in the bundle. The first holds `nodes`."""
    ranks: list[int] = []
    """The ranks to look at. Those that only wait for them are not among them."""
    sources: list[SourceLine] = []
    """Lines of the user's code that no node stands for, such as where a stalled rank is."""


def in_subgraph(path: tuple[str, ...], findings: Iterable[Finding]) -> list[Finding]:
    """A rule sees one body, and does not know where that lies in the graph."""
    return [replace(finding, subgraph=path) for finding in findings]


class NotChecked(Struct):
    """A pass lacked its facts. `reason` says what to upload or type in."""

    pass_name: str
    reason: str
    subject: str | None = None
    """What went unchecked, if that is one whole job of a pass that has several."""


class PassResult(Struct):
    findings: list[Finding] = []
    not_checked: list[NotChecked] = []
    details: Any = None
    """The pass's own tables, as picklable data free of torch objects."""


class Rule(Struct, frozen=True):
    name: str
    severity: Severity
    help: str


RULES: dict[str, Rule] = {}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def rule(name: str, severity: Severity) -> Callable[[_Function], _Function]:
    """Registers a rule. The function's docstring is the help that users see."""

    def register(function: _Function) -> _Function:
        RULES[name] = Rule(name, severity, cleandoc(function.__doc__ or ""))
        return function

    return register
