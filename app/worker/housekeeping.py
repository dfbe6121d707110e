"""Keeps disk use bounded: what crashes left behind, old jobs, unused bases and the caches."""

import shutil
import time
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import delete, select

from geoshot.app.store import caches, staging, trash
from geoshot.app.store.files import base_file, is_partial, post_marker, review_file
from geoshot.app.store.store import Store
from geoshot.app.store.tables import (
    BaseRow,
    JobRow,
    PostRow,
    ProjectRow,
    ReviewRow,
    ShotRow,
    VersionRow,
    WorkerRow,
    now,
)

# A file with no row may belong to a request that is still under way.
GRACE = timedelta(days=1)
_JOBS_KEPT_FOR = timedelta(days=90)


def trim_caches(store: Store) -> None:
    """What is on this machine alone, so replicas do it too."""
    with store.database.read() as session:
        digests = {*session.scalars(select(ShotRow.digest)), *session.scalars(select(ReviewRow.digest))}
    caches.trim(store.settings, digests)
    for leftover in store.settings.tmp_dir.iterdir():
        with suppress(OSError):
            if leftover.stat().st_mtime < time.time() - GRACE.total_seconds():
                shutil.rmtree(leftover)


def sweep(store: Store) -> None:
    """Finish what a crash or an outage cut short."""
    staging.sweep(store)
    trash.empty(store)


def tidy(store: Store) -> None:
    old = now() - GRACE
    with store.database.write() as session:
        session.execute(delete(JobRow).where(JobRow.finished_at < now() - _JOBS_KEPT_FOR))
        session.execute(delete(WorkerRow).where(WorkerRow.seen_at < old))
        bases = {*session.scalars(select(ProjectRow.base_id))}
        bases |= {*session.scalars(select(VersionRow.base_id).filter_by(pruned=False).distinct())}
        # The row stays, as pruned versions name it. Without its digest, the same file can be added again.
        unused = select(BaseRow).where(BaseRow.id.not_in(bases), BaseRow.starter.is_(None), BaseRow.created_at < old)
        for base in session.scalars(unused.where(BaseRow.digest.is_not(None))).all():
            base.digest = None
            trash.add(session, [base_file(base.id)])
    trash.empty(store)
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
