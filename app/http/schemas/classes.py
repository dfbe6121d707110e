"""Classes and their shots."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from geoshot.app.http.schemas.common import Answer, Edges, Request
from geoshot.app.http.schemas.history import Changed, Job
from geoshot.app.store.tables import Hold


class Class(Answer):
    id: str
    name: str
    kind: Literal["base", "novel"]
    metadata: dict[str, Any] = Field(default={})
    shots: int
    held_shots: int = 0
    damaged_shots: int = 0
    cover: str | None = Field(default=None, description="The id of its first shot")
    recall: float | None = Field(default=None, description="Share of its shots that were recognised when left out")
    confused_with: list[str] = Field(default=[])
    suspect_shots: int = 0
    needs_shots: bool = False


class Shot(Answer):
    id: str
    filename: str
    box: Edges | None
    class_: str | None = Field(alias="class", description="null for a negative")
    created_at: datetime
    looks_like: str | None = Field(description="Another class that it was taken for when left out")
    held: bool = Field(description="Stored, but not predicted from")
    held_because: Hold | None
    damaged: bool = Field(description="Its file is lost or changed. Posting the photo again mends it")


class PostedShot(Answer):
    id: str
    filename: str
    box: Edges | None
    duplicate: bool
    held: bool
    also_in: list[str | None] = Field(description="Other classes that have this photo; null for the negatives")
    also_test: bool = Field(description="The same photo is a test photo")


class Undoable(Answer):
    undo: str = Field(description="For POST /undo, within an hour")


class Enrolled(Undoable):
    class_: Class | None = Field(alias="class", description="null for negatives")
    shots: list[PostedShot]
    job: Job


class Merged(Changed, Undoable):
    class_: Class = Field(alias="class")


class Moved(Changed, Undoable):
    shot: Shot


class ClassChange(Request):
    name: str | None = None
    metadata: dict[str, Any] | None = Field(default=None, description="Replaces all of it; up to 4 kB")

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.name is None and self.metadata is None:
            raise ValueError("send `name`, `metadata` or both. To clear the metadata, send {}")
        return self


class Merge(Request):
    into: str


class Assign(Request):
    class_: str | None = Field(alias="class", description="null for the negatives")
