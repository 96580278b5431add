"""The patches of good parts, and what a night learnt from unlabelled images."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("templates", sa.Column("patches", sa.LargeBinary))
    op.create_table(
        "variations",
        sa.Column("version_id", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("version_id", name="pk_variations"),
        sa.ForeignKeyConstraint(["version_id"], ["versions.id"], name="fk_variations_version_id", ondelete="CASCADE"),
    )
