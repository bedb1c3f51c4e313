"""Who may touch a share: the holder of a live link, or an owner. Each check is part of the caller's transaction."""

import hmac
from typing import Any

from sqlalchemy import Connection, Select, and_, select

from viewer.service.store.keys import Identity, digest, is_share_id, is_token, share_id_of
from viewer.service.store.records import NoAccess, Share
from viewer.service.store.tables import owners, shares


def shares_as_seen_by(visitor: Identity | None) -> Select[Any]:
    is_owner = and_(owners.c.share_id == shares.c.id, owners.c.owner == (visitor.digest if visitor else ""))
    return select(shares, owners.c.sealed_token).outerjoin(owners, is_owner)


def as_share(row: Any, visitor: Identity | None) -> Share:
    share = Share(row.id, row.title, row.created_at, row.expires_at, not row.token_hash, row.revisions, row.changes)
    share.copies_forbidden = row.copies_forbidden
    if visitor:
        share.owned = visitor.administrator or row.sealed_token is not None
        if row.sealed_token and row.token_hash:
            share.token = visitor.unseal(row.sealed_token, row.token_hash)
    return share


def by_link(connection: Connection, token: str, visitor: Identity | None = None, lock: bool = False) -> Share:
    row = _row(connection, share_id_of(token), visitor, lock) if is_token(token) else None
    if row is None or not hmac.compare_digest(row.token_hash or "", digest(token)):
        raise NoAccess("This link", "it was revoked or deleted, or it is incomplete. Ask its author for a new one.")
    if (share := as_share(row, visitor)).expired:
        raise NoAccess("This link", "it has expired. Its author can extend it.")
    return share


def by_owner(connection: Connection, share_id: str, owner: Identity, lock: bool = True) -> Share:
    row = _row(connection, share_id, owner, lock) if is_share_id(share_id) else None
    if row is None or not (share := as_share(row, owner)).owned:
        raise NoAccess("This share", "it does not exist, or you do not own it.")
    return share


def _row(connection: Connection, share_id: str, visitor: Identity | None, lock: bool) -> Any:
    query = shares_as_seen_by(visitor).where(shares.c.id == share_id)
    # The lock puts a share's writers in a row, also across replicas.
    return connection.execute(query.with_for_update(of=shares) if lock else query).first()
