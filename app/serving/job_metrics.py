"""Metrics of jobs and workers. They come from the database, so a worker needs no port and all replicas agree."""

import threading
from collections.abc import Iterator
from datetime import timedelta

from prometheus_client import Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from geoshot.app.projects.jobs import worker_devices
from geoshot.app.store.store import Store
from geoshot.app.store.tables import PENDING, JobRow, now

_BUCKETS = (1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
# A job's end is stamped before it is committed, and by another machine's clock.
_OVERLAP = timedelta(minutes=5)


class JobMetrics:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._scraping = threading.Lock()
        self._since = now()
        self._counted: set[str] = set()
        self._times = Histogram("geoshot_job_seconds", "How long jobs ran", ["status"], buckets=_BUCKETS, registry=None)
        for status in ("succeeded", "failed", "cancelled"):
            self._times.labels(status)

    def collect(self) -> Iterator[Metric]:
        try:
            with self._scraping, self._store.database.read() as session:
                self._count_ended(session)
                gauges = list(_queue(session))
            workers = len(worker_devices(self._store))
            gauges.append(GaugeMetricFamily("geoshot_workers", "Workers that are alive", workers))
        except SQLAlchemyError:
            gauges = []
        yield GaugeMetricFamily("geoshot_database_up", "Whether the database answered this scrape", bool(gauges))
        yield from gauges
        yield from self._times.collect()

    def _count_ended(self, session: Session) -> None:
        """Each job once, so that the counts never fall when rows are deleted."""
        columns = select(JobRow.id, JobRow.status, JobRow.started_at, JobRow.finished_at)
        ended = session.execute(columns.where(JobRow.finished_at >= self._since)).all()
        for job in ended:
            if job.started_at and job.id not in self._counted:
                self._times.labels(job.status).observe((job.finished_at - job.started_at).total_seconds())
        self._since = max(self._since, now() - _OVERLAP)
        self._counted = {job.id for job in ended}


def _queue(session: Session) -> Iterator[Metric]:
    pending = JobRow.status.in_(PENDING)
    counts = dict(session.execute(select(JobRow.status, func.count()).where(pending).group_by(JobRow.status)).all())
    depth = GaugeMetricFamily("geoshot_jobs", "Jobs that have not ended", labels=["status"])
    for status in PENDING:
        depth.add_metric([status], counts.get(status, 0))
    yield depth
    oldest = session.scalar(select(func.min(JobRow.created_at)).where(pending))
    age = (now() - oldest).total_seconds() if oldest else 0
    yield GaugeMetricFamily("geoshot_oldest_job_seconds", "The age of the oldest job that has not ended", age)
