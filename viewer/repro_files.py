"""A repro as the files that a user takes away. The page makes them in the capped child."""

from msgspec import Struct

from fxlens import fxl
from fxlens.errors import Unreadable
from fxlens.model import Bundle
from fxlens.wording import counted
from planners.analysis import Analysis
from planners.findings import Finding
from viewer.bug_report import as_markdown


class ReproFiles(Struct):
    graph: bytes
    test: str
    report: str
    summary: str


def make_repro(bundle: Bundle, analysis: Analysis, position: int, finding: Finding, anonymous: bool) -> ReproFiles:
    from planners.repro import NoRepro, pytest_source, reproduce

    try:
        repro = reproduce(bundle, analysis, position, finding, anonymous)
    except NoRepro as error:
        raise Unreadable("No repro", str(error)) from error
    summary = f"{finding.rule}: {counted(repro.nodes_before, 'node')} cut down to {len(repro.graph.nodes):,}"
    if len(repro.bundle.graphs) > 1:
        summary += f", in {len(repro.bundle.graphs)} graphs"
    summary += "." if repro.minimal else "; the search ran out of time, so fewer may do."
    return ReproFiles(fxl.dumps(repro.bundle), pytest_source(repro), as_markdown(repro.graph, repro.finding), summary)
