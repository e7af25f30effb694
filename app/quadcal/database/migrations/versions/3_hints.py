"""Adds the hint and the params of a job's error."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("quadcal_jobs", sa.Column("error_hint", sa.Text))
    op.add_column("quadcal_jobs", sa.Column("error_params", sa.JSON))
