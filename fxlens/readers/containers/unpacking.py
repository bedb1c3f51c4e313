"""Opens folders and archives, down to the plain files in them."""

import errno
import importlib
import io
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.readers.containers.spool import Spool
from fxlens.readers.source import Source
from fxlens.readers.text.decoding import is_binary

_COMPRESSORS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY&SY": "bz2", rb"\xfd7zXZ\0": "lzma"}
_UNSUPPORTED = {
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"7z\xbc\xaf": "7-Zip",
    b"Rar!\x1a": "RAR",
    b"\x04\x22\x4d\x18": "LZ4",
}
_COMPRESSED_SUFFIX = re.compile(r"(?<=[^/])\.(?:gz|bz2|xz)$", re.IGNORECASE)
_LITTER = re.compile(r"(?:^|/)(?:__MACOSX|__pycache__|\.git|\.DS_Store|\._[^/]*)(?:/|$)")
_CHUNK = 1 << 20


@dataclass
class File:
    source: Source
    named: bool
    """The user named this very file, and not a folder or an archive around it."""
    cut_off: bool = False
    """It is the first part of a compressed file whose end is missing."""
    fault: Unreadable | None = None

    @cached_property
    def place(self) -> tuple[str, str]:
        """The file's folder and its name, without the suffix that compressing it added."""
        folder, _, name = _COMPRESSED_SUFFIX.sub("", self.source.name.replace("\\", "/")).rpartition("/")
        return folder or ".", name


class Unpacker:
    """Counts what one upload unpacks to. Its files can be read until it is closed."""

    def __init__(self) -> None:
        self._spool = Spool()
        self._entries = 0
        self._outermost = ""
        self._packed_bytes = 0

    def close(self) -> None:
        self._spool.close()

    def files_at(self, path: Path) -> list[File]:
        name = _printable(str(path))
        try:
            mode = path.stat().st_mode
            if stat.S_ISDIR(mode):
                self._outermost = name
                return [inner for file in list(self._walk(path)) for inner in self._outer(file)]
            if stat.S_ISREG(mode):
                return self.files_in(_on_disk(path))
            with path.open("rb") as pipe:
                return self.files_in(self._spooled_pipe(name, pipe))
        except FileNotFoundError as error:
            raise Unreadable(name, "there is no such file or folder.") from error
        except OSError as error:
            raise Unreadable(name, f"it cannot be opened: {error.strerror or error}.") from error

    def files_in(self, source: Source) -> list[File]:
        self._outermost = source.name
        self._count()
        return self._outer(File(source, named=True))

    def files_among(self, folder: str, sources: list[Source]) -> list[File]:
        """Unpacks a folder that arrives as a list of its files."""
        self._outermost = folder
        self._count(len(sources))
        wanted = (source for source in sources if not _LITTER.search(source.name))
        return [file for source in wanted for file in self._outer(File(source, named=False))]

    def _spooled_pipe(self, name: str, pipe: IO[bytes]) -> Source:
        start = self._spool.size
        while chunk := pipe.read(_CHUNK):
            self._spool.append(chunk)
            limits.TEXT.check(name, self._spool.size - start)
        return self._spool.source(name, start)

    def _walk(self, root: Path) -> Iterator[File]:
        """Yields a folder's files.

        Links to files are followed, since caches are made of them. Links to folders are not, since they can loop. One
        that leads out of `root` is reported, because the files behind it are then not read.
        """
        pending, real_root = [root], root.resolve()
        while pending:
            folder = pending.pop()
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        self._count()
                        if _LITTER.match(entry.name):
                            continue
                        path = folder / entry.name
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(path)
                        elif os.path.isfile(path):
                            yield File(_on_disk(path), named=False)
                        elif os.path.isdir(path) and not path.resolve().is_relative_to(real_root):
                            yield _unopened(
                                path, "it is a link to another folder; open that folder to have its files read."
                            )
            except OSError as error:
                if folder == root:
                    raise
                yield _unopened(folder, f"it cannot be opened: {error.strerror}.")

    def _outer(self, file: File) -> list[File]:
        try:
            self._packed_bytes += file.source.size
        except OSError as error:
            return [replace(file, fault=Unreadable(file.source.name, f"it cannot be opened: {error.strerror}."))]
        return self._unpacked(file, depth=0)

    def _unpacked(self, file: File, depth: int) -> list[File]:
        try:
            inside = self._contents(file)
        except (limits.OverLimit, MemoryError):
            raise
        except Unreadable as error:
            return [replace(file, fault=error)]
        except Exception as error:  # Each archive module has errors of its own, and lets others through.
            full = isinstance(error, OSError) and error.strerror and error.errno != errno.EINVAL
            cause = f"it cannot be unpacked: {error}." if full else "this archive is cut off or damaged."
            return [replace(file, fault=Unreadable(file.source.name, cause))]
        if inside is None:
            return [file]
        limits.ARCHIVE_DEPTH.check(self._outermost, depth + 1)
        return [leaf for member in inside for leaf in self._unpacked(member, depth + 1)]

    def _contents(self, file: File) -> list[File] | None:
        """Returns the files in an archive, or None if `file` is not an archive."""
        head = file.source.head
        for magic, module in _COMPRESSORS.items():
            if re.match(magic, head):
                return [self._decompressed(file, module)]
        if head[257:262] == b"ustar" and b"\0" in head[:257]:
            return self._tar_members(file.source)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return self._zip_members(file.source)
        for magic, kind in _UNSUPPORTED.items():
            if head.startswith(magic):
                raise Unreadable(file.source.name, f"fxlens does not open {kind} files; unpack it first.")
        return None

    def _decompressed(self, file: File, module: str) -> File:
        name = file.source.name
        start = self._spool.size
        with file.source.open() as packed, importlib.import_module(module).open(packed) as stream:
            try:
                head = stream.peek(512)[:512]
                is_text = len(head) == 512 and b"\0" not in head and not is_binary(head)
                while chunk := stream.read1(_CHUNK):  # `read` would drop what it holds when the stream breaks off.
                    self._add(chunk)
                    # Judged as it goes, a bomb or an endless text is refused early.
                    limits.check_unpacked(self._outermost, packed.tell(), self._spool.size - start)
                    if is_text:
                        limits.TEXT.check(name, self._spool.size - start)
            except EOFError:
                return replace(file, source=self._spool.source(name, start), cut_off=True)
        return replace(file, source=self._spool.source(name, start))

    def _zip_members(self, source: Source) -> list[File] | None:
        import zipfile

        with source.open() as stream:
            self._check_zip_directory(stream)
            try:
                archive = zipfile.ZipFile(stream)
            except zipfile.BadZipFile as error:
                raise Unreadable(source.name, "this zip, torch.save or .pt2 file is cut off or damaged.") from error
            if _is_pytorch_archive(archive.namelist()):
                return None
            self._count(len(archive.infolist()))
            wanted = [
                member
                for member in archive.infolist()
                if not (member.is_dir() or stat.S_ISLNK(member.external_attr >> 16) or _LITTER.search(member.filename))
            ]
            if any(member.flag_bits & 1 for member in wanted):
                raise Unreadable(source.name, "this zip file needs a password; unpack it first.")
            self._check_size(sum(member.file_size for member in wanted))
            files = []
            for member in wanted:
                # zipfile inflates these two kinds without a bound on the memory that one read takes.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise Unreadable(source.name, "this zip file is packed with a rare method; unpack it first.")
                with archive.open(member) as content:
                    files.append(File(self._spooled(_member_name(source, member.filename), content), named=False))
            return files

    def _check_zip_directory(self, stream: IO[bytes]) -> None:
        """Refuses a zip with too many members before zipfile loads its whole directory.

        Only a zip with so long a directory has a ZIP64 record.
        """
        stream.seek(max(0, stream.seek(0, io.SEEK_END) - 98))
        record = stream.read()
        if record.startswith(b"PK\x06\x06"):
            limits.FILES.check(self._outermost, int.from_bytes(record[32:40], "little") / 4)

    def _tar_members(self, source: Source) -> list[File]:
        import tarfile

        files = []
        with source.open() as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                self._count()
                if member.isfile() and not _LITTER.search(member.name) and (content := archive.extractfile(member)):
                    self._check_size(member.size)
                    files.append(File(self._spooled(_member_name(source, member.name), content), named=False))
            # tarfile takes a missing or damaged header for the end, which is really marked by zeros.
            stream.seek(archive.offset)
            if stream.read(512) != bytes(512):
                raise tarfile.ReadError
        return files

    def _spooled(self, name: str, stream: IO[bytes]) -> Source:
        start = self._spool.size
        while chunk := stream.read(_CHUNK):
            self._add(chunk)
        return self._spool.source(name, start)

    def _add(self, chunk: bytes) -> None:
        self._check_size(len(chunk))
        self._spool.append(chunk)

    def _check_size(self, coming: int) -> None:
        limits.check_unpacked(self._outermost, self._packed_bytes, self._spool.size + coming)

    def _count(self, entries: int = 1) -> None:
        self._entries += entries
        limits.FILES.check(self._outermost, self._entries)


def _on_disk(path: Path) -> Source:
    return Source(_printable(str(path)), lambda: path.open("rb"))


def _unopened(path: Path, cause: str) -> File:
    name = _printable(str(path))
    return File(Source.from_bytes(name, b""), named=False, fault=Unreadable(name, cause))


def _is_pytorch_archive(names: list[str]) -> bool:
    inner = {name.partition("/")[2] for name in names}
    saved = "data.pkl" in inner and not inner.isdisjoint(["version", ".data/version"])
    return saved or "archive_format" in inner or "serialized_exported_program.json" in {*names, *inner}


def _member_name(archive: Source, member: str) -> str:
    parts = [part for part in re.split(r"[/\\]", member[-1000:]) if part not in ("", ".", "..")]
    return _printable("/".join([archive.name, *parts]))


def _printable(name: str) -> str:
    return name if name.isprintable() else "".join(letter if letter.isprintable() else "?" for letter in name)
