"""The store's identity, files that wait to be deleted, and on PostgreSQL the queue of jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table("identity", sa.Column("id", sa.Text()), sa.PrimaryKeyConstraint("id", name="pk_identity"))
    op.create_table("discarded", sa.Column("key", sa.Text()), sa.PrimaryKeyConstraint("key", name="pk_discarded"))
    if op.get_bind().dialect.name == "postgresql":
        # Procrastinate tracks no migrations, so it is pinned. A newer one needs a revision that replaces its tables.
        from procrastinate.schema import SchemaManager

        op.get_bind().exec_driver_sql(SchemaManager.get_schema(), execution_options={"no_parameters": True})
