"""Alembic revisions, applied when a process starts."""
