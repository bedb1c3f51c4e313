"""The .fxl file: a bundle as gzipped JSON. docs/reference/fxl-format.md describes it."""

import contextlib
import glob
import os
import re
import zlib
from pathlib import Path
from typing import Any

import msgspec

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.limits import collector_paused
from fxlens.model import Bundle, Graph
from fxlens.model.identifying import identified
from fxlens.model.notes import decode_note, encode_note
from fxlens.model.old_notes import classify_notes
from fxlens.model.validation import validate

VERSION = 2

_FORMAT = "fxlens"
_SIGNATURE = re.compile(rb'"format"\s*:\s*"fxlens"|"bundle"\s*:\s*\{\s*"(?:graphs|name|notes)"')
"""Matches the start of the JSON, also after a tool such as `jq -S` has put its keys in another order."""
_GZIP = zlib.MAX_WBITS | 16
_STEP = 1 << 14  # Packed bytes at a time. They unpack to 17 MiB at most.


class _Header(msgspec.Struct):
    format: str
    version: int


class _File(_Header):
    bundle: Bundle


def dumps(bundle: Bundle) -> bytes:
    file = _File(_FORMAT, VERSION, bundle)
    try:
        content = msgspec.json.encode(file, enc_hook=encode_note)
    except UnicodeEncodeError:
        # A path that is not UTF-8 reaches Python with lone surrogates, which JSON cannot hold.
        import json

        fields = msgspec.to_builtins(file, enc_hook=encode_note)
        content = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
    return zlib.compress(content, level=3, wbits=_GZIP)


def loads(data: bytes, name: str = "graph.fxl") -> Bundle:
    """Returns the bundle that `data` holds, gzipped or not. Anything else raises `Unreadable`, naming `name`."""
    if not data:
        raise Unreadable(name, "the file is empty.")
    content = _unpacked(data, name) if data.startswith(b"\x1f\x8b") else data
    limits.NODES.check(name, content.count(b'"op":') / 2)  # Members of fused nodes have this key too.
    with collector_paused():
        bundle = _decoded(content, name)
        del content
        limits.GRAPHS.check(name, len(bundle.graphs))
        limits.NODES.check(name, sum(validate(graph, name) for graph in bundle.graphs))
        for graph in bundle.graphs:
            _share_equal_parts(graph)
        return identified(bundle)


def is_unpacked_fxl(start: bytes) -> bool:
    return start.lstrip().startswith(b"{") and _SIGNATURE.search(start) is not None


def write(bundle: Bundle, path: str | os.PathLike[str]) -> None:
    """Writes an .fxl file. A file that is already at `path` is replaced only once the new one is complete."""
    write_whole(Path(path), dumps(bundle))


def parts_folder(path: Path, pid: int) -> Path:
    """Returns the folder for the graphs of a captured process's children, which are moved to `path` at its end."""
    return path.with_name(f"{path.name}.parts-{pid}")


def parts_folders(path: Path) -> list[Path]:
    """Lists the folders of child processes' graphs that a killed or running capture has beside `path`."""
    found = path.parent.glob(f"{glob.escape(path.name)}.parts-*")
    return sorted(folder for folder in found if folder.name.rpartition("-")[2].isdecimal() and folder.is_dir())


def _unpacked(data: bytes, name: str) -> bytearray:
    inflater = zlib.decompressobj(_GZIP)
    content = bytearray()
    try:
        for at in range(0, len(data), _STEP):
            content += inflater.decompress(data[at : at + _STEP])
            limits.check_unpacked(name, at + _STEP, len(content))
            limits.TEXT.check(name, len(content))
            if inflater.eof:
                return content
    except zlib.error as error:
        raise Unreadable(name, "this .fxl file is damaged.") from error
    raise Unreadable(name, "this .fxl file is cut off.")


def _decoded(content: bytes | bytearray, name: str) -> Bundle:
    try:
        file = msgspec.json.decode(content, type=_File, dec_hook=decode_note)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        # A newer file need not fit this schema, and its version is then the cause to name.
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            _check_header(msgspec.json.decode(content, type=_Header), name)
        if not is_unpacked_fxl(bytes(content[:4096])):
            raise Unreadable(name, "this is not an .fxl file.") from error
        if isinstance(error, RecursionError):
            raise limits.NESTING.refusal(name) from error
        raise Unreadable(name, f"this .fxl file is damaged: {str(error)[:200]}.") from error
    _check_header(file, name)
    if file.version == 1:
        classify_notes(file.bundle)
    return file.bundle


def _check_header(header: _Header, name: str) -> None:
    if header.format != _FORMAT or header.version < 1:
        raise Unreadable(name, "this is not an .fxl file.")
    if header.version > VERSION:
        cause = (
            f"it is in version {header.version} of the format, and this fxlens reads up to {VERSION}; upgrade fxlens."
        )
        raise Unreadable(name, cause)


def _share_equal_parts(graph: Graph) -> None:
    """Saves memory by making equal strings and shapes one object, which JSON decodes as many."""
    seen: dict[Any, Any] = {}
    shared = seen.setdefault
    for node in graph.nodes:
        node.op = shared(node.op, node.op)
        node.target = shared(node.target, node.target)
        node.module = shared(node.module, node.module)
        node.source = shared(node.source, node.source)
        for value in node.outputs:
            value.dtype = shared(value.dtype, value.dtype)
            value.device = shared(value.device, value.device)
            value.shape = shared(value.shape, value.shape)
            value.stride = shared(value.stride, value.stride)


def write_whole(path: Path, data: bytes) -> None:
    """Writes any file so that a failure, such as a full disk, leaves the earlier one as it was."""
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        path.write_bytes(data)
        return
    target = path.resolve()
    draft = target.with_name(f".fxlens-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
