"""Projects and their bases."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from geoshot.app.http.schemas.common import Answer, Request
from geoshot.app.http.schemas.history import Job
from geoshot.app.store.tables import Publish
from geoshot.model.starters import Starter, StarterBackbone
from geoshot.model.version import Method

ProjectName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$", examples=["shop"])]


class Base(Answer):
    id: str
    name: str
    backbone: str
    image_size: int
    classes: int
    anchors: bool


class BaseReplaced(Answer):
    job: Job | None = Field(description="null for a dry run")
    base: Base
    vanishing_labels: list[str]


class Project(Answer):
    name: str
    base: Base
    version: int
    classes: int
    shots: int
    held_shots: int
    damaged_shots: int
    tests: int
    method: Method
    novel_prior: float | None
    threshold: float | None = Field(description="null to use the derived one")
    max_error: float | None
    publish: Publish
    threshold_in_use: float
    review: bool
    review_all: bool
    flip: bool | None = Field(description="null to learn from the shots which classes may be mirrored")
    created_at: datetime


class NewProject(Request):
    name: ProjectName
    base: Starter = "imagenet"
    backbone: StarterBackbone | None = Field(default=None, description="By default the server's, or else siglip2-b")


class ProjectChange(Request):
    method: Method = "calibrated"
    novel_prior: float | None = Field(default=None, gt=0, lt=1, description="For the published method")
    threshold: float | None = Field(default=None, ge=0, le=1)
    max_error: float | None = Field(default=None, gt=0, lt=1, description="The share of labels that may be wrong")
    publish: Publish = Field(default="auto", description="With `manual`, an admin activates each version")
    review: bool = False
    review_all: bool = Field(default=False, description="With `review`, keep every photo and not only uncertain ones")
    flip: bool | None = None
