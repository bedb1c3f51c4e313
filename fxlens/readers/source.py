"""One file of an upload, as a reader sees it."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO


@dataclass
class Source:
    name: str
    """Its path within the upload."""
    open: Callable[[], BinaryIO]
    """Gives a new seekable stream, so that a reader can skip weights without loading them."""

    @classmethod
    def from_bytes(cls, name: str, data: bytes) -> "Source":
        return cls(name, lambda: io.BytesIO(data))

    @classmethod
    def from_text(cls, name: str, text: str) -> "Source":
        return cls.from_bytes(name, text.encode())

    @cached_property
    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(4096)

    @cached_property
    def text(self) -> str:
        """Decoded, with plain newlines and no colour codes or log prefixes. Empty for a binary file."""
        if self.head.startswith((b"\x80", b"PK\x03\x04")):
            return ""
        with self.open() as stream:
            return stream.read().decode(errors="replace")
