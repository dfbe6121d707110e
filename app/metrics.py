"""Prometheus metrics of this replica, and the last minute's predictions for the status page."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from geoshot.app.live import Live
from geoshot.app.tables import PENDING, JobRow

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_WINDOW = 60


class Metrics:
    def __init__(self, live: Live) -> None:
        self._live, self._started = live, time.monotonic()
        self._recent: deque[tuple[float, float, int]] = deque(maxlen=20_000)
        self.registry = registry = CollectorRegistry()
        self._stages = Histogram(
            "geoshot_stage_seconds", "Time by stage", ["stage"], buckets=_BUCKETS, registry=registry
        )
        self._answers = Counter("geoshot_predictions", "Images by outcome", ["project", "outcome"], registry=registry)
        self.responses = Counter("geoshot_responses", "HTTP responses by status", ["status"], registry=registry)
        self.requests_in_flight = Gauge("geoshot_requests_in_flight", "Requests with images", registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def timed(self, stage: str) -> AbstractContextManager[Any]:
        return self._stages.labels(stage).time()

    def count_prediction(self, project: str, results: list[dict[str, Any]], seconds: float) -> None:
        self._stages.labels("request").observe(seconds)
        self._recent.append((time.monotonic(), seconds, len(results)))
        for result in results:
            outcome = "error" if "error" in result else "unknown" if result["label"] is None else "labelled"
            self._answers.labels(project, outcome).inc()

    def last_minute(self) -> dict[str, float | None]:
        now = time.monotonic()
        recent = [entry for entry in list(self._recent) if entry[0] > now - _WINDOW]
        span = now - recent[0][0] if len(recent) == self._recent.maxlen else min(_WINDOW, now - self._started)
        median, p99 = np.quantile([1000 * seconds for _, seconds, _ in recent], [0.5, 0.99]) if recent else (None, None)
        images = sum(count for _, _, count in recent)
        return {
            "requests_per_second": len(recent) / span,
            "images_per_second": images / span,
            "median_ms": median,
            "p99_ms": p99,
        }

    def collect(self) -> Iterator[Metric]:
        """What the database knows, which is the same on every replica, and the versions that this one serves."""
        versions = GaugeMetricFamily("geoshot_live_version", "The version that serves", labels=["project"])
        for name, served in self._live.projects.items():
            versions.add_metric([name], served.version.number)
        yield versions
        try:
            with self._live.store.database.read() as session:
                by_status = (
                    select(JobRow.status, func.count()).where(JobRow.status.in_(PENDING)).group_by(JobRow.status)
                )
                counts = dict(session.execute(by_status).all())
                ran = select(JobRow).where(JobRow.status == "succeeded", JobRow.started_at.is_not(None))
                last = session.scalar(ran.order_by(JobRow.finished_at.desc()).limit(1))
        except SQLAlchemyError:
            return
        depth = GaugeMetricFamily("geoshot_jobs", "Jobs that have not ended", labels=["status"])
        for status in PENDING:
            depth.add_metric([status], counts.get(status, 0))
        yield depth
        if last and last.started_at and last.finished_at:
            seconds = (last.finished_at - last.started_at).total_seconds()
            yield GaugeMetricFamily("geoshot_last_job_seconds", "How long the last successful job ran", seconds)
