"""Connections, transactions and migrations."""

import itertools
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from sqlalchemy import Connection, Select, create_engine, event, exc, func, select, text, update
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session

from geoshot.app.errors import InDoubtError, NotFoundError, UnavailableError
from geoshot.app.process.watchdog import watchdog
from geoshot.app.store.tables import ProjectRow
from geoshot.model.errors import InputError

logger = logging.getLogger(__name__)


# What the database raises when it is down, full or busy, as opposed to when it is asked something wrong.
OUTAGES = (exc.OperationalError, exc.TimeoutError, InDoubtError)
# How long a request whose change may be stored waits for the database, so as to give a true answer.
REQUEST_PATIENCE = 20
# Without these, a connection to a host that has vanished hangs for a quarter of an hour or more.
POSTGRESQL_TIMEOUTS = {"connect_timeout": 3, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 10_000}
_VALUES_AT_ONCE = 1000


class Database:
    def __init__(self, url: str, longest_stall: float = 60) -> None:
        """PostgreSQL takes the locks away from a process that stalls in a write for `longest_stall` seconds."""
        self.is_sqlite = url.startswith("sqlite")
        self._longest_stall = longest_stall
        if self.is_sqlite:
            _require_recent_sqlite()
            self.engine = create_engine(url, connect_args={"timeout": 30}, hide_parameters=True)
            event.listen(self.engine, "connect", _set_up_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        else:
            self.engine = create_engine(url, connect_args=POSTGRESQL_TIMEOUTS, pool_pre_ping=True, hide_parameters=True)
            event.listen(self.engine, "handle_error", _as_outage)

    @property
    def sqlite_file(self) -> Path:
        return Path(self.engine.url.database or "")

    @contextmanager
    def read(self) -> Iterator[Session]:
        """All of its queries see the same moment."""
        engine = self.engine if self.is_sqlite else self.engine.execution_options(isolation_level="REPEATABLE READ")
        with Session(engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        engine = self.engine.execution_options(writes=True)
        with self._holding_the_lock(), Session(engine, expire_on_commit=False) as session:
            if not self.is_sqlite:
                _limit_stall(session, self._longest_stall)
            yield session
            session.flush()
            try:
                session.commit()
            except exc.DBAPIError as error:
                if error.connection_invalidated:
                    raise InDoubtError(
                        "The database went away as the change was committed, so it may be stored."
                    ) from error
                raise

    @contextmanager
    def change(self, project_id: str) -> Iterator[tuple[Session, ProjectRow]]:
        """A transaction that has the project to itself, and that every replica will notice."""
        with self.write() as session:
            bump = update(ProjectRow).where(ProjectRow.id == project_id).values(revision=ProjectRow.revision + 1)
            project = session.scalar(bump.returning(ProjectRow))
            if project is None:
                raise NotFoundError("The project has been deleted.")
            yield session, project

    @contextmanager
    def alone(self, task: Literal["schema", "base", "starter", "erasure"]) -> Iterator[None]:
        """Processes that start together take turns at a task, so that all but the first find it done."""
        if self.is_sqlite:
            with FileLock(f"{self.sqlite_file}.{task}.lock"):
                yield
        else:
            with Session(self.engine) as session:
                _limit_stall(session, 0)
                session.execute(select(func.pg_advisory_xact_lock(func.hashtext(f"geoshot {task}"))))
                yield

    def scrub(self) -> None:
        """Remove what SQLite keeps of deleted rows, in free space and in its log. PostgreSQL vacuums by itself."""
        if not self.is_sqlite:
            return
        # On the driver's own connection, as neither statement may run inside a transaction.
        with self._holding_the_lock(), closing(self.engine.raw_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute("VACUUM")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            [(was_blocked, _, _)] = cursor.fetchall()
        if was_blocked:
            raise UnavailableError("A long read keeps the database's log from being emptied.")

    def migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", str(files("geoshot.migrations")).replace("%", "%%"))
        with self.write() as session:
            config.attributes["connection"] = session.connection()
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise InputError(f"The database belongs to a newer geoshot, or to another program: {error}.") from None

    def _holding_the_lock(self) -> AbstractContextManager[None]:
        """SQLite has one write lock, and only the end of a frozen process takes it away."""
        return watchdog.kill_if_frozen() if self.is_sqlite else nullcontext()


def patiently[Result](task: Callable[[], Result], seconds: float = math.inf) -> Result:
    """Repeat a task until the database is back. It must do no harm if it has in fact been done."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return task()
        except OUTAGES as error:
            if time.monotonic() > deadline:
                raise
            logger.warning("Waiting for the database: %s", getattr(error, "orig", error))
            watchdog.show_progress()  # Waiting for the database is no hang.
            time.sleep(0.5)


def find_in_project[Row](session: Session, table: type[Row], project_id: str, row_id: str, noun: str) -> Row:
    """A row of another project is treated as missing, so that no key can reach it by its id."""
    row = session.scalar(select(table).filter_by(id=row_id, project_id=project_id))
    if row is None:
        raise NotFoundError(f"There is no {noun} {row_id!r}.")
    return row


def in_batches(session: Session, query: Select[Any], column: Any, values: Iterable[str]) -> list[Any]:
    """The results of `query` whose `column` is among `values`. One statement can hold only so many values."""
    batches = itertools.batched(values, _VALUES_AT_ONCE, strict=False)
    return [found for batch in batches for found in session.scalars(query.where(column.in_(batch)))]


def page(session: Session, query: Select[Any], limit: int, offset: int) -> tuple[list[Any], int]:
    total = session.scalar(select(func.count()).select_from(query.order_by(None).subquery())) or 0
    return list(session.scalars(query.limit(limit).offset(offset))), total


def _limit_stall(session: Session, seconds: float) -> None:
    session.execute(text(f"SET LOCAL idle_in_transaction_session_timeout = {round(1000 * seconds)}"))


def _as_outage(context: ExceptionContext) -> Exception | None:
    """psycopg files a session that was ended for stalling under internal errors."""
    if context.is_disconnect and not context.is_pre_ping:
        return exc.OperationalError(None, None, context.original_exception, connection_invalidated=True)
    return None


def _require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < (3, 35):  # The first with RETURNING.
        raise InputError(
            f"geoshot needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. "
            "Use a Python from uv, or PostgreSQL (--database-url)."
        )


def _set_up_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # The driver would begin transactions late; _begin_sqlite does it instead.
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads first cannot wait for the write lock later: it would fail at once.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
