"""Creating, changing and deleting projects."""

import logging
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from geoshot.app.errors import ConflictError
from geoshot.app.projects import bases, holds, jobs
from geoshot.app.projects.versions import recipe_of
from geoshot.app.store import caches, trash
from geoshot.app.store.files import file_digest, review_file, shot_file
from geoshot.app.store.reserve import works_on_a_full_disk
from geoshot.app.store.store import Store
from geoshot.app.store.tables import PHOTO_TABLES, BaseRow, ProjectRow, ReviewRow, ShotRow, TestPhotoRow, VersionRow
from geoshot.model.base import read_base
from geoshot.model.starters import STARTERS, StarterBackbone

logger = logging.getLogger(__name__)

DEFAULT = "default"


def create_project(store: Store, name: str, base_id: str) -> ProjectRow:
    try:
        with store.database.write() as session:
            project = ProjectRow(name=name, base_id=base_id)
            session.add(project)
            session.flush()
            session.add(VersionRow(project_id=project.id, number=0, base_id=base_id))
    except IntegrityError:
        raise ConflictError(f"There is a project {name!r} already.") from None
    return project


def prepare_default_project(store: Store) -> None:
    """--base and --backbone act only when they differ from the last ones given, so a restart never undoes PUT /base.

    A file counts by its content: one that was trained again is a new base, and one that only moved is not.
    """
    given = store.settings.base
    backbone = store.settings.starter_backbone
    with store.database.alone("base"):
        with store.database.read() as session:
            project = session.scalar(select(ProjectRow).filter_by(name=DEFAULT))
        option = given
        if given and given not in STARTERS:
            option = file_digest(read_base(Path(given)).path)
            bases.mend_from_file(store, Path(given), option)
        if project is None:
            option = option or "imagenet"
            project = create_project(store, DEFAULT, _base_named(store, given or option, backbone))
        else:
            new_base = given if option != project.base_option else None
            new_backbone = backbone if backbone != project.backbone_option else None
            if not (new_base or new_backbone):
                return
            _apply_options(store, project, new_base, new_backbone)
        with store.database.change(project.id) as (_, stored):
            stored.base_option = option or stored.base_option
            stored.backbone_option = backbone or stored.backbone_option


def _apply_options(store: Store, project: ProjectRow, base: str | None, backbone: StarterBackbone | None) -> None:
    """Whichever of the two is None stays as the project has it."""
    with store.database.read() as session:
        base = base or session.get_one(BaseRow, project.base_id).starter
    if base is None:
        logger.warning("The default project keeps its trained base. --backbone %s applies to new projects.", backbone)
        return
    base_id = _base_named(store, base, backbone or bases.starter_backbone_of(store, project.base_id))
    if base_id != project.base_id:
        bases.replace_base(store, project.id, base_id)


def _base_named(store: Store, base: str, backbone: StarterBackbone | None) -> str:
    """The id of a starter, or of a file's base."""
    if base in STARTERS:
        return bases.starter_base(store, base, backbone)
    return bases.add_base(store, Path(base), Path(base).name)


def change_project(store: Store, project_id: str, changes: dict[str, Any]) -> None:
    with store.database.change(project_id) as (session, project):
        recipe = recipe_of(project)
        publish = project.publish
        for name, value in changes.items():
            setattr(project, name, value)
        if recipe_of(project) != recipe:
            jobs.request_job(session, project_id)
        if (publish, project.publish) == ("manual", "auto"):
            holds.stop_waiting_for_approval(session, project)


@works_on_a_full_disk
def delete_project(store: Store, project_id: str) -> None:
    """With all that it holds, and the trained bases that only it has used."""
    with store.database.change(project_id) as (session, project):
        if project.name == DEFAULT:
            raise ConflictError("The default project cannot be deleted.")

        def values_of(column: Any) -> list[Any]:
            return list(session.scalars(select(column).filter_by(project_id=project_id).where(column.is_not(None))))

        for table in PHOTO_TABLES:
            trash.add(session, map(shot_file, {*values_of(table.id), *values_of(table.file_id)}))
        trash.add(session, map(review_file, values_of(ReviewRow.id)))
        trash.add(session, values_of(VersionRow.file))
        trash.request_erasure(session, project_id)
        digests = values_of(ShotRow.digest) + values_of(TestPhotoRow.digest) + values_of(ReviewRow.digest)
        its_bases = {project.base_id, *values_of(VersionRow.base_id)}
        session.delete(project)
        session.flush()
        bases.remove_unused(session, BaseRow.id.in_(its_bases))
    trash.empty(store)
    caches.forget(store.settings, digests)
