"""Keeps disk use bounded: what crashes left behind, old jobs and unused bases."""

from datetime import timedelta

from sqlalchemy import delete, select

from geoshot.app.projects import bases, jobs
from geoshot.app.projects.transfer.uploads import sweep_uploads
from geoshot.app.store import staging, trash
from geoshot.app.store.files import is_partial, post_marker, review_file
from geoshot.app.store.store import Store
from geoshot.app.store.tables import (
    BaseRow,
    PostRow,
    ReviewRow,
    VersionRow,
    WorkerRow,
    now,
)

# A file with no row may belong to a request that is still under way.
GRACE = timedelta(days=1)
_JOBS_KEPT_FOR = timedelta(days=90)


def sweep(store: Store) -> None:
    """Finish what a crash or an outage cut short."""
    staging.sweep(store)
    trash.empty(store)


def tidy(store: Store) -> None:
    old = now() - GRACE
    with store.database.write() as session:
        jobs.forget_old(session, now() - _JOBS_KEPT_FOR)
        session.execute(delete(WorkerRow).where(WorkerRow.seen_at < old))
        bases.remove_unused(session, BaseRow.created_at < old)
    trash.empty(store)
    sweep_uploads(store)
    # Shots are left out. None is destroyed on a guess: the database may have been restored from an older backup.
    with store.database.read() as session:
        referred = {
            "posts": {*map(post_marker, session.scalars(select(PostRow.id)))},
            "reviews": {*map(review_file, session.scalars(select(ReviewRow.id)))},
            "versions": {*session.scalars(select(VersionRow.file))},
        }
    for folder, keys in referred.items():
        store.files.delete([key for key, written in store.files.listing(folder) if key not in keys and written < old])
    store.files.delete([key for key, written in store.files.listing("bases") if is_partial(key) and written < old])
