"""Real dumps of one program, which make_dumps.py made."""

import json
import tarfile
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from fxlens.readers import read_sources
from fxlens.readers.source import Source

ARCHIVE = Path(__file__).parent / "dump_data" / "dumps.tar.xz"


@cache
def files():
    with tarfile.open(ARCHIVE) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def dump(*marks):
    """The text of the one file whose path has all the marks."""
    [content] = [content for name, content in files().items() if all(mark in name for mark in marks)]
    return content.decode()


def truth():
    """What Inductor's live objects said: for the forward, the backward and the inference graph."""
    return json.loads(dump("truth.json"))


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(content, name="input.txt"):
    return read_sources([Source.from_bytes(name, content if isinstance(content, bytes) else content.encode())])


def substance(bundle):
    """The graphs without what depends on where they were found."""
    return [replace(graph, name="", file=None, origin="", rank=None, compile_id=None) for graph in bundle.graphs]
