"""The label that a reviewer has confirmed for a sample."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("samples", sa.Column("kept_label_id", sa.Text))
