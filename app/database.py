"""Connections, transactions and migrations."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

from sqlalchemy import Connection, Select, create_engine, event, func, select, text, update
from sqlalchemy.orm import Session

from geoshot.app.errors import not_found
from geoshot.app.tables import ProjectRow

_MIGRATION_LOCK = 0x67656F73


class Database:
    def __init__(self, url: str) -> None:
        self.is_sqlite = url.startswith("sqlite")
        arguments = {"timeout": 30} if self.is_sqlite else {"connect_timeout": 3}
        self.engine = create_engine(url, connect_args=arguments, pool_pre_ping=not self.is_sqlite, hide_parameters=True)
        if self.is_sqlite:
            event.listen(self.engine, "connect", _set_up_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """All of its queries see the same moment."""
        engine = self.engine if self.is_sqlite else self.engine.execution_options(isolation_level="REPEATABLE READ")
        with Session(engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        with Session(self.engine.execution_options(writes=True), expire_on_commit=False) as session, session.begin():
            yield session

    @contextmanager
    def change(self, project_id: str) -> Iterator[tuple[Session, ProjectRow]]:
        """A transaction that has the project to itself, and that every replica will notice."""
        with self.write() as session:
            bump = update(ProjectRow).where(ProjectRow.id == project_id).values(revision=ProjectRow.revision + 1)
            project = session.scalar(bump.returning(ProjectRow))
            if project is None:
                raise not_found("The project has been deleted.")
            yield session, project

    def migrate(self) -> None:
        """Processes that start together take turns, and all but the first find nothing to do."""
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(files("geoshot.migrations")).replace("%", "%%"))
        with self.write() as session:
            if not self.is_sqlite:
                session.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _MIGRATION_LOCK})
            config.attributes["connection"] = session.connection()
            command.upgrade(config, "head")


def page(session: Session, query: Select[Any], limit: int, offset: int) -> tuple[list[Any], int]:
    total = session.scalar(select(func.count()).select_from(query.order_by(None).subquery())) or 0
    return list(session.scalars(query.limit(limit).offset(offset))), total


def _set_up_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # The driver would begin transactions late; _begin_sqlite does it instead.
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads first cannot wait for the write lock later: it would fail at once.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
