"""Adds who wrote a comment and what it is about, the ban on copies, the file that a diff is against, and sign-outs."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, ForeignKey, Integer, LargeBinary, String, Text, false

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("shares", Column("copies_forbidden", Boolean, nullable=False, server_default=false()))
    op.add_column("comments", Column("place", Text))
    op.add_column("comments", Column("writer", String(64)))
    op.add_column("comments", Column("draft", String(64)))
    op.add_column("comments", Column("edited_at", Double))
    op.create_table(
        "baselines",
        Column("share_id", String(12), ForeignKey("shares.id", ondelete="CASCADE"), primary_key=True, nullable=False),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "sign_outs",
        Column("sign_in", String(64), primary_key=True),
        Column("created_at", Double, nullable=False),
    )
