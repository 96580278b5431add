"""The store's identity, and files that wait to be deleted."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table("identity", sa.Column("id", sa.Text()), sa.PrimaryKeyConstraint("id", name="pk_identity"))
    op.create_table("discarded", sa.Column("key", sa.Text()), sa.PrimaryKeyConstraint("key", name="pk_discarded"))
