"""`repro` as a function: which finding to take, and the smallest graph that still shows it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fxlens.errors import Unreadable
from fxlens.fxl import loads
from fxlens.model import Bundle
from fxlens.settings import Settings
from fxlens.wording import listed
from planners.findings import Finding
from viewer.api.inputs import Input, chosen_graphs, document_of, name_of
from viewer.service.document import Document
from viewer.text import printable

if TYPE_CHECKING:  # The minimiser is imported on first use, so that `check` starts without it.
    from viewer.report.bug_report import ReproFiles


@dataclass
class Reproduction:
    finding: Finding
    """The finding that was cut down, as the whole graph has it."""
    files: ReproFiles
    others: list[Finding]
    """The other findings that fit the arguments, the worst first."""

    @property
    def bundle(self) -> Bundle:
        """The graphs that are left, read back from `files.graph`."""
        return loads(self.files.graph, "the repro")


def repro(
    upload: Input,
    *,
    settings: Settings | None = None,
    rule: str | None = None,
    node: str | None = None,
    graph: str | int | None = None,
    anonymise: bool = False,
) -> Reproduction:
    """Cuts a graph down to the fewest nodes that still show a finding, as `fxlens repro` does. It writes no file.

    It takes the worst finding that fits `rule`, `node` and `graph`.
    """
    from viewer.report.bug_report import make_repro

    document = document_of(upload, settings)
    graphs = chosen_graphs(document.bundle, "--graph", graph)
    (position, finding), *others = _candidates(document, name_of(upload), graphs, rule, node)
    files = make_repro(document.bundle, document.analysis, position, finding, anonymise)
    return Reproduction(finding, files, [other for _, other in others])


def _candidates(
    document: Document, subject: str, graphs: list[int], rule: str | None, node: str | None
) -> list[tuple[int, Finding]]:
    analysis = document.analysis
    placed = [(at, finding) for at in graphs for finding in analysis.graphs[at].findings]
    placed += [(found.graphs[0], found) for found in analysis.spanning.findings if set(found.graphs) & set(graphs)]
    placed = sorted((pair for pair in placed if pair[1].nodes), key=lambda pair: pair[1].severity.order)
    if not placed:
        raise Unreadable(subject, "no finding concerns a node, so there is nothing to cut down.")
    wanted = [
        (at, finding)
        for at, finding in placed
        if rule in (None, finding.rule) and (node is None or node in finding.nodes)
    ]
    if not wanted:
        known = listed(list(dict.fromkeys(f"{finding.rule} at {finding.nodes[0]}" for _, finding in placed)), 10)
        raise Unreadable(subject, printable(f"no finding fits --rule and --node. It has {known}."))
    return wanted
