"""Names for findings that stay the same from one analysis to the next."""

import hashlib

from planners.findings import Finding


def finding_key(finding: Finding) -> str:
    """The rule and a digest of where it fired. It is unique within one graph."""
    place = "\n".join([*finding.subgraph, "", *sorted(finding.nodes), "", *map(str, finding.graphs)])
    return f"{finding.rule}-{hashlib.sha256(place.encode(errors='replace')).hexdigest()[:10]}"
