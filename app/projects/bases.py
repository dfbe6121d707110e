"""Takes base files into the store, mends them, and puts one under a project."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from geoshot.app.errors import ConflictError, DamagedError
from geoshot.app.process.builder import run_builder
from geoshot.app.projects import jobs, versions
from geoshot.app.store import trash
from geoshot.app.store.files import base_file, file_digest
from geoshot.app.store.store import Store
from geoshot.app.store.tables import BaseRow, JobRow, ProjectRow, ShotRow, TestPhotoRow, VersionRow, new_id
from geoshot.model.base import Base, read_base
from geoshot.model.starters import DEFAULT_BACKBONE, STARTER_BACKBONES, Starter, StarterBackbone

logger = logging.getLogger(__name__)


def starter_base(store: Store, starter: Starter, backbone: StarterBackbone | None = None) -> str:
    """Its id. It is built the first time only."""
    backbone = backbone or store.settings.starter_backbone or DEFAULT_BACKBONE
    with store.database.read() as session:
        if base_id := session.scalar(select(BaseRow.id).filter_by(starter=starter, backbone=backbone)):
            return base_id
    with _built_starter(store, starter, backbone) as path:
        return keep_base(store, path, BaseRow(name=starter, starter=starter, backbone=backbone))


def starter_for(store: Store, project: ProjectRow, starter: Starter, backbone: StarterBackbone | None) -> str:
    """Its id. With `backbone` None, the project keeps its network if that is a starter's."""
    return starter_base(store, starter, backbone or starter_backbone_of(store, project.base_id))


def starter_backbone_of(store: Store, base_id: str) -> StarterBackbone | None:
    """The starter network that this base is built on. None if it has another, or is too damaged to tell."""
    try:
        name = open_base(store, base_id).header.backbone.name
    except DamagedError:
        return None
    if name.startswith("vit_small_patch16_224."):
        return "vit-s"
    return name if name in STARTER_BACKBONES else None


def add_base(store: Store, path: Path, name: str) -> str:
    """Its id. A file is taken only once its network has been built and run."""
    read_base(path, name)
    digest = file_digest(path)
    mend_from_file(store, path, digest)
    with store.database.read() as session:
        if base_id := session.scalar(select(BaseRow.id).filter_by(digest=digest, name=name)):
            return base_id
    run_builder(store.settings, "graphs", path)
    return keep_base(store, path, BaseRow(name=name))


def keep_base(store: Store, path: Path, row: BaseRow) -> str:
    row.id = row.id or new_id()
    row.digest = file_digest(path)
    with path.open("rb") as file:
        store.files.put(base_file(row.id), file)
    with store.database.write() as session:
        session.merge(row)
    return row.id


def open_base(store: Store, base_id: str) -> Base:
    """A starter that is damaged is built again. A trained base can only be mended from a copy."""
    if not is_intact(store, base_id):
        row = _row(store, base_id)
        if row.starter is None:
            raise DamagedError(f"The base {row.name!r} is lost or damaged. Give its file again: PUT /base, or --base.")
        with store.database.alone("starter"):
            if not is_intact(store, base_id):  # Another process may have been quicker.
                logger.warning("The %s base is lost or damaged", row.starter)
                with _built_starter(store, cast(Starter, row.starter), cast(StarterBackbone, row.backbone)) as path:
                    keep_base(store, path, row)
    return store.base(base_id)


def is_intact(store: Store, base_id: str) -> bool:
    try:
        store.base(base_id)
    except DamagedError:
        return False
    return True


def mend_from_file(store: Store, path: Path, digest: str) -> None:
    with store.database.read() as session:
        copies = list(session.scalars(select(BaseRow).filter_by(digest=digest)))
    for row in copies:
        if not is_intact(store, row.id):
            keep_base(store, path, row)


def replace_base(store: Store, project_id: str, base_id: str) -> JobRow:
    """The active version serves until the job has enrolled all shots on the new base."""
    with store.database.change(project_id) as (session, project):
        if session.get_one(BaseRow, base_id).digest is None:
            raise ConflictError("The base was removed with another project just now. Send it again.")
        project.base_id = base_id
        jobs.restart_running(session, project_id)
        job = jobs.request_job(session, project_id)
        if not _needs_a_worker(session, project):
            summary = {"base_replaced": True, "previous": project.active_version}
            project.active_version = versions.add_version(session, project, job.id, None, summary)
            versions.prune(session, project, store.settings.kept_versions)
            jobs.succeed_pending(session, project_id, project.active_version)
            session.refresh(job)
    trash.empty(store)
    return job


def remove_unused(session: Session, among: ColumnElement[bool]) -> None:
    """Remove the files of trained bases that no project and no stored version needs."""
    used = set(session.scalars(select(ProjectRow.base_id)))
    used |= set(session.scalars(select(VersionRow.base_id).filter_by(pruned=False).distinct()))
    trained = select(BaseRow).where(BaseRow.starter.is_(None), BaseRow.digest.is_not(None))
    for base in session.scalars(trained.where(among, BaseRow.id.not_in(used))).all():
        # The row stays, as pruned versions refer to it. Without its digest, the same file can be added again.
        base.digest = None
        base.name = ""
        trash.add(session, [base_file(base.id)])


def _needs_a_worker(session: Session, project: ProjectRow) -> bool:
    """Not if there is nothing to enrol, nothing to measure and nobody to ask."""
    photos = (select(table.id).filter_by(project_id=project.id).limit(1) for table in (ShotRow, TestPhotoRow))
    return project.publish == "manual" or any(session.scalar(query) for query in photos)


def _row(store: Store, base_id: str) -> BaseRow:
    with store.database.read() as session:
        return session.get_one(BaseRow, base_id)


@contextmanager
def _built_starter(store: Store, starter: Starter, backbone: StarterBackbone) -> Iterator[Path]:
    logger.info("Preparing the %s base on %s. The first time, this downloads the network.", starter, backbone)
    with tempfile.TemporaryDirectory(dir=store.settings.tmp_dir) as folder:
        path = Path(folder, starter)
        run_builder(store.settings, "starter", path, starter, backbone)
        yield path
