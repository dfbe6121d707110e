"""The database schema. A change here needs a migration."""

import uuid
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal

from sqlalchemy import JSON, DateTime, Dialect, ForeignKey, Index, MetaData, String, TypeDecorator, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from geoshot.model.box import Box, Crop
from geoshot.model.version import Method

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Scope = Literal["predict", "enrol", "admin"]
Publish = Literal["auto", "manual"]
# Why a shot is held. One that waits for approval goes into the next version, which an admin then has to activate.
# One that was set aside, by a rollback or because it made a version worse, is not even trained on.
Hold = Literal["for_approval", "set_aside"]

PENDING: tuple[JobStatus, ...] = ("queued", "running")


def new_id() -> str:
    return uuid.uuid4().hex


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """SQLite forgets the time zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


Id = Annotated[str, mapped_column(primary_key=True, default=new_id)]
ProjectId = Annotated[str, mapped_column(ForeignKey("projects.id", ondelete="CASCADE"), index=True)]
Created = Annotated[datetime, mapped_column(default=now)]


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        datetime: UtcTime,
        dict[str, Any]: JSON,
        list[dict[str, float]]: JSON,
        list[dict[str, str]]: JSON,
        Literal: String,
    }


class BaseRow(Table):
    """Only a starter has a `starter` and a `backbone`. `digest` is None once the file has been removed."""

    __tablename__ = "bases"

    id: Mapped[Id]
    name: Mapped[str]
    digest: Mapped[str | None]
    starter: Mapped[str | None]
    backbone: Mapped[str | None]
    created_at: Mapped[Created]


class ProjectRow(Table):
    """`base_id` is what the next job builds on; the active version's base is what serves.

    `revision` counts the changes that a replica has to follow. `base_option` and `backbone_option` are the last
    --base and --backbone given.
    """

    __tablename__ = "projects"

    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    base_id: Mapped[str] = mapped_column(ForeignKey("bases.id"))
    base_option: Mapped[str | None]
    backbone_option: Mapped[str | None]
    active_version: Mapped[int] = mapped_column(default=0)
    revision: Mapped[int] = mapped_column(default=0)
    method: Mapped[Method] = mapped_column(default="calibrated")
    novel_prior: Mapped[float | None]
    threshold: Mapped[float | None]
    review: Mapped[bool] = mapped_column(default=False)
    review_all: Mapped[bool] = mapped_column(default=False)
    flip: Mapped[bool | None]
    max_error: Mapped[float | None]
    publish: Mapped[Publish] = mapped_column(default="auto")
    created_at: Mapped[Created]


class ClassRow(Table):
    """`key` is the name in the form in which names are compared. `imported` is true if an import made the class."""

    __tablename__ = "classes"
    __table_args__ = (UniqueConstraint("project_id", "key"),)

    id: Mapped[Id]
    project_id: Mapped[ProjectId]
    name: Mapped[str]
    key: Mapped[str]
    # The API calls this `metadata`, a name that SQLAlchemy keeps for itself.
    details: Mapped[dict[str, Any]] = mapped_column(default=dict)
    imported: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[Created]


class MayHaveBox:
    """The columns of a shot or test photo that is a box in a photo. For a whole photo, all three are None.

    The row's `digest` then stands for the file and the box together. A project's boxes in one photo share one file.
    """

    box: Mapped[list[int] | None] = mapped_column(JSON(none_as_null=True))
    file_id: Mapped[str | None] = mapped_column(index=True)
    file_digest: Mapped[str | None] = mapped_column(index=True)

    @property
    def crop(self) -> Crop | None:
        return crop_of(self)

    @crop.setter
    def crop(self, crop: Crop | None) -> None:
        if crop:
            self.box = list(crop.box)
            self.file_id = crop.file_id
            self.file_digest = crop.file_digest


def crop_of(row: Any) -> Crop | None:
    """From any row that has the columns of `MayHaveBox`."""
    return Crop(row.file_id, row.file_digest, Box(*row.box)) if row.box else None


class ShotRow(MayHaveBox, Table):
    """A shot with no class is a negative. `position` orders a project's shots by arrival.

    `imported` is true if only imports have brought it, and `damaged` if its file is known to be lost or changed.
    """

    __tablename__ = "shots"
    __table_args__ = (Index(None, "project_id", "position"),)

    id: Mapped[Id]
    project_id: Mapped[ProjectId]
    class_id: Mapped[str | None] = mapped_column(ForeignKey("classes.id", ondelete="CASCADE"), index=True)
    position: Mapped[int]
    digest: Mapped[str] = mapped_column(index=True)
    filename: Mapped[str]
    imported: Mapped[bool] = mapped_column(default=False)
    held: Mapped[Hold | None]
    damaged: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[Created]


class TestPhotoRow(MayHaveBox, Table):
    """A photo that versions are measured on. Its file is stored among the shots' files, under its own id.

    Its label is text, as it need not name a class. `key` is as for a class, and empty for a photo with no label.
    """

    __tablename__ = "test_photos"
    __table_args__ = (UniqueConstraint("project_id", "digest"),)
    __test__ = False  # pytest would take the class for a test.

    id: Mapped[Id]
    project_id: Mapped[ProjectId]
    label: Mapped[str | None]
    key: Mapped[str]
    digest: Mapped[str]
    filename: Mapped[str]
    imported: Mapped[bool] = mapped_column(default=False)
    damaged: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[Created]


PHOTO_TABLES = (ShotRow, TestPhotoRow)


class VersionRow(Table):
    """`file` is None where there is nothing to store, and for a version that has been `pruned`.

    Versions from 0.1.0 have no `digest`. `damaged` is true once the file is known to be lost or changed.
    """

    __tablename__ = "versions"

    project_id: Mapped[ProjectId] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    base_id: Mapped[str] = mapped_column(ForeignKey("bases.id"))
    job_id: Mapped[str | None]
    file: Mapped[str | None]
    digest: Mapped[str | None]
    damaged: Mapped[bool] = mapped_column(default=False)
    pruned: Mapped[bool] = mapped_column(default=False)
    summary: Mapped[dict[str, Any]] = mapped_column(default=dict)
    created_at: Mapped[Created]


class JobRow(Table):
    """A queued job waits until `due_at`. Only the holder of `attempt` may report on it or publish.

    `restarts` counts the attempts that a change has voided. `left_out` names the shots whose files were damaged.
    """

    __tablename__ = "jobs"

    id: Mapped[Id]
    project_id: Mapped[ProjectId]
    status: Mapped[JobStatus] = mapped_column(default="queued", index=True)
    attempt: Mapped[str | None]
    restarts: Mapped[int] = mapped_column(default=0)
    phase: Mapped[str | None]
    progress: Mapped[float] = mapped_column(default=0.0)
    losses: Mapped[list[dict[str, float]]] = mapped_column(default=list)
    device: Mapped[str | None]
    note: Mapped[str | None]
    error: Mapped[str | None]
    left_out: Mapped[list[dict[str, str]]] = mapped_column(default=list)
    version: Mapped[int | None]
    created_at: Mapped[Created]
    due_at: Mapped[datetime]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]


class KeyRow(Table):
    __tablename__ = "keys"

    id: Mapped[Id]
    project_id: Mapped[ProjectId]
    name: Mapped[str]
    scope: Mapped[Scope]
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[Created]


class LoginRow(Table):
    """A login to the dashboard. One that has `ended` is kept until it expires, so that its link stays used."""

    __tablename__ = "logins"

    id: Mapped[Id]
    key_id: Mapped[str]
    ended: Mapped[bool] = mapped_column(default=False)
    expires_at: Mapped[datetime]


class ReviewRow(Table):
    __tablename__ = "reviews"
    __table_args__ = (UniqueConstraint("project_id", "digest"),)

    id: Mapped[Id]
    project_id: Mapped[ProjectId]
    digest: Mapped[str]
    filename: Mapped[str]
    confidence: Mapped[float]
    prediction: Mapped[dict[str, Any]]
    created_at: Mapped[Created]


class DiscardRow(Table):
    """A photo that was discarded in Review, and is not kept for review again."""

    __tablename__ = "discards"

    project_id: Mapped[ProjectId] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[Created]


class WorkerRow(Table):
    __tablename__ = "workers"

    id: Mapped[Id]
    device: Mapped[str]
    seen_at: Mapped[datetime]


class PostRow(Table):
    """A post of shots whose files are being written."""

    __tablename__ = "posts"

    id: Mapped[Id]
    renewed_at: Mapped[datetime]


class TrashRow(Table):
    """A stored file that is to be removed, once the job `needed_by` no longer runs."""

    __tablename__ = "trash"

    id: Mapped[Id]
    key: Mapped[str]
    needed_by: Mapped[str | None]


class ErasureRow(Table):
    """Something of this project was deleted, and its traces are still to be removed. The project may be gone too."""

    __tablename__ = "erasures"

    id: Mapped[Id]
    project_id: Mapped[str]


class DeploymentRow(Table):
    """The only row. It is `bound` once the file store holds its id.

    `key_digest` is of the admin key that replicas share, and `key_folder` the id of the data folder that last set it.
    """

    __tablename__ = "deployment"

    id: Mapped[Id]
    bound: Mapped[bool] = mapped_column(default=False)
    key_digest: Mapped[str | None]
    key_folder: Mapped[str | None]
