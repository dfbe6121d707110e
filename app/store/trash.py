"""Removes stored files. The transaction that drops a file's row notes it here, so that no crash leaves it behind."""

from collections.abc import Iterable

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from geoshot.app.process.background import logged
from geoshot.app.store import originals
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ErasureRow, JobRow, TrashRow

_AT_ONCE = 1000


def add(session: Session, keys: Iterable[str], needed_by: str | None = None) -> None:
    """They stay for as long as the job `needed_by` runs."""
    session.add_all(TrashRow(key=key, needed_by=needed_by) for key in keys)


def request_erasure(session: Session, project_id: str) -> None:
    """Have `projects/erasure.py` remove the traces of what this transaction deletes."""
    session.add(ErasureRow(project_id=project_id))


def empty(store: Store) -> None:
    """It never fails: the change is made already, and a worker tries again."""
    logged(lambda: _empty(store))


def _empty(store: Store) -> None:
    running = select(JobRow.id).filter_by(status="running")
    due = select(TrashRow.id, TrashRow.key).where(TrashRow.needed_by.is_(None) | TrashRow.needed_by.not_in(running))
    while True:
        with store.database.read() as session:
            keys = dict(session.execute(due.limit(_AT_ONCE)).all())
            # The deletion of a photo's last box puts its file here again.
            kept = originals.still_used(session, keys.values())
        if not keys:
            return
        store.files.delete(set(keys.values()) - kept)
        with store.database.write() as session:
            session.execute(delete(TrashRow).where(TrashRow.id.in_(keys)))
