"""Alembic migrations, applied when a server or worker starts."""
