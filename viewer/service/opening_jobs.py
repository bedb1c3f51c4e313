"""The part of opening an upload that runs in the capped child process."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from fxlens.model import Arg, Bundle
from fxlens.settings import Settings, apply_settings
from planners.analysis import PassOutcome, run_passes
from viewer.service.transport import Packed, batches_of, holding

_LARGE = 50_000
"""An upload with more nodes than this leaves the worker holding so much that it would be replaced anyway."""


class Batch(msgspec.Struct):
    """Some nodes of a large upload, which the server unpacks while the worker packs the next."""

    graph: int
    nodes: bytes


class Applied(msgspec.Struct):
    """What the settings change in the bundle, or None if nothing."""

    bundle: Packed | None


class Finished(msgspec.Struct):
    """Says that the worker may be ended, which is far quicker than its freeing a large bundle."""


class Uploaded(msgspec.Struct):
    """A file that waits on disk under a name of our choosing."""

    name: str
    path: Path

    def open(self) -> BinaryIO:
        return self.path.open("rb")


Step = Batch | Packed | Applied | PassOutcome | Finished


def read(files: Sequence[Path] | Sequence[Uploaded]) -> Bundle:
    from fxlens.readers import read_paths, read_sources
    from fxlens.readers.source import Source

    if uploads := [file for file in files if isinstance(file, Uploaded)]:
        return read_sources([Source(file.name, file.open) for file in uploads])
    return read_paths([file for file in files if isinstance(file, Path)])


def read_and_analyse(files: Sequence[Path] | Sequence[Uploaded], settings: Settings) -> Iterator[Step]:
    bundle = read(files)
    if node_count(bundle) > _LARGE:
        yield from (Batch(at, nodes) for at, graph in enumerate(bundle.graphs) for nodes in batches_of(graph))
        yield Packed.of(bundle, holding([graph.nodes for graph in bundle.graphs]))
        _share_empty_keywords(bundle)
    else:
        yield Packed.of(bundle)
    yield from _analyse(bundle, settings)


def _share_empty_keywords(bundle: Bundle) -> None:
    """Makes room for what the passes derive. None of them changes a node."""
    empty: dict[str, Arg] = {}
    for graph in bundle.graphs:
        for node in graph.nodes:
            node.kwargs = node.kwargs or empty


def analyse_packed(packed: Packed, settings: Settings) -> Iterator[Step]:
    return _analyse(packed.unpack(), settings)


def _analyse(original: Bundle, settings: Settings) -> Iterator[Step]:
    bundle = apply_settings(original, settings)
    yield Applied(None if bundle is original else Packed.of(bundle, original))
    yield from run_passes(bundle)
    if node_count(bundle) > _LARGE:
        yield Finished()


def node_count(bundle: Bundle) -> int:
    return sum(len(graph.nodes) for graph in bundle.graphs)
