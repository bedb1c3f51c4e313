"""Turns an upload into what a share stores. The page, the routes and `fxlens share` all make revisions here.

A server runs these functions in its capped child.
"""

from collections.abc import Sequence
from pathlib import Path, PurePath

import msgspec
from msgspec.structs import replace

from fxlens import fxl
from fxlens.errors import Unreadable
from fxlens.model import Bundle
from fxlens.settings import Settings, apply_settings
from fxlens.wording import listed
from viewer.service.opening_jobs import Uploaded, read
from viewer.service.sharing.privacy import settings_without_source, without_source
from viewer.service.transport import Packed

_SETTINGS = {
    "dims": "sizes",
    "inputs": "input shapes",
    "graph_inputs": "input shapes of single graphs",
    "mesh": "mesh",
    "placements": "placements",
    "declare": "declarations",
}
"""The settings in the order in which they are applied, each with the name that a message gives it."""


class Prepared(msgspec.Struct):
    title: str
    data: bytes
    """An .fxl file."""
    settings: Settings
    without_source: bool
    warning: str | None = None
    """Names the earlier settings that were left out."""


def prepare(
    upload: Packed | Sequence[Path] | Sequence[Uploaded],
    typed: Settings,
    leave_out_source: bool,
    earlier: Settings | None = None,
) -> Prepared:
    """Reads an upload, and gives it the `typed` settings and, where those say nothing, the `earlier` revision's.

    Typed settings that are wrong are refused now, rather than in front of a reviewer. An earlier one that no longer
    fits is dropped, and the others stay.
    """
    _check_storable(typed)
    bundle = upload.unpack() if isinstance(upload, Packed) else read(upload)
    settings, dropped = _fitted(bundle, typed, earlier or Settings())
    prepared = pack(bundle, settings, leave_out_source)
    if dropped:
        prepared.warning = f"Some earlier settings do not fit this revision, and were left out: {listed(dropped, 5)}."
    return prepared


def pack(bundle: Bundle, settings: Settings, leave_out_source: bool) -> Prepared:
    """Packs graphs whose settings are known to fit."""
    if leave_out_source:
        bundle, settings = without_source(bundle), settings_without_source(settings)
    return Prepared(title_of(bundle), fxl.dumps(bundle), settings, leave_out_source)


def _fitted(bundle: Bundle, typed: Settings, earlier: Settings) -> tuple[Settings, list[str]]:
    everything = typed
    for name in _SETTINGS:
        everything = _inheriting(everything, earlier, name)
    if everything != typed and _fits(bundle, everything):
        return everything, []
    settings, dropped = typed, []
    for name, words in _SETTINGS.items():
        if (tried := _inheriting(settings, earlier, name)) != settings:
            if _fits(bundle, tried):
                settings = tried
            else:
                dropped.append(words)
    if settings == typed:
        apply_settings(bundle, typed)
    return settings, dropped


def _inheriting(settings: Settings, earlier: Settings, name: str) -> Settings:
    own, old = getattr(settings, name), getattr(earlier, name)
    if isinstance(own, dict):
        return replace(settings, **{name: old | own})
    if own or not old:
        return settings
    if name == "declare":
        return replace(settings, declare=old, declare_name=earlier.declare_name)
    return replace(settings, **{name: old})


def _fits(bundle: Bundle, settings: Settings) -> bool:
    try:
        apply_settings(bundle, settings)
    except Unreadable:
        return False
    return True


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
