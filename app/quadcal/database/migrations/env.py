"""Alembic runs this, on the connection that `connection.py` hands it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="quadcal_schema")
context.run_migrations()
