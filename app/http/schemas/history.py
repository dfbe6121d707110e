"""Jobs and versions."""

from datetime import datetime
from typing import Self

from pydantic import Field, model_validator

from geoshot.app.http.schemas.common import Answer
from geoshot.app.http.schemas.quality import PhotoCounts
from geoshot.app.store.tables import JobStatus
from geoshot.model.version import Method

_LEFT_OUT = "Left out, as their files are lost or damaged:"


class LeftOutShot(Answer):
    id: str
    filename: str


class Job(Answer):
    id: str
    status: JobStatus
    phase: str | None
    progress: float
    losses: list[dict[str, float]]
    device: str | None
    note: str | None
    error: str | None
    left_out: list[LeftOutShot] = Field(description="Shots whose files are lost or damaged")
    version: int | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @model_validator(mode="after")
    def _note_what_was_left_out(self) -> Self:
        """Here and not in the row, so that the name of a deleted shot is erased in one place."""
        if self.left_out and _LEFT_OUT not in (self.note or ""):
            names = ", ".join(f"{shot.filename} ({shot.id})" for shot in self.left_out[:5])
            more = f" and {len(self.left_out) - 5} more" if len(self.left_out) > 5 else ""
            self.note = f"{self.note or ''} {_LEFT_OUT} {names}{more}.".strip()
        return self


class Changed(Answer):
    job: Job


class Version(Answer):
    number: int
    active: bool
    not_activated: str | None = Field(default=None, description="Why its job did not activate it")
    tested: PhotoCounts | None = Field(default=None, description="On the test photos that there were when it was made")
    pruned: bool
    damaged: bool
    base_id: str
    job_id: str | None
    created_at: datetime
    previous: int | None = Field(default=None, description="The version that was active, which the changes are from")
    rebuilt: bool = Field(default=False, description="It replaced a damaged version, so its changes are unknown")
    base_replaced: bool = False
    shots_added: int = 0
    shots_removed: int = 0
    classes_added: int = 0
    classes_removed: int = 0
    changed_classes: list[str] = Field(default=[], description="The first 20 of those that still exist")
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
