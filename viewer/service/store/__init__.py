"""Shares, their revisions and their comments, in SQLite or PostgreSQL."""
