"""Small real graphs that ship with the app. Each is described by a TOML file beside it, in graphs/."""

from pathlib import Path
from typing import Literal

import msgspec

from fxlens.settings import Settings

GRAPHS = Path(__file__).parent / "graphs"


class Sample(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    key: str
    title: str
    about: str
    file: str
    order: int = 100
    """Its place on the start page."""
    expect: list[str] = []
    """The rules that report an error or a warning on it."""
    fixes: str | None = None
    """The key of the sample whose fault this one lacks. The start page puts it beside that one."""
    make: Literal["capture", "trace-passes", "script"] = "script"
    """How scripts/KEY.py makes it: as a program under capture, or by writing the file that it is given."""
    steps: int | None = None
    """How many whole steps a capture records."""
    settings: Settings = msgspec.field(default_factory=Settings)

    @property
    def path(self) -> Path:
        return GRAPHS / self.file


def catalogue() -> list[Sample]:
    return sorted(map(_described, GRAPHS.glob("*.toml")), key=lambda sample: (sample.order, sample.key))


def _described(file: Path) -> Sample:
    fields = {"file": f"{file.stem}.fxl", **msgspec.toml.decode(file.read_bytes()), "key": file.stem}
    return msgspec.convert(fields, Sample)
