"""Verifies every row against its file, and rebuilds what can be rebuilt. The server may be running."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select, text

from geoshot.app.errors import DamagedError
from geoshot.app.projects import bases, holds, jobs, reviews, versions
from geoshot.app.store import damage, originals
from geoshot.app.store.files import review_file
from geoshot.app.store.store import Store, file_digest_of, file_of
from geoshot.app.store.tables import (
    PENDING,
    BaseRow,
    ClassRow,
    ProjectRow,
    ReviewRow,
    ShotRow,
    TestPhotoRow,
    VersionRow,
)
from geoshot.model.errors import InputError
from geoshot.model.graphs.devices import choose_device


@dataclass(frozen=True)
class Finding:
    """`remedy` is what was done about it, or else what can be."""

    subject: str
    remedy: str
    repaired: bool = False


class Check:
    def __init__(self, store: Store, repair: bool) -> None:
        self.store = store
        self.repair = repair
        self.files = 0

    def findings(self) -> Iterator[Finding]:
        """Bases and photos come first, as versions are rebuilt from them."""
        self._require_sound_database()
        with self.store.database.read() as session:
            stored_bases = list(session.scalars(select(BaseRow).where(BaseRow.digest.is_not(None))))
            projects = list(session.scalars(select(ProjectRow).order_by(ProjectRow.name)))
        for base in stored_bases:
            yield from self._base(base)
        for project in projects:
            yield from self._photos(project)
            yield from self._reviews(project)
            yield from self._versions(project)

    def _require_sound_database(self) -> None:
        if self.store.database.is_sqlite:
            with self.store.database.read() as session:
                verdict = session.scalar(text("PRAGMA integrity_check(1)"))
            if verdict != "ok":
                raise InputError(f"The database is damaged ({verdict}). Restore a backup.")

    def _base(self, base: BaseRow) -> Iterator[Finding]:
        self.files += 1
        if bases.is_intact(self.store, base.id):
            return
        subject = f"The base {base.name!r} ({base.id})"
        if base.starter is None:
            yield Finding(subject, "Give its file again, with PUT /base or --base.")
        elif self.repair:
            bases.open_base(self.store, base.id)
            yield Finding(subject, "It was built again.", repaired=True)
        else:
            yield Finding(subject, "--repair builds it again.")

    def _photos(self, project: ProjectRow) -> Iterator[Finding]:
        with self.store.database.read() as session:
            shots = list(session.scalars(select(ShotRow).filter_by(project_id=project.id)))
            tests = list(session.scalars(select(TestPhotoRow).filter_by(project_id=project.id)))
            names = dict(session.execute(select(ClassRow.id, ClassRow.name).filter_by(project_id=project.id)).all())
        photos: list[ShotRow | TestPhotoRow] = [*shots, *tests]
        self.files += len(set(map(file_of, photos)))
        broken = [photo for photo in damage.damaged_among(self.store, photos) if self._exists(photo)]
        mended = {photo for photo in broken if self.repair and self._mend_from_twin(photo)}
        if self.repair:
            lost = set(broken) - mended
            damage.mark(self.store, project.id, list(lost), damaged=True)
            damage.mark(self.store, project.id, [p for p in photos if p.damaged and p not in lost], damaged=False)
        for photo in broken:
            kind = "test photo"
            if isinstance(photo, ShotRow):
                kind = f"shot of {names[photo.class_id]!r}" if photo.class_id else "negative"
            subject = f"{project.name}: the {kind}, {photo.filename!r} ({photo.id})"
            if photo in mended:
                yield Finding(subject, "It was mended from another copy of the photo.", repaired=True)
            else:
                yield Finding(subject, "Post the photo again, or delete it. It is left out until then.")

    def _mend_from_twin(self, photo: ShotRow | TestPhotoRow) -> bool:
        """The same photo may be stored for another class or project."""
        with self.store.database.read() as session:
            twins = originals.with_file_digest(session, [file_digest_of(photo)])
        for twin in twins:
            with suppress(DamagedError):
                self.store.files.put(file_of(photo), self.store.read_shot(twin))
                return True
        return False

    def _reviews(self, project: ProjectRow) -> Iterator[Finding]:
        with self.store.database.read() as session:
            queue = list(session.scalars(select(ReviewRow).filter_by(project_id=project.id)))
        self.files += len(queue)
        for review in queue:
            subject = f"{project.name}: the photo in review, {review.filename!r} ({review.id})"
            with suppress(DamagedError):
                self.store.read_checked(review_file(review.id), review.digest, subject)
                continue
            if self.repair:
                reviews.remove(self.store, review)
                yield Finding(subject, "It was taken out of review.", repaired=True)
            elif self._exists(review):
                yield Finding(subject, "--repair takes it out of review.")

    def _versions(self, project: ProjectRow) -> Iterator[Finding]:
        with self.store.database.read() as session:
            stored = list(session.scalars(select(VersionRow).filter_by(project_id=project.id, pruned=False)))
        for version in stored:
            self.files += bool(version.file)
            with suppress(DamagedError):
                versions.load_weights(self.store, version)
                continue
            with self.store.database.read() as session:
                if not session.scalar(select(VersionRow).filter_by(project_id=project.id, file=version.file)):
                    continue  # Its file was replaced or pruned just now.
            yield self._damaged_version(project, version)

    def _damaged_version(self, project: ProjectRow, version: VersionRow) -> Finding:
        subject = f"{project.name}: version {version.number}"
        is_active = version.number == project.active_version
        if not self.repair:
            return Finding(subject, "--repair trains it again." if is_active else "--repair removes it.")
        versions.mark_damaged(self.store, version)
        if is_active and (failure := self._rebuild(project)):
            return Finding(subject, f"Training it again failed: {failure}")
        with self.store.database.change(project.id) as (session, now_stored):
            versions.give_up(session, session.get_one(VersionRow, (project.id, version.number)))
        if is_active:
            return Finding(subject, f"It was trained again, as version {now_stored.active_version}.", repaired=True)
        return Finding(subject, "It was removed, so it cannot be rolled back to.", repaired=True)

    def _rebuild(self, project: ProjectRow) -> str | None:
        """The job runs in this process if there is no worker. Gives why it failed, if it did."""
        from geoshot.app.worker.runner import Runner  # Here, since only this needs torch.

        job = holds.start_job(self.store, project.id, release=False)
        while job.status in PENDING:
            if jobs.worker_devices(self.store):
                time.sleep(0.2)
            else:
                Runner(self.store, choose_device(self.store.settings.device)).run(job.id)
            job = jobs.get_job(self.store, project.id, job.id)
        return None if job.status == "succeeded" else job.error or job.note

    def _exists(self, row: ShotRow | TestPhotoRow | ReviewRow) -> bool:
        """A file is also missing if its row was deleted just now."""
        with self.store.database.read() as session:
            return session.get(type(row), row.id) is not None
