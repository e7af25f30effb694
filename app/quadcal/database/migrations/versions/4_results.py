"""Adds the result of a job that makes no version of its own."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("quadcal_jobs", sa.Column("result", sa.JSON))
