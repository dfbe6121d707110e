"""Jobs and versions."""

from datetime import datetime

from pydantic import Field

from geoshot.app.http.schemas.common import Answer
from geoshot.app.store.tables import JobStatus
from geoshot.model.version import Method


class Job(Answer):
    id: str
    status: JobStatus
    phase: str | None
    progress: float
    losses: list[dict[str, float]]
    device: str | None
    note: str | None
    error: str | None
    version: int | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Changed(Answer):
    job: Job


class Version(Answer):
    number: int
    active: bool
    pruned: bool
    base_id: str
    job_id: str | None
    created_at: datetime
    base_replaced: bool = False
    shots_added: int = 0
    shots_removed: int = 0
    classes_added: int = 0
    classes_removed: int = 0
    changed_classes: list[str] = Field(default=[], description="The first 20, named as they were then")
    classes: int = 0
    shots: int = 0
    method: Method | None = None
    fine_tuned: bool = False
    continued: bool = False
    threshold: float | None = None
    anchors_changed: float | None = Field(default=None, description="Share of held-out base images that went novel")
    mean_recall: float | None = None


class VersionDetail(Version):
    recall: dict[str, float | None] = Field(description="By today's class names; null for a class of one shot")
