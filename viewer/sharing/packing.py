"""Turns an upload into the bytes that a share stores. A server runs these functions in its capped child."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from fxlens import fxl
from fxlens.model import Bundle
from fxlens.settings import Settings, apply_settings
from viewer.opening_jobs import Uploaded, read
from viewer.sharing.privacy import without_source


def pack(bundle: Bundle, leave_out_source: bool) -> bytes:
    return fxl.dumps(without_source(bundle) if leave_out_source else bundle)


def pack_files(
    files: Sequence[Path] | Sequence[Uploaded], settings: Settings, leave_out_source: bool
) -> tuple[str, bytes]:
    """A title and the bytes. Wrong settings are refused now, rather than in front of a reviewer."""
    bundle = read(files)
    apply_settings(bundle, settings)
    return title_of(bundle), pack(bundle, leave_out_source)


def title_of(bundle: Bundle) -> str:
    return PurePath(bundle.name).name or bundle.graphs[0].name
