"""A version's crop region, strictness, and plain kNN."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("versions", sa.Column("crop", sa.JSON(none_as_null=True)))
    op.add_column("labels", sa.Column("strictness", sa.Float()))
    classifiers = sa.table("classifiers", sa.column("id"), sa.column("settings", sa.JSON))
    for row in op.get_bind().execute(classifiers.select()).all():
        settings = row.settings | {"strictness": 0.5, "k": None}
        op.get_bind().execute(classifiers.update().where(classifiers.c.id == row.id).values(settings=settings))
