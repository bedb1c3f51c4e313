"""What owners and reviewers can do. Each method takes effect whole or not at all, and checks access itself."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from sqlalchemy import Connection, delete, insert, select, update

from fxlens.errors import Unreadable
from fxlens.settings import Settings
from viewer.service.store.access import as_share, by_link, by_owner, shares_as_seen_by
from viewer.service.store.database import Database
from viewer.service.store.keys import Identity, digest, new_share_id, new_token, share_id_of
from viewer.service.store.records import (
    LONGEST_COMMENT,
    LONGEST_LABEL,
    Comment,
    NoAccess,
    Place,
    Review,
    Revision,
    Share,
    Snapshot,
    Target,
    Thread,
)
from viewer.service.store.tables import baselines, comments, expected, owners, revisions, shares, sign_outs
from viewer.service.view_state import ViewState

_LARGEST_SNAPSHOT = 400 << 20  # PostgreSQL sends a value as hexadecimal text, in a message of at most 1 GiB.


class Store:
    def __init__(self, location: str) -> None:
        self.database = Database(location)

    def close(self) -> None:
        self.database.engine.dispose()

    def check_health(self) -> None:
        with self.database.transaction() as connection:
            connection.execute(select(shares.c.id).limit(1)).all()

    def sign_out(self, sign_in: str) -> None:
        with self.database.transaction(write=True) as connection:
            if not _signed_out(connection, sign_in):
                connection.execute(insert(sign_outs).values(sign_in=sign_in, created_at=time.time()))

    def is_signed_out(self, sign_in: str) -> bool:
        with self.database.transaction() as connection:
            return _signed_out(connection, sign_in)

    # Owners

    def create(
        self,
        title: str,
        snapshot: Snapshot,
        holders: Sequence[Identity],
        expires_at: float | None = None,
        copies_forbidden: bool = False,
    ) -> str:
        """Stores a new share, and returns the token of its link."""
        share_id = new_share_id()
        token = new_token(share_id)
        row = {"id": share_id, "token_hash": digest(token), "title": _label(title) or "Untitled"}
        facts = {"created_at": time.time(), "expires_at": expires_at, "copies_forbidden": copies_forbidden}
        with self.database.transaction(write=True) as connection:
            connection.execute(insert(shares).values(**row, **facts, revisions=1, changes=0))
            for holder in holders:
                _put_owner(connection, token, holder)
            _put_revision(connection, share_id, 1, snapshot)
        return token

    def owned_by(self, owner: Identity) -> list[Share]:
        """Returns the owner's shares, the newest first."""
        query = shares_as_seen_by(owner).order_by(shares.c.created_at.desc())
        if not owner.administrator:
            query = query.where(owners.c.owner == owner.digest)
        with self.database.transaction() as connection:
            return [as_share(row, owner) for row in connection.execute(query)]

    def owned(self, share_id: str, owner: Identity) -> tuple[Share, Revision]:
        """Returns one of the owner's shares with its newest revision."""
        with self.database.transaction() as connection:
            return by_owner(connection, share_id, owner), _revisions(connection, share_id)[-1]

    def review_as_owner(self, share_id: str, owner: Identity, known: Review | None = None) -> Review:
        """Reads a share's review whether or not its link works."""
        with self.database.transaction() as connection:
            return _review(connection, by_owner(connection, share_id, owner, lock=False), known)

    def add_owner(self, token: str, owner: Identity, newcomer: Identity) -> None:
        with self._as_owner(share_id_of(token), owner) as (connection, _):
            by_link(connection, token)
            _put_owner(connection, token, newcomer)

    def revise(self, share_id: str, owner: Identity, snapshot: Snapshot) -> int:
        """Adds a revision to a share, and returns its number."""
        with self._as_owner(share_id, owner) as (connection, share):
            _put_revision(connection, share_id, share.revisions + 1, snapshot)
            _set(connection, share_id, revisions=share.revisions + 1)
        return share.revisions + 1

    def set_expiry(self, share_id: str, owner: Identity, expires_at: float | None) -> None:
        with self._as_owner(share_id, owner) as (connection, _):
            _set(connection, share_id, expires_at=expires_at)

    def forbid_copies(self, share_id: str, owner: Identity, forbidden: bool = True) -> None:
        with self._as_owner(share_id, owner) as (connection, _):
            _set(connection, share_id, copies_forbidden=forbidden)

    def revoke(self, share_id: str, owner: Identity) -> None:
        with self._as_owner(share_id, owner) as (connection, _):
            _set(connection, share_id, token_hash=None)

    def renew_link(self, share_id: str, owner: Identity) -> str:
        """Replaces the share's token, and returns the new one."""
        token = new_token(share_id)
        with self._as_owner(share_id, owner) as (connection, _):
            _set(connection, share_id, token_hash=digest(token))
            _put_owner(connection, token, owner)
        return token

    def delete(self, share_id: str, owner: Identity) -> None:
        with self._as_owner(share_id, owner) as (connection, _):
            connection.execute(delete(shares).where(shares.c.id == share_id))

    # Whoever has the link

    def review(self, token: str, visitor: Identity | None = None, known: Review | None = None) -> Review:
        """Reads a share's review. If nothing was written since `known` was read, this costs one row and returns it."""
        with self.database.transaction() as connection:
            return _review(connection, by_link(connection, token, visitor), known)

    def data(self, token: str, number: int, owner: Identity | None = None, baseline: bool = False) -> bytes:
        """Returns a revision's .fxl file, or that of its baseline. An `owner` needs only the share's id as `token`."""
        table = baselines if baseline else revisions
        with self.database.transaction() as connection:
            share = by_owner(connection, share_id_of(token), owner, lock=False) if owner else by_link(connection, token)
            _check_revision(share, number)
            wanted = (table.c.share_id == share.id, table.c.number == number)
            return bytes(connection.execute(select(table.c.data).where(*wanted)).scalar_one())

    def comment(
        self,
        token: str,
        revision: int,
        target: Target,
        author: str,
        text: str,
        writer: Identity | None = None,
        draft: str | None = None,
        place: Place | None = None,
    ) -> int:
        """Starts a thread, and returns its id. However often one `draft` is sent, it is stored once."""
        about = {"target": _json(target), "place": place and _json(place)}
        return self.database.write_together(
            lambda connection: _put_comment(connection, token, revision, author, text, writer, draft, **about)
        )

    def reply(
        self,
        token: str,
        revision: int,
        thread: int,
        author: str,
        text: str,
        writer: Identity | None = None,
        draft: str | None = None,
    ) -> int:
        return self.database.write_together(
            lambda connection: _put_comment(connection, token, revision, author, text, writer, draft, thread=thread)
        )

    def edit_comment(self, token: str, comment: int, writer: Identity, text: str) -> None:
        with self._as_reviewer(token) as (connection, share):
            own = update(comments).filter_by(id=comment, share_id=share.id, writer=writer.digest)
            edit = own.where(comments.c.text != "").values(text=_comment_text(text), edited_at=time.time())
            if not connection.execute(edit).rowcount:
                raise NoAccess("The comment", "it was deleted, or someone else wrote it.")

    def delete_comment(self, token: str, comment: int, visitor: Identity) -> None:
        """Erases a comment for its writer or an owner of the share. Its replies stay."""
        with self._as_reviewer(token, visitor) as (connection, share):
            chosen = update(comments).filter_by(id=comment, share_id=share.id)
            allowed = chosen if share.owned else chosen.filter_by(writer=visitor.digest)
            if not connection.execute(allowed.values(text="", author="")).rowcount:
                raise NoAccess("The comment", "only its writer or the share's owner can delete it.")

    def resolve(self, token: str, thread: int, author: str, resolved: bool = True) -> None:
        with self._as_reviewer(token) as (connection, share):
            _check_thread(connection, share, thread)
            by = _name(author) if resolved else None
            connection.execute(update(comments).where(comments.c.id == thread).values(resolved_by=by))

    def mark_expected(self, token: str, graph: str, finding: str, author: str, marked: bool = True) -> None:
        with self._as_reviewer(token) as (connection, share):
            key = {"share_id": share.id, "graph": graph, "finding": finding}
            connection.execute(delete(expected).filter_by(**key))
            if marked:
                connection.execute(insert(expected).values(**key, author=_name(author)))

    @contextmanager
    def _as_owner(self, share_id: str, owner: Identity) -> Iterator[tuple[Connection, Share]]:
        with self.database.transaction(write=True) as connection:
            share = by_owner(connection, share_id, owner)
            _set(connection, share.id, changes=shares.c.changes + 1)
            yield connection, share

    @contextmanager
    def _as_reviewer(self, token: str, visitor: Identity | None = None) -> Iterator[tuple[Connection, Share]]:
        with self.database.transaction(write=True) as connection:
            share = by_link(connection, token, visitor, lock=True)
            _set(connection, share.id, changes=shares.c.changes + 1)
            yield connection, share


def _set(connection: Connection, share_id: str, **values: Any) -> None:
    connection.execute(update(shares).where(shares.c.id == share_id).values(**values))


def _signed_out(connection: Connection, sign_in: str) -> bool:
    return connection.scalar(select(sign_outs.c.sign_in).filter_by(sign_in=sign_in)) is not None


def _put_owner(connection: Connection, token: str, owner: Identity) -> None:
    key = {"share_id": share_id_of(token), "owner": owner.digest}
    connection.execute(delete(owners).filter_by(**key))
    connection.execute(insert(owners).values(**key, sealed_token=owner.seal(token)))


def _put_revision(connection: Connection, share_id: str, number: int, snapshot: Snapshot) -> None:
    if max(len(snapshot.data), len(snapshot.baseline or b"")) > _LARGEST_SNAPSHOT:
        raise Unreadable("This upload", f"a share holds at most {_LARGEST_SNAPSHOT >> 20} MiB of compressed graphs.")
    connection.execute(
        insert(revisions).values(
            share_id=share_id,
            number=number,
            created_at=time.time(),
            author=_name(snapshot.author),
            note=_label(snapshot.note),
            settings=_json(snapshot.settings),
            view=_json(snapshot.view),
            without_source=snapshot.without_source,
            data=snapshot.data,
        )
    )
    if snapshot.baseline:
        connection.execute(insert(baselines).values(share_id=share_id, number=number, data=snapshot.baseline))


def _put_comment(
    connection: Connection,
    token: str,
    revision: int,
    author: str,
    text: str,
    writer: Identity | None,
    draft: str | None,
    **about: Any,
) -> int:
    share = by_link(connection, token, lock=True)
    if "thread" in about:
        _check_thread(connection, share, about["thread"])
    _check_revision(share, revision)
    key = {"share_id": share.id, "writer": writer and writer.digest, "draft": draft and digest(draft)}
    if draft and (stored := connection.scalar(select(comments.c.id).filter_by(**key))):
        return int(stored)
    row = {**key, **about, "revision": revision, "author": _name(author), "text": _comment_text(text)}
    _set(connection, share.id, changes=shares.c.changes + 1)
    return int(
        connection.execute(insert(comments).values(**row, created_at=time.time()).returning(comments.c.id)).scalar_one()
    )


def _comment_text(text: str) -> str:
    if not (text := _storable(text).strip()):
        raise Unreadable("The comment", "it is empty.")
    if len(text) > LONGEST_COMMENT:
        raise Unreadable("The comment", f"it is longer than {LONGEST_COMMENT:,} characters.")
    return text


def _review(connection: Connection, share: Share, known: Review | None) -> Review:
    if known and known.share == share:
        return known
    marks = connection.execute(select(expected).where(expected.c.share_id == share.id))
    marked = {(mark.graph, mark.finding): mark.author for mark in marks}
    # A revision never changes once it is stored.
    unchanged = known.revisions if known and known.share.revisions == share.revisions else None
    return Review(share, unchanged or _revisions(connection, share.id), _threads(connection, share.id), marked)


def _revisions(connection: Connection, share_id: str) -> list[Revision]:
    compared = set(connection.scalars(select(baselines.c.number).filter_by(share_id=share_id)))
    columns = [column for column in revisions.c if column is not revisions.c.data]
    rows = connection.execute(select(*columns).where(revisions.c.share_id == share_id).order_by(revisions.c.number))
    return [
        Revision(
            row.number,
            row.created_at,
            row.author,
            row.note,
            msgspec.json.decode(row.settings, type=Settings),
            _view(row.view),
            row.without_source,
            row.number in compared,
        )
        for row in rows
    ]


def _view(text: str) -> ViewState:
    """Decodes a stored view.

    A choice that this version cannot read is dropped: it must not cost the share its graphs and comments.
    """
    readable = {}
    for name, choice in msgspec.json.decode(text).items():
        with suppress(msgspec.ValidationError):
            msgspec.convert({name: choice}, ViewState)
            readable[name] = choice
    return msgspec.convert(readable, ViewState)


def _threads(connection: Connection, share_id: str) -> list[Thread]:
    threads: dict[int, Thread] = {}
    for row in connection.execute(select(comments).where(comments.c.share_id == share_id).order_by(comments.c.id)):
        if row.thread is None:
            place = msgspec.json.decode(row.place, type=Place) if row.place else None
            threads[row.id] = Thread(row.id, msgspec.json.decode(row.target, type=Target), [], row.resolved_by, place)
        if row.text or row.thread is None:
            threads[row.thread or row.id].comments.append(
                Comment(row.id, row.revision, row.author, row.text, row.created_at, row.writer, row.edited_at)
            )
    return [thread for thread in threads.values() if any(comment.text for comment in thread.comments)]


def _check_revision(share: Share, number: int) -> None:
    if not 1 <= number <= share.revisions:
        raise Unreadable("This link", f"it has no revision {number}.")


def _check_thread(connection: Connection, share: Share, thread: int) -> None:
    if not connection.scalar(select(comments.c.id).filter_by(id=thread, share_id=share.id, thread=None)):
        raise Unreadable("This link", "it has no such thread.")


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _storable(text: str) -> str:
    """Replaces NUL, which PostgreSQL refuses, and lone surrogates, which UTF-8 refuses."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def _label(text: str) -> str:
    return " ".join(_storable(text).split())[:LONGEST_LABEL]


def _name(author: str) -> str:
    return _label(author) or "Anonymous"
