"""What the HTTP API takes and gives."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from geoshot.app.tables import JobStatus, Scope
from geoshot.model.novel import Method
from geoshot.model.starters import Starter, StarterBackbone

ProjectName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$", examples=["shop"])]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Answer(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Problem(Answer):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str


class V2Error(Answer):
    error: str


class Page[Item](Answer):
    items: list[Item]
    total: int


class Candidate(Answer):
    label: str
    stream: Literal["base", "novel"]
    cosine: float
    score: float = Field(description="The cosine after calibration: what is ranked, and what the threshold applies to")
    probability: float


class Prediction(Answer):
    filename: str
    label: str | None = Field(description="null if the image belongs to no known class")
    confidence: float
    top: list[Candidate]


class Unreadable(Answer):
    filename: str
    error: str


class Results[Item](Answer):
    version: int
    results: list[Item | Unreadable]


class Embedding(Answer):
    filename: str
    embedding: list[float]


class NearShot(Answer):
    id: str
    class_: str | None = Field(alias="class")
    cosine: float


class Explanation(Prediction):
    heat_map: list[list[float]] = Field(description="Rows of values from 0 to 1, covering the whole picture")
    overlay: str = Field(description="The picture, squeezed square and dimmed by the heat map, as a data URL")
    nearest: list[NearShot]


class Class(Answer):
    id: str
    name: str
    kind: Literal["base", "novel"]
    shots: int
    cover: str | None = Field(default=None, description="The id of its first shot")
    recall: float | None = Field(default=None, description="Share of its shots that were recognised when left out")
    confused_with: list[str] = []
    suspect_shots: int = 0
    needs_shots: bool = False


class Shot(Answer):
    id: str
    filename: str
    class_: str | None = Field(alias="class", description="null for a negative")
    created_at: datetime
    looks_like: str | None = Field(description="Another class that it was taken for when left out")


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


class PostedShot(Answer):
    id: str
    filename: str
    duplicate: bool


class Enrolled(Answer):
    class_: Class | None = Field(alias="class", description="null for negatives")
    shots: list[PostedShot]
    job: Job


class Changed(Answer):
    job: Job


class Merged(Changed):
    class_: Class = Field(alias="class")


class Moved(Changed):
    shot: Shot


class Imported(Changed):
    classes: int
    shots: int
    duplicates: int
    notes: list[str]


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
    method: Method
    novel_prior: float | None
    threshold: float | None = Field(description="null to use the derived one")
    threshold_in_use: float
    review: bool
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
    review: bool = False
    flip: bool | None = None


class Rename(Request):
    name: str


class Merge(Request):
    into: str


class Assign(Request):
    class_: str | None = Field(alias="class", description="null for the negatives")


class Key(Answer):
    id: str
    name: str
    project: str
    scope: Scope
    created_at: datetime


class CreatedKey(Key):
    key: str = Field(description="Shown only now")


class NewKey(Request):
    name: str = Field(default="", max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")
    scope: Scope
    project: ProjectName | None = None


class Login(Request):
    key: str


class Holder(Answer):
    scope: Scope
    project: str | None = Field(description="null for the server's admin key")


class ReviewItem(Answer):
    id: str
    filename: str
    label: str | None
    confidence: float
    top: list[Candidate]
    created_at: datetime


class MapPoint(Answer):
    kind: Literal["base", "shot"]
    label: str
    shot: str | None
    x: float
    y: float


class FeatureMap(Answer):
    before: list[MapPoint]
    after: list[MapPoint]


class Ready(Answer):
    status: Literal["ready"] = "ready"
    device: str
    precision: str


class Status(Ready):
    geoshot: str
    cores: int
    workers: list[str] = Field(description="The device of each worker that is alive")
    requests_per_second: float
    images_per_second: float
    median_ms: float | None
    p99_ms: float | None


def upload_form(description: str, many: bool = True) -> dict[str, Any]:
    """The OpenAPI request body of a route that streams its own."""
    file = {"type": "string", "format": "binary"}
    field = {"files": {"type": "array", "items": file}} if many else {"file": file}
    content: dict[str, Any] = {
        "multipart/form-data": {"schema": {"type": "object", "properties": field, "required": list(field)}},
        "application/octet-stream": {"schema": file},
    }
    if many:
        images = {"images": {"type": "array", "items": {"type": "string", "description": "Base64 or a data URL"}}}
        content["application/json"] = {"schema": {"type": "object", "properties": images, "required": ["images"]}}
    return {"requestBody": {"required": True, "description": description, "content": content}}


IMAGES = upload_form("Files under any field name, one image as the body, or base64 in JSON")
