"""The .fxl file: a bundle as gzipped JSON."""

import gzip
import os
from pathlib import Path

import msgspec

from fxlens.model import Bundle, Graph

VERSION = 1


class _File(msgspec.Struct):
    format: str
    version: int
    bundle: Bundle


def dumps(bundle: Bundle) -> bytes:
    return gzip.compress(msgspec.json.encode(_File("fxlens", VERSION, bundle)), compresslevel=3, mtime=0)


def loads(data: bytes, name: str = "graph.fxl") -> Bundle:
    return msgspec.json.decode(gzip.decompress(data), type=_File).bundle


def save(graphs: Bundle | Graph, path: str | os.PathLike[str]) -> None:
    Path(path).write_bytes(dumps(graphs if isinstance(graphs, Bundle) else Bundle([graphs])))


def load(*paths: str | os.PathLike[str]) -> Bundle:
    from fxlens.readers import read_paths

    return read_paths([Path(path) for path in paths])
