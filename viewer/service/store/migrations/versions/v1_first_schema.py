"""The first schema."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, ForeignKey, Integer, LargeBinary, String, Text

revision = "1"
down_revision = None


def _share_id(primary_key: bool) -> Column[str]:
    return Column(
        "share_id", String(12), ForeignKey("shares.id", ondelete="CASCADE"), primary_key=primary_key, nullable=False
    )


def upgrade() -> None:
    op.create_table(
        "shares",
        Column("id", String(12), primary_key=True),
        Column("token_hash", String(64)),
        Column("title", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("expires_at", Double),
        Column("revisions", Integer, nullable=False),
        Column("changes", Integer, nullable=False),
    )
    op.create_table(
        "owners",
        _share_id(primary_key=True),
        Column("owner", String(64), primary_key=True, index=True),
        Column("sealed_token", String(64), nullable=False),
    )
    op.create_table(
        "revisions",
        _share_id(primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("created_at", Double, nullable=False),
        Column("author", Text, nullable=False),
        Column("note", Text, nullable=False),
        Column("settings", Text, nullable=False),
        Column("view", Text, nullable=False),
        Column("without_source", Boolean, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "comments",
        Column("id", Integer, primary_key=True),
        _share_id(primary_key=False),
        Column("thread", Integer),
        Column("target", Text),
        Column("resolved_by", Text),
        Column("revision", Integer, nullable=False),
        Column("author", Text, nullable=False),
        Column("text", Text, nullable=False),
        Column("created_at", Double, nullable=False),
    )
    op.create_index("ix_comments_share_id", "comments", ["share_id"])
    op.create_table(
        "expected",
        _share_id(primary_key=True),
        Column("graph", Text, primary_key=True),
        Column("finding", Text, primary_key=True),
        Column("author", Text, nullable=False),
    )
