"""An opened upload: its graphs, the user's settings, and what the passes found."""

import hashlib
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fxlens.model import Bundle
from fxlens.settings import Settings, apply_settings
from planners.analysis import Analysis, analyse
from planners.completeness import Omission, omissions
from planners.findings import Finding
from planners.memory.runs.profile import RunMemory, leading_runs

_Result = TypeVar("_Result")
_CACHE_ENTRIES = 256


@dataclass(eq=False)
class Document:
    """An upload with its analysis.

    Several visitors of one link share one document, so nothing about a visitor belongs here.
    """

    original: Bundle
    """As it was read, before the settings."""
    settings: Settings
    bundle: Bundle
    analysis: Analysis
    opened_as: str = ""
    """What the user opened, such as a file's name. An .fxl file gives its bundle a name of its own."""
    _cache: OrderedDict[Hashable, Any] = field(default_factory=OrderedDict, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    @classmethod
    def analysed(cls, original: Bundle, settings: Settings | None = None) -> "Document":
        """Runs the passes in this process. A server uses `viewer.service.opening`, which runs them in a child."""
        settings = settings or Settings()
        bundle = apply_settings(original, settings)
        return cls(original, settings, bundle, analyse(bundle))

    def omissions(self) -> list[Omission]:
        """Lists what was not read or compared, as far as the analysis has got."""
        key = ("omissions", len(self.analysis.passes), self.analysis.stopped)
        return self.cached(key, lambda: omissions(self.bundle, self.analysis))

    def leading_runs(self) -> dict[int, RunMemory]:
        """Returns the memory of the one run that is reported for each rank, by its position in the bundle."""
        memories = [part.run_memory for part in self.analysis.graphs]
        return {at: memory for at in leading_runs(self.bundle.graphs, memories).values() if (memory := memories[at])}

    def cached(self, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        """Computes a result once and keeps the most recently used ones, so that a click repeats no work."""
        with self._lock:
            if key in self._cache:
                self._cache.move_to_end(key)
                known: _Result = self._cache[key]
                return known
        result = compute()
        with self._lock:
            self._cache[key] = result
            if len(self._cache) > _CACHE_ENTRIES:
                self._cache.popitem(last=False)
        return result


def finding_key(finding: Finding) -> str:
    """Returns a key that is unique within one graph: the finding's rule and a digest of where it fired."""
    place = "\n".join([*finding.subgraph, "", *sorted(finding.nodes), "", *map(str, finding.graphs)])
    if not finding.nodes:  # Only their ranks and lines tell such findings apart.
        place += "".join(f"\n{each}" for each in (*finding.ranks, *finding.sources))
    return f"{finding.rule}-{hashlib.sha256(place.encode(errors='replace')).hexdigest()[:10]}"


def graph_keys(document: Document) -> list[str]:
    """Returns a key for each graph that holds from one revision to the next, as positions and file names do not.

    Shares store these keys, so their form must not change.
    """

    def keys() -> list[str]:
        seen: Counter[str] = Counter()
        found = []
        for graph in document.bundle.graphs:
            key = "|".join("" if fact is None else ascii(str(fact))[1:-1][:100] for fact in graph.identity.slot)
            found.append(f"{key}|{seen[key]}")
            seen[key] += 1
        return found

    return document.cached("graph keys", keys)


def position_of(document: Document, key: str) -> int | None:
    positions = document.cached("graph positions", lambda: {key: at for at, key in enumerate(graph_keys(document))})
    return positions.get(key)
