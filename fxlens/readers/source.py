"""One file of an upload, as a reader sees it."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

from fxlens import limits
from fxlens.readers.text import decoding, envelopes
from fxlens.readers.text.passages import Passage, passages_of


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
        return cls.from_bytes(name, text.encode(errors="replace"))

    @classmethod
    def from_clean_text(cls, name: str, text: str) -> "Source":
        """Makes a source from a piece of a file that was already decoded and cleaned."""
        source = cls(name, lambda: io.BytesIO(text.encode(errors="replace")))
        vars(source).update(head=text[:4096].encode(errors="replace"), decoded=text, text=text)
        return source

    @cached_property
    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(4096)

    @cached_property
    def size(self) -> int:
        with self.open() as stream:
            return stream.seek(0, io.SEEK_END)

    @cached_property
    def decoded(self) -> str:
        """The text with plain newlines and no colour codes, but with its log prefixes. It is empty if binary."""
        if decoding.is_binary(self.head):
            return ""
        limits.TEXT.check(self.name, self.size)
        with self.open() as stream:
            text = decoding.decode(stream.read())
        limits.LINES.check(self.name, text.count("\n"))
        if (inner := envelopes.unwrapped(text, self.name)) is not text:
            limits.LINES.check(self.name, inner.count("\n"))
        return inner

    @cached_property
    def passages(self) -> list[Passage]:
        return passages_of(self.decoded)

    @cached_property
    def text(self) -> str:
        """The text with plain newlines and no colour codes or log prefixes. It is empty for a binary file."""
        return "".join(passage.text for passage in self.passages)

    @property
    def is_json_object(self) -> bool:
        """Whether the text starts like a JSON object."""
        return re.match(r"\s*\{", self.text) is not None
