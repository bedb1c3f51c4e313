"""The schema. A change here needs a migration in migrations/versions, and `SCHEMA_VERSION` set to its revision."""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Integer, LargeBinary, MetaData, String, Table, Text, false

SCHEMA_VERSION = "2"

metadata = MetaData()


def _share_id(primary_key: bool) -> Column[str]:
    owner = ForeignKey("shares.id", ondelete="CASCADE")
    return Column("share_id", String(12), owner, primary_key=primary_key, nullable=False, index=not primary_key)


shares = Table(
    "shares",
    metadata,
    Column("id", String(12), primary_key=True),
    Column("token_hash", String(64)),  # Null once the link is revoked.
    Column("title", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("revisions", Integer, nullable=False),
    Column("changes", Integer, nullable=False),
    Column("copies_forbidden", Boolean, nullable=False, server_default=false()),
)

owners = Table(
    "owners",
    metadata,
    _share_id(primary_key=True),
    Column("owner", String(64), primary_key=True, index=True),
    Column("sealed_token", String(64), nullable=False),
)

revisions = Table(
    "revisions",
    metadata,
    _share_id(primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("created_at", Double, nullable=False),
    Column("author", Text, nullable=False),
    Column("note", Text, nullable=False),
    Column("settings", Text, nullable=False),
    Column("view", Text, nullable=False),
    Column("without_source", Boolean, nullable=False),
    Column("data", LargeBinary, nullable=False),  # Last, so that SQLite reads the rest without paging through it.
)

baselines = Table(  # The file that a revision's view compares with.
    "baselines",
    metadata,
    _share_id(primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
)

comments = Table(
    "comments",
    metadata,
    Column("id", Integer, primary_key=True),
    _share_id(primary_key=False),
    Column("thread", Integer),  # Null on a thread's first comment, which holds its target and resolution.
    Column("target", Text),
    Column("resolved_by", Text),
    Column("revision", Integer, nullable=False),
    Column("author", Text, nullable=False),
    Column("text", Text, nullable=False),  # Empty once deleted. The row stays, so that its id is never used again.
    Column("created_at", Double, nullable=False),
    Column("place", Text),
    Column("writer", String(64)),
    Column("draft", String(64)),
    Column("edited_at", Double),
)

sign_outs = Table(
    "sign_outs",
    metadata,
    Column("sign_in", String(64), primary_key=True),
    Column("created_at", Double, nullable=False),
)

expected = Table(
    "expected",
    metadata,
    _share_id(primary_key=True),
    Column("graph", Text, primary_key=True),
    Column("finding", Text, primary_key=True),
    Column("author", Text, nullable=False),
)
