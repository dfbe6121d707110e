"""Prometheus metrics of this replica, and the last minute's predictions for the status page."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric

from geoshot.app.serving.job_metrics import JobMetrics
from geoshot.app.serving.live import LiveProjects
from geoshot.app.serving.quality.reports import Reports
from geoshot.app.store.tables import ProjectRow

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_WINDOW = 60
_WAIT_FOR_REPORTS = 2


class _Answered(NamedTuple):
    at: float
    project_id: str
    seconds: float
    images: int


class Metrics:
    def __init__(self, live: LiveProjects, reports: Reports) -> None:
        self._live = live
        self._reports = reports
        self._started = time.monotonic()
        self._recent: deque[_Answered] = deque(maxlen=20_000)
        self.registry = registry = CollectorRegistry()
        self._stages = Histogram(
            "geoshot_stage_seconds", "Time by stage", ["stage"], buckets=_BUCKETS, registry=registry
        )
        self._answers = Counter("geoshot_predictions", "Images by outcome", ["project", "outcome"], registry=registry)
        self.responses = Counter("geoshot_responses", "HTTP responses by status", ["status"], registry=registry)
        self.requests_in_flight = Gauge("geoshot_requests_in_flight", "Requests with images", registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)
        registry.register(JobMetrics(live.store))

    def timed(self, stage: str) -> AbstractContextManager[Any]:
        return self._stages.labels(stage).time()

    def observe(self, stage: str, seconds: float) -> None:
        self._stages.labels(stage).observe(seconds)

    def count_prediction(self, project: ProjectRow, results: list[dict[str, Any]], seconds: float) -> None:
        self.observe("request", seconds)
        self._recent.append(_Answered(time.monotonic(), project.id, seconds, len(results)))
        outcomes = [_outcome(result) for result in results]
        # Zeros too, or a project with no unknown would have no share of them.
        for outcome in ("labelled", "unknown", "error"):
            self._answers.labels(project.name, outcome).inc(outcomes.count(outcome))

    def last_minute(self, project_id: str | None) -> dict[str, float | None]:
        """In one project, or with None in all."""
        now = time.monotonic()
        kept = list(self._recent)
        known_since = kept[0].at if len(kept) == self._recent.maxlen else self._started
        span = min(_WINDOW, now - known_since)
        recent = [entry for entry in kept if entry.at >= now - span and project_id in (None, entry.project_id)]
        median, p99 = np.quantile([1000 * entry.seconds for entry in recent], [0.5, 0.99]) if recent else (None, None)
        return {
            "requests_per_second": len(recent) / span,
            "images_per_second": sum(entry.images for entry in recent) / span,
            "median_ms": median,
            "p99_ms": p99,
        }

    def collect(self) -> Iterator[Metric]:
        versions = GaugeMetricFamily("geoshot_live_version", "The version that serves", labels=["project"])
        for name, snapshot in self._live.projects.items():
            versions.add_metric([name], snapshot.version.number)
        yield versions
        yield from self._quality()

    def _quality(self) -> Iterator[Metric]:
        """A project has these only if it has test photos, and once its live version has been measured on them."""
        photos = GaugeMetricFamily("geoshot_test_photos", "By the live version's answer", labels=["project", "outcome"])
        rates = GaugeMetricFamily("geoshot_test_error_rate", "The share of names that are wrong", labels=["project"])
        tested = {name: snapshot for name, snapshot in self._live.projects.items() if snapshot.contents.tests}
        reports = {name: self._reports.of(snapshot) for name, snapshot in tested.items()}
        ready, _ = wait(reports.values(), _WAIT_FOR_REPORTS)
        for name, making in reports.items():
            if making in ready and not making.exception():
                report = making.result()
                for outcome in ("right", "wrong", "missed"):
                    photos.add_metric([name, outcome], report[outcome])
                if report["error_rate"] is not None:
                    rates.add_metric([name], report["error_rate"])
        yield photos
        yield rates


def _outcome(result: dict[str, Any]) -> str:
    if "error" in result:
        return "error"
    return "unknown" if result["label"] is None else "labelled"
