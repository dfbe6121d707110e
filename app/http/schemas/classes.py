"""Classes and their shots."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from geoshot.app.http.schemas.common import Answer, Request
from geoshot.app.http.schemas.history import Changed, Job


class Class(Answer):
    id: str
    name: str
    kind: Literal["base", "novel"]
    shots: int
    cover: str | None = Field(default=None, description="The id of its first shot")
    recall: float | None = Field(default=None, description="Share of its shots that were recognised when left out")
    confused_with: list[str] = Field(default=[])
    suspect_shots: int = 0
    needs_shots: bool = False


class Shot(Answer):
    id: str
    filename: str
    class_: str | None = Field(alias="class", description="null for a negative")
    created_at: datetime
    looks_like: str | None = Field(description="Another class that it was taken for when left out")


class PostedShot(Answer):
    id: str
    filename: str
    duplicate: bool


class Enrolled(Answer):
    class_: Class | None = Field(alias="class", description="null for negatives")
    shots: list[PostedShot]
    job: Job


class Merged(Changed):
    class_: Class = Field(alias="class")


class Moved(Changed):
    shot: Shot


class Rename(Request):
    name: str


class Merge(Request):
    into: str


class Assign(Request):
    class_: str | None = Field(alias="class", description="null for the negatives")
