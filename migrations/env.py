"""Runs the revisions on the connection that `app.store.schema` passes in."""

from alembic import context

from app.store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    include_name=lambda name, _kind, _parents: not str(name).startswith("procrastinate_"),
)
context.run_migrations()
