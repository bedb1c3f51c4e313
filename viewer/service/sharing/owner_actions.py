"""An owner's actions on a store. `fxlens share` calls them directly, or through the routes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec import Struct

from fxlens.errors import FxlensError
from fxlens.settings import Settings
from viewer.service.sharing import library
from viewer.service.sharing.links import expiry_time, link
from viewer.service.sharing.progress import progress
from viewer.service.store.keys import Identity, new_key, share_id_of
from viewer.service.store.records import Revision, Share, Snapshot
from viewer.service.view_state import ViewState

if TYPE_CHECKING:
    from viewer.service.store.store import Store


class Upload(Struct):
    data: bytes
    """An .fxl file."""
    title: str
    settings: Settings
    without_source: bool
    author: str = ""
    note: str = ""

    def snapshot(self) -> Snapshot:
        return Snapshot(self.data, self.settings, ViewState(), self.without_source, self.author, self.note)


class Listing(Struct):
    """A share as the routes give it."""

    id: str
    title: str
    link: str | None
    created_at: float
    expires_at: float | None
    revoked: bool
    revisions: int
    without_source: bool | None = None
    settings: Settings | None = None
    """Both are those of the newest revision, and are left out of a list."""
    owner_key: str | None = None
    """Only in the answer to its creation."""
    copies_forbidden: bool = False
    changes: list[str] = []
    """Only in the answer to a new revision: what it fixed, and how the peak changed."""


@dataclass
class OwnerActions:
    store: "Store"
    owner: Identity
    base: str

    def create(self, upload: Upload, expires: str, copies_forbidden: bool = False) -> Listing:
        key = new_key()
        holders = [self.owner, Identity.of_key(key)]
        token = self.store.create(upload.title, upload.snapshot(), holders, expiry_time(expires), copies_forbidden)
        listing = self.show(share_id_of(token))
        listing.owner_key = key
        return listing

    def show(self, share_id: str) -> Listing:
        return self._listing(*self.store.owned(share_id, self.owner))

    def shares(self) -> list[Listing]:
        return [self._listing(share) for share in self.store.owned_by(self.owner)]

    def revise(self, share_id: str, upload: Upload) -> Listing:
        number = self.store.revise(share_id, self.owner, upload.snapshot())
        listing = self.show(share_id)
        listing.changes = self._changes(share_id, number)
        return listing

    def forbid_copies(self, share_id: str, forbidden: bool) -> Listing:
        self.store.forbid_copies(share_id, self.owner, forbidden)
        return self.show(share_id)

    def expire(self, share_id: str, expires: str) -> Listing:
        self.store.set_expiry(share_id, self.owner, expiry_time(expires))
        return self.show(share_id)

    def revoke(self, share_id: str) -> Listing:
        self.store.revoke(share_id, self.owner)
        library.forget(share_id)
        return self.show(share_id)

    def delete(self, share_id: str) -> None:
        self.store.delete(share_id, self.owner)
        library.forget(share_id)

    def _changes(self, share_id: str, number: int) -> list[str]:
        try:
            revisions = self.store.review_as_owner(share_id, self.owner).revisions[number - 2 : number]
            found = progress(*(library.document(share_id, revision, self.owner) for revision in revisions))
        except FxlensError as error:  # The revision is stored all the same.
            return [f"It could not be compared with the revision before. {error}"]
        return [*found.summary(), *dict.fromkeys(reason for _, reason in found.unchecked[:5])]

    def _listing(self, share: Share, newest: Revision | None = None) -> Listing:
        url = link(self.base, share.token) if share.token else None
        return Listing(
            share.id,
            share.title,
            url,
            share.created_at,
            share.expires_at,
            share.revoked,
            share.revisions,
            newest.without_source if newest else None,
            newest.settings if newest else None,
            copies_forbidden=share.copies_forbidden,
        )
