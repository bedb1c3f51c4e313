"""A file of known findings, which a check then leaves out."""

import json
from collections import Counter
from pathlib import Path

import msgspec

from fxlens.errors import Unreadable
from fxlens.model import Graph
from planners.findings import Finding

_FORMAT = "fxlens-baseline"
_VERSION = 1
_LARGEST = 64 << 20


class Known(msgspec.Struct, frozen=True, omit_defaults=True):
    """A finding in a baseline. It holds no file name, graph name or message, because those change from run to run."""

    rule: str
    nodes: tuple[str, ...] = ()
    subgraph: tuple[str, ...] = ()
    stage: str | None = None
    phase: str | None = None
    rank: int | None = None

    @classmethod
    def of(cls, graph: Graph, finding: Finding) -> "Known":
        return cls(finding.rule, tuple(sorted(finding.nodes)), finding.subgraph, graph.stage, graph.phase, graph.rank)


class _File(msgspec.Struct):
    format: str
    version: int
    findings: list[Known]


def baseline_text(known: list[Known]) -> str:
    """Formats a baseline with one finding a line, sorted, so that it diffs well."""
    lines = ",\n".join(sorted(f"  {json.dumps(msgspec.to_builtins(entry))}" for entry in known))
    return f'{{"format": "{_FORMAT}", "version": {_VERSION}, "findings": [\n{lines}\n]}}\n'


def read_baseline(path: Path) -> Counter[Known]:
    try:
        with path.open("rb") as stream:
            # The json module copes with a BOM and with UTF-16.
            file = msgspec.convert(json.loads(stream.read(_LARGEST)), _File)
    except OSError as error:
        raise Unreadable(str(path), f"{error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise Unreadable(str(path), f"this is not a baseline ({error}). Make one with --write-baseline.") from error
    if (file.format, file.version) != (_FORMAT, _VERSION):
        raise Unreadable(str(path), f"this is not a baseline of version {_VERSION}. Make one with --write-baseline.")
    return Counter(Known(k.rule, tuple(sorted(k.nodes)), k.subgraph, k.stage, k.phase, k.rank) for k in file.findings)
