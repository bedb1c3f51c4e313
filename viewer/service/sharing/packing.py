"""Turns an upload into the bytes that a share stores. A server runs these functions in its capped child."""

from collections.abc import Sequence
from pathlib import Path, PurePath

import msgspec

from fxlens import fxl
from fxlens.errors import Unreadable
from fxlens.model import Bundle
from fxlens.settings import Settings, apply_settings
from viewer.service.opening_jobs import Uploaded, read
from viewer.service.sharing.privacy import settings_without_source, without_source


def pack(bundle: Bundle, leave_out_source: bool) -> bytes:
    return fxl.dumps(without_source(bundle) if leave_out_source else bundle)


def pack_files(
    files: Sequence[Path] | Sequence[Uploaded], settings: Settings, leave_out_source: bool, inherited: bool = False
) -> tuple[str, bytes, Settings]:
    """Reads the files, and returns a title, the bytes and the settings to store.

    Wrong settings are refused now, rather than in front of a reviewer. Those `inherited` from the last revision
    are dropped instead.
    """
    _check_storable(settings)
    bundle = read(files)
    try:
        apply_settings(bundle, settings)
    except Unreadable:
        if not inherited:
            raise
        settings = Settings()
    stored = settings_without_source(settings) if leave_out_source else settings
    return title_of(bundle), pack(bundle, leave_out_source), stored


def _check_storable(settings: Settings) -> None:
    try:
        msgspec.json.encode(settings)
    except UnicodeEncodeError as error:
        raise Unreadable("The settings", f"{error.object[:50]!a} is not UTF-8 text.") from error
    for name, size in settings.dims.items():
        if not 0 <= size < 2**63:
            raise Unreadable("The settings", f"the size of {name[:50]!r} is negative or too large.")


def title_of(bundle: Bundle) -> str:
    return PurePath(bundle.name).name or bundle.graphs[0].name
