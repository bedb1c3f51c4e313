"""The zip files that PyTorch writes, which are read member by member and never unpacked."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from fxlens.errors import Unreadable
from fxlens.readers.source import Source

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError, ValueError)


@contextmanager
def opened(source: Source) -> Iterator[zipfile.ZipFile]:
    try:
        with source.open() as stream, zipfile.ZipFile(stream) as archive:
            # In a file that is cut off, the last directory may be that of a zip stored inside it.
            if min((member.header_offset for member in archive.infolist()), default=0):
                raise zipfile.BadZipFile
            yield archive
    except _DAMAGE:
        raise Unreadable(source.name, "this PyTorch archive is cut off or damaged.") from None


def member_names(source: Source) -> list[str] | None:
    """Lists a zip's members. The result is None if its directory is lost, and empty if the file is not a zip."""
    if not source.head.startswith(b"PK\x03\x04"):
        return []
    try:
        with opened(source) as archive:
            return archive.namelist()
    except Unreadable:
        return None


def first_member(source: Source) -> str:
    """Returns the name in a zip's first local header, which survives when the end of the file is cut off."""
    length = int.from_bytes(source.head[26:28], "little")
    return source.head[30 : 30 + length].decode(errors="replace")


def pickle_member(names: list[str]) -> str | None:
    """Finds the pickle in a `torch.save` zip, which is one folder with a version record beside the pickle."""
    root = names[0].partition("/")[0] if names else ""
    has_version = f"{root}/version" in names or f"{root}/.data/version" in names
    is_one_folder = all(name.startswith(f"{root}/") for name in names)
    return f"{root}/data.pkl" if has_version and is_one_folder and f"{root}/data.pkl" in names else None
