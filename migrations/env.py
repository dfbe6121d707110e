"""Alembic runs this with the connection that `Database.migrate` hands it."""

from alembic import context

from geoshot.app.store.tables import Table

context.configure(connection=context.config.attributes["connection"], target_metadata=Table.metadata)
with context.begin_transaction():
    context.run_migrations()
