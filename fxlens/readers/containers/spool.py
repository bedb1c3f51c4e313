"""Holds unpacked files in one nameless temporary file, so that no name from an archive reaches the disk."""

import io
import tempfile
from typing import IO, Any, BinaryIO

from fxlens.readers.source import Source

_IN_MEMORY = 8 << 20


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self.size = 0

    def append(self, data: bytes) -> None:
        self._file.seek(self.size)
        self.size += self._file.write(data)

    def source(self, name: str, start: int) -> Source:
        """Returns a source for all that was appended since the size was `start`."""
        length = self.size - start

        def open_window() -> BinaryIO:
            return io.BufferedReader(_Window(self._file, start, length))

        return Source(name, open_window)

    def close(self) -> None:
        self._file.close()


class _Window(io.RawIOBase):
    def __init__(self, file: IO[bytes], start: int, length: int) -> None:
        self._file = file
        self._start = start
        self._length = length
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (0, self._at, self._length)[whence]
        if target < 0:
            raise OSError("The position is before the start of the file")
        self._at = target
        return target

    def readall(self) -> bytes:
        return self._take(self._length)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, count: int) -> bytes:
        if self._at >= self._length:
            return b""
        self._file.seek(self._start + self._at)
        data = self._file.read(min(count, self._length - self._at))
        self._at += len(data)
        return data
