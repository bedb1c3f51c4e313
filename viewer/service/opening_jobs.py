"""The part of opening an upload that runs in the capped child process."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from fxlens.limits import collector_paused
from fxlens.model import Bundle
from fxlens.model.notes import decode_note, encode_note
from fxlens.settings import Settings, apply_settings
from planners.analysis import PassOutcome, run_passes


class Packed(msgspec.Struct):
    """A bundle as JSON, which crosses between processes several times faster than a pickle."""

    data: bytes

    @classmethod
    def of(cls, bundle: Bundle) -> "Packed":
        return cls(msgspec.json.encode(bundle, enc_hook=encode_note))

    @collector_paused()
    def unpack(self) -> Bundle:
        return msgspec.json.decode(self.data, type=Bundle, dec_hook=decode_note)


class Applied(msgspec.Struct):
    """The bundle with the settings in it, or None if there are none."""

    bundle: Packed | None


class Uploaded(msgspec.Struct):
    """A file that waits on disk under a name of our choosing."""

    name: str
    path: Path

    def open(self) -> BinaryIO:
        return self.path.open("rb")


Step = Packed | Applied | PassOutcome


def read(files: Sequence[Path] | Sequence[Uploaded]) -> Bundle:
    from fxlens.readers import read_paths, read_sources
    from fxlens.readers.source import Source

    if uploads := [file for file in files if isinstance(file, Uploaded)]:
        return read_sources([Source(file.name, file.open) for file in uploads])
    return read_paths([file for file in files if isinstance(file, Path)])


def read_and_analyse(files: Sequence[Path] | Sequence[Uploaded], settings: Settings) -> Iterator[Step]:
    bundle = read(files)
    yield Packed.of(bundle)
    yield from _analyse(bundle, settings)


def analyse_packed(packed: Packed, settings: Settings) -> Iterator[Step]:
    return _analyse(packed.unpack(), settings)


def _analyse(original: Bundle, settings: Settings) -> Iterator[Step]:
    bundle = apply_settings(original, settings)
    yield Applied(None if bundle is original else Packed.of(bundle))
    yield from run_passes(bundle)
