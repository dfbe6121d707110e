"""The review queue, corrections and undoing."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from geoshot.app.http.schemas.classes import Assign, Enrolled
from geoshot.app.http.schemas.common import Answer, Request
from geoshot.app.http.schemas.history import Job
from geoshot.app.http.schemas.predictions import Candidate


class ReviewItem(Answer):
    id: str
    filename: str
    label: str | None
    confidence: float
    top: list[Candidate]
    created_at: datetime


class Label(Assign):
    as_: Literal["shots", "tests"] = Field(default="shots", alias="as")


class LabelMany(Label):
    ids: list[str] = Field(min_length=1, max_length=1000)


class Corrected(Enrolled):
    moved_from: list[str | None] = Field(description="The classes that had these photos; null for the negatives")


class Undo(Request):
    token: str = Field(description="The `undo` of the change's answer")


class Undone(Answer):
    job: Job | None = Field(description="null if no shot changed")
