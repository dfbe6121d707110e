"""Takes base files into the store, and puts one under a project."""

import logging
import tempfile
from pathlib import Path

from sqlalchemy import exists, select, update

from geoshot.app.process.builder import run_builder
from geoshot.app.projects import jobs
from geoshot.app.projects.versions import add_version
from geoshot.app.store import trash
from geoshot.app.store.files import base_file, file_digest
from geoshot.app.store.store import Store
from geoshot.app.store.tables import PENDING, BaseRow, JobRow, ShotRow, new_id
from geoshot.model.base import read_base
from geoshot.model.starters import DEFAULT_BACKBONE, STARTER_BACKBONES, Starter, StarterBackbone

logger = logging.getLogger(__name__)


def starter_base(store: Store, starter: Starter, backbone: StarterBackbone | None = None) -> str:
    """Its id. It is built the first time only."""
    backbone = backbone or store.settings.starter_backbone or DEFAULT_BACKBONE
    with store.database.read() as session:
        if base_id := session.scalar(select(BaseRow.id).filter_by(starter=starter, backbone=backbone)):
            return base_id
    logger.info("Preparing the %s base on %s. The first time, this downloads the network.", starter, backbone)
    with tempfile.TemporaryDirectory(dir=store.settings.tmp_dir) as folder:
        path = Path(folder, starter)
        run_builder(store.settings, "starter", path, starter, backbone)
        return keep_base(store, path, BaseRow(name=starter, starter=starter, backbone=backbone))


def starter_backbone_of(store: Store, base_id: str) -> StarterBackbone | None:
    """The starter network that this base is built on, or None if it has another."""
    name = store.base(base_id).header.backbone.name
    if name.startswith("vit_small_patch16_224."):
        return "vit-s"
    return name if name in STARTER_BACKBONES else None


def add_base(store: Store, path: Path, name: str) -> str:
    """Its id. A file is taken only once its network has been built and run."""
    read_base(path, name)
    digest = file_digest(path)
    with store.database.read() as session:
        if base_id := session.scalar(select(BaseRow.id).filter_by(digest=digest, name=name)):
            return base_id
    run_builder(store.settings, "graphs", path)
    return keep_base(store, path, BaseRow(name=name))


def replace_base(store: Store, project_id: str, base_id: str) -> JobRow:
    """The active version serves until the job has enrolled all shots on the new base."""
    with store.database.change(project_id) as (session, project):
        project.base_id = base_id
        if not session.scalar(select(exists().where(ShotRow.project_id == project_id))):
            job = jobs.request_job(session, project_id)
            # With nothing to enrol, there is no reason to wait for a worker.
            add_version(session, project, job.id, None, {"base_replaced": True}, store.settings.kept_versions)
            done = jobs.ending("succeeded", progress=1.0, version=project.active_version)
            session.execute(
                update(JobRow).filter_by(project_id=project_id).where(JobRow.status.in_(PENDING)).values(done)
            )
        else:
            jobs.void_attempt(session, project_id)
            job = jobs.request_job(session, project_id)
    trash.empty(store)
    return job


def keep_base(store: Store, path: Path, row: BaseRow) -> str:
    row.id, row.digest = new_id(), file_digest(path)
    with path.open("rb") as file:
        store.files.put(base_file(row.id), file)
    with store.database.write() as session:
        session.add(row)
    return row.id
