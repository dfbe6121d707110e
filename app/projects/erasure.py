"""Removes what is left of deleted shots, classes and projects: in stored versions, in other rows, and in SQLite's file.

The transaction of a deletion leaves an `ErasureRow`. That row goes last, so an erasure that is cut short is repeated.
"""

from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from geoshot.app.errors import DamagedError
from geoshot.app.projects import jobs, versions
from geoshot.app.projects.contents import Contents, read_contents
from geoshot.app.projects.transfer.uploads import sweep_uploads
from geoshot.app.store import trash
from geoshot.app.store.files import review_file, version_file
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ErasureRow, JobRow, ProjectRow, ReviewRow, VersionRow, new_id, now
from geoshot.model.scoring.erasure import without_shots

# A file is written before its row. One that still has none after this long was left by a crash or an outage.
_TIME_TO_GET_A_ROW = timedelta(seconds=20)


def erase(store: Store) -> None:
    if not _requests(store):
        return
    with store.database.alone("erasure"):
        requests = _requests(store)
        for project_id in set(requests.values()):
            _erase_in(store, project_id)
        sweep_uploads(store)
        trash.empty(store)
        no_stray_is_left = _remove_strays(store)
        store.database.scrub()
        if not no_stray_is_left:
            return
        with store.database.write() as session:
            for request_id in requests:
                session.execute(delete(ErasureRow).filter_by(id=request_id))


def _requests(store: Store) -> dict[str, str]:
    """The project of each."""
    with store.database.read() as session:
        return dict(session.execute(select(ErasureRow.id, ErasureRow.project_id)).all())


def _erase_in(store: Store, project_id: str) -> None:
    with store.database.read() as session:
        if session.get(ProjectRow, project_id) is None:
            return
        contents = read_contents(session, project_id)
        stored = list(session.scalars(select(VersionRow).filter_by(project_id=project_id, pruned=False)))
    for version in stored:
        _rewrite(store, version, contents)
    with store.database.change(project_id) as (session, _):
        _forget_names(session, project_id)


def _rewrite(store: Store, version: VersionRow, contents: Contents) -> None:
    """Give the version a file without the deleted shots. It can still be activated."""
    try:
        weights = versions.load_weights(store, version)
    except DamagedError:
        # Nobody can tell what is in it.
        if versions.mark_damaged(store, version):
            with store.database.change(version.project_id) as (session, _):
                versions.drop_file(session, session.get_one(VersionRow, (version.project_id, version.number)))
        return
    deleted = versions.shot_ids_of(weights) - {shot.id for shot in contents.shots}
    if weights is None or not deleted:
        return
    replacement = versions.save_weights(store, new_id(), without_shots(weights, deleted))
    groups = weights.shots.groups_by_id()
    thinned = {groups[shot_id] for shot_id in deleted} | set(version.summary.get("thinned_classes", []))
    with store.database.change(version.project_id) as (session, _):
        row = session.get_one(VersionRow, (version.project_id, version.number))
        if row.file == version.file:  # Or else it was pruned meanwhile.
            versions.drop_file(session, row)
            row.file = replacement.file
            row.digest = replacement.digest
            # The next version can no longer see from the file which classes have lost shots.
            row.summary = row.summary | {"thinned_classes": sorted(thinned & contents.names.keys())}


def _forget_names(session: Session, project_id: str) -> None:
    contents = read_contents(session, project_id)
    jobs.forget_deleted_shots(session, project_id, {shot.id for shot in contents.shots})
    # Rows from 0.1.0 hold the names of classes, where later ones hold their ids.
    names = set(contents.names.values())
    for version in session.scalars(select(VersionRow).filter_by(project_id=project_id)):
        if "changed_classes" in version.summary:
            kept = [name for name in version.summary["changed_classes"] if name in names]
            version.summary = version.summary | {"changed_classes": kept}
    for review in session.scalars(select(ReviewRow).filter_by(project_id=project_id)):
        if "top" in review.prediction:
            top = [entry for entry in review.prediction["top"] if entry["stream"] == "base" or entry["label"] in names]
            label = review.prediction["label"]
            review.prediction = {"label": label if top and top[0]["label"] == label else None, "top": top}


def _remove_strays(store: Store) -> bool:
    """Versions and review photos that got no row, as when their writer was killed. False if some have to wait."""
    # Before the rows, so that a new file is never taken for a stray.
    files = dict([*store.files.listing("versions"), *store.files.listing("reviews")])
    with store.database.read() as session:
        attempts = session.scalars(select(JobRow.attempt).filter_by(status="running"))
        named = {version_file(attempt) for attempt in attempts if attempt}
        named.update(filter(None, session.scalars(select(VersionRow.file))))
        named.update(map(review_file, session.scalars(select(ReviewRow.id))))
    strays = files.keys() - named
    old_enough = {key for key in strays if files[key] < now() - _TIME_TO_GET_A_ROW}
    store.files.delete(old_enough)
    return old_enough == strays
