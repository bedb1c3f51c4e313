"""What the store takes and gives. Nothing here needs SQLAlchemy."""

import time

from msgspec import Struct

from fxlens.errors import Unavailable, Unreadable
from fxlens.settings import Settings
from viewer.service.view_state import ViewState

LONGEST_COMMENT = 10_000
LONGEST_LABEL = 200


class NoAccess(Unreadable):
    """The link is dead, or the share is someone else's."""


class StoreUnavailable(Unavailable):
    """The database failed. Trying again later may work."""


class Snapshot(Struct):
    """The content of a new revision."""

    data: bytes
    """An .fxl file, without the settings applied."""
    settings: Settings
    view: ViewState
    without_source: bool = False
    author: str = ""
    note: str = ""
    baseline: bytes | None = None
    """The .fxl file that the view's diff is against."""


class Revision(Struct):
    number: int
    created_at: float
    author: str
    note: str
    settings: Settings
    view: ViewState
    without_source: bool
    has_baseline: bool = False


class Share(Struct):
    id: str
    title: str
    created_at: float
    expires_at: float | None
    revoked: bool
    revisions: int
    changes: int
    """Grows with every write, so that a reader knows when to read again."""
    owned: bool = False
    token: str | None = None
    """For an owner who made or claimed the current link."""
    copies_forbidden: bool = False
    """Reviewers may neither share it anew nor download from it."""

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()


class Target(Struct, frozen=True, omit_defaults=True):
    """What a comment is about: a finding, a node or, with neither, the whole graph."""

    graph: str
    """A key from `viewer.service.document.graph_keys`, which holds from one revision to the next."""
    subgraph: tuple[str, ...] = ()
    node: str | None = None
    finding: str | None = None


class Place(Struct, frozen=True, omit_defaults=True):
    """A target in words, kept for the revisions that no longer have it."""

    graph: str = ""
    nodes: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()


class Comment(Struct):
    id: int
    revision: int
    author: str
    text: str
    """Empty for a deleted comment that still has replies."""
    created_at: float
    writer: str | None = None
    """The digest of the identity that may edit it. The first schema did not record it."""
    edited_at: float | None = None


class Thread(Struct):
    """A comment and its replies. A thread has the id of its first comment."""

    id: int
    target: Target
    comments: list[Comment]
    resolved_by: str | None = None
    place: Place | None = None


class Review(Struct):
    """All that is known of a share, but for its graphs."""

    share: Share
    revisions: list[Revision]
    threads: list[Thread]
    expected: dict[tuple[str, str], str]
    """Who marked a finding as expected, by graph key and finding key."""
