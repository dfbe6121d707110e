"""The database schema. A change here needs a migration."""

import uuid
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal

from sqlalchemy import JSON, DateTime, Dialect, ForeignKey, Index, MetaData, String, TypeDecorator, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from geoshot.model.novel import Method

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Scope = Literal["predict", "enrol", "admin"]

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
    flip: Mapped[bool | None]
    created_at: Mapped[Created]


class ClassRow(Table):
    __tablename__ = "classes"
    __table_args__ = (UniqueConstraint("project_id", "key"),)

    id: Mapped[Id]
    project_id: Mapped[ProjectId]
    name: Mapped[str]
    key: Mapped[str]
    created_at: Mapped[Created]


class ShotRow(Table):
    """A shot with no class is a negative. `position` orders a project's shots by arrival."""

    __tablename__ = "shots"
    __table_args__ = (Index(None, "project_id", "position"),)

    id: Mapped[Id]
    project_id: Mapped[ProjectId]
    class_id: Mapped[str | None] = mapped_column(ForeignKey("classes.id", ondelete="CASCADE"), index=True)
    position: Mapped[int]
    digest: Mapped[str] = mapped_column(index=True)
    filename: Mapped[str]
    created_at: Mapped[Created]


class VersionRow(Table):
    """`file` is None where there is nothing to store, and for a version that has been `pruned`."""

    __tablename__ = "versions"

    project_id: Mapped[ProjectId] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    base_id: Mapped[str] = mapped_column(ForeignKey("bases.id"))
    job_id: Mapped[str | None]
    file: Mapped[str | None]
    pruned: Mapped[bool] = mapped_column(default=False)
    summary: Mapped[dict[str, Any]] = mapped_column(default=dict)
    created_at: Mapped[Created]


class JobRow(Table):
    """A queued job waits until `due_at`. Only the holder of `attempt` may report on it or publish.

    `restarts` counts the attempts that a change has voided.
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


class DeploymentRow(Table):
    """The only row. It is `bound` once the file store holds its id.

    `key_digest` is of the admin key that replicas share, and `key_folder` the id of the data folder that last set it.
    """

    __tablename__ = "deployment"

    id: Mapped[Id]
    bound: Mapped[bool] = mapped_column(default=False)
    key_digest: Mapped[str | None]
    key_folder: Mapped[str | None]
