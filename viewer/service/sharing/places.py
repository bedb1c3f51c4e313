"""Names for a bundle's graphs that hold from one revision to the next, where positions and file names do not."""

from collections import Counter

from viewer.service.document import Document


def graph_keys(document: Document) -> list[str]:
    """Returns a key for each graph. Shares store these, so their form must not change."""

    def keys() -> list[str]:
        seen: Counter[str] = Counter()
        found = []
        for graph in document.bundle.graphs:
            facts = (graph.kind, graph.stage, graph.phase, graph.rank, graph.compile_id, graph.after_pass)
            key = "|".join("" if fact is None else ascii(str(fact))[1:-1][:100] for fact in facts)
            found.append(f"{key}|{seen[key]}")
            seen[key] += 1
        return found

    return document.cached("graph keys", keys)


def position_of(document: Document, key: str) -> int | None:
    positions = document.cached("graph positions", lambda: {key: at for at, key in enumerate(graph_keys(document))})
    return positions.get(key)
