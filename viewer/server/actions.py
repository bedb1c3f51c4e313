"""What each route does with its form. A request carries files' contents, and never names a file or a URL."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from starlette.datastructures import FormData, Headers, UploadFile

from fxlens.errors import Unreadable
from fxlens.settings import Settings
from viewer.service import scratch, worker
from viewer.service.opening_jobs import Uploaded
from viewer.service.sharing import library
from viewer.service.sharing.links import expiry_time
from viewer.service.sharing.owner_actions import Listing, OwnerActions, Upload
from viewer.service.sharing.packing import prepare
from viewer.service.store.keys import Identity, is_key, new_key

OWNER_HEADER = "X-Fxlens-Owner"
_FIELDS = {"file", "title", "note", "author", "settings", "expires", "source", "copies"}


@dataclass
class Call:
    share_id: str
    headers: Headers
    form: FormData
    base: str
    warning: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        # A misspelt `source` must not publish the source.
        if unknown := sorted(set(self.form) - _FIELDS):
            raise Unreadable("The form", f"it has no field {unknown[0][:50]!r}, only {', '.join(sorted(_FIELDS))}.")

    @property
    def owner_actions(self) -> OwnerActions:
        """Returns the actions of the caller.

        A caller without a key owns nothing. The token is no identity, because a team may share one.
        """
        key = self.headers.get(OWNER_HEADER, new_key())
        if not is_key(key):
            raise Unreadable(OWNER_HEADER, "it must be 32 to 128 letters, digits, dashes or underscores.")
        return OwnerActions(library.store(), Identity.of_key(key), self.base)

    def text(self, name: str, default: str = "") -> str:
        value = self.form.get(name, default)
        if not isinstance(value, str):
            raise Unreadable(name, "this field takes text, not a file.")
        return value

    def forbids_copies(self, default: str = "") -> bool:
        if (copies := self.text("copies", default)) not in ("allow", "forbid"):
            raise Unreadable("copies", "it must be allow or forbid.")
        return copies == "forbid"

    def upload(self, revised: Listing | None = None) -> Upload:
        """Reads the upload from the form. Fields that are left out keep their values from the `revised` share."""
        source = self.text("source", "omit" if revised and revised.without_source else "keep")
        if source not in ("keep", "omit"):
            raise Unreadable("source", "it must be keep or omit.")
        typed, given = self._settings()
        earlier = None
        if revised and revised.settings and (given or "settings" not in self.form):  # `{}` asks for no settings.
            earlier = msgspec.structs.replace(revised.settings, **{name: getattr(typed, name) for name in given})
        with tempfile.TemporaryDirectory(dir=scratch.folder()) as folder:
            files = self._save_files(Path(folder))
            prepared = worker.call(prepare, files, typed, source == "omit", earlier, subject=files[0].name)
        self.warning = prepared.warning
        title, author, note = self.text("title") or prepared.title, self.text("author"), self.text("note")
        return Upload(prepared.data, title, prepared.settings, prepared.without_source, author, note)

    def _settings(self) -> tuple[Settings, list[str]]:
        """Returns the form's settings, and the keys that it gave."""
        try:
            given = msgspec.json.decode(self.text("settings", "{}"), type=dict)
            settings = msgspec.convert(given, Settings)
        except (msgspec.DecodeError, RecursionError) as error:
            raise Unreadable("settings", f"{error}.") from error
        if unknown := sorted(given.keys() - Settings.__struct_fields__):
            raise Unreadable(
                "settings", f"it has no key {unknown[0][:50]!r}, only {', '.join(Settings.__struct_fields__)}."
            )
        return settings, list(given)

    def _save_files(self, folder: Path) -> list[Uploaded]:
        files = self.form.getlist("file")
        uploads = [file for file in files if isinstance(file, UploadFile)]
        if not uploads or len(uploads) < len(files):
            raise Unreadable("file", "send each file's content as multipart form data, as in curl -F file=@graph.fxl.")
        saved = [Uploaded(upload.filename or "upload", folder / str(number)) for number, upload in enumerate(uploads)]
        for upload, file in zip(uploads, saved, strict=True):
            with file.path.open("wb") as stream:
                shutil.copyfileobj(upload.file, stream)
        return saved


def _create(call: Call) -> Listing:
    owner_actions, expires = call.owner_actions, call.text("expires", "never")
    expiry_time(expires)
    copies_forbidden = call.forbids_copies("allow")
    return owner_actions.create(call.upload(), expires, copies_forbidden)


def _revise(call: Call) -> Listing:
    share = call.owner_actions.show(call.share_id)
    if "copies" in call.form:
        raise Unreadable("copies", "it belongs to the share, not to a revision. Set it with PUT /shares/ID/copies.")
    revised = call.owner_actions.revise(share.id, call.upload(share))
    revised.changes += [call.warning] if call.warning else []
    return revised


def _delete(call: Call) -> dict[str, str]:
    call.owner_actions.delete(call.share_id)
    return {"deleted": call.share_id}


ACTIONS: dict[str, Callable[[Call], object]] = {
    "create": _create,
    "list": lambda call: {"shares": call.owner_actions.shares()},
    "show": lambda call: call.owner_actions.show(call.share_id),
    "revise": _revise,
    "expire": lambda call: call.owner_actions.expire(call.share_id, call.text("expires")),
    "copies": lambda call: call.owner_actions.forbid_copies(call.share_id, call.forbids_copies()),
    "revoke": lambda call: call.owner_actions.revoke(call.share_id),
    "delete": _delete,
}
