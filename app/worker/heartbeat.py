"""A worker's sign of life, and its view of which others still give theirs."""

from datetime import datetime, timedelta

from sqlalchemy import select

from geoshot.app.projects.jobs import SILENT_AFTER
from geoshot.app.store.store import Store
from geoshot.app.store.tables import WorkerRow, now

INTERVAL = timedelta(seconds=2)


class Heartbeat:
    """Silence is counted in this worker's own beats. So neither unequal clocks nor an outage make others look dead."""

    def __init__(self, store: Store, worker_id: str, device: str) -> None:
        self._store = store
        self._id = worker_id
        self._device = device
        # For how many of our own beats each worker's last sign has stayed the same.
        self._missed: dict[tuple[str, datetime], int] = {}

    def beat(self) -> None:
        with self._store.database.write() as session:
            session.merge(WorkerRow(id=self._id, device=self._device, seen_at=now()))
            signs = [(row.id, row.seen_at) for row in session.scalars(select(WorkerRow))]
        self._missed = {sign: self._missed.get(sign, -1) + 1 for sign in signs}

    def is_gone(self, worker_id: str) -> bool:
        with self._store.database.read() as session:
            row = session.get(WorkerRow, worker_id)
        return row is None or self._missed.get((row.id, row.seen_at), 0) * INTERVAL >= SILENT_AFTER
