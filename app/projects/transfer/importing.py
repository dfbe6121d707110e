"""Carries out an import, all or nothing: plan it, store its new files, and change the rows in one transaction."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

from sqlalchemy.orm import Session

from geoshot.app.errors import ConflictError, DamagedError
from geoshot.app.process.background import logged
from geoshot.app.projects import classes, jobs, shots, test_photos
from geoshot.app.projects.transfer import adapting, uploads
from geoshot.app.projects.transfer.outcome import Outcome, outcome_of
from geoshot.app.projects.transfer.plan import Holdings, ImportOptions, Plan, make_plan
from geoshot.app.store.damage import damaged_among
from geoshot.app.store.staging import Staged, Staging
from geoshot.app.store.store import Store, file_digest_of
from geoshot.app.store.tables import JobRow, ShotRow, TestPhotoRow
from geoshot.app.uploads import Limit
from geoshot.model.catalogue.boxes import require_inside
from geoshot.model.catalogue.contents import ReadOptions
from geoshot.model.catalogue.listing import ListedPhoto, Listing, by_file, list_catalogue, sha256_of
from geoshot.model.catalogue.reader import nothing_to_import, read_catalogue
from geoshot.model.catalogue.sources import ZipSource
from geoshot.model.cores import usable_cores
from geoshot.model.errors import InputError, LimitError
from geoshot.model.names import name_key

_AT_ONCE = 64
_CHANGED_MEANWHILE = "The project changed while the import ran. Nothing was stored: run the import again."

type _Fetch = Callable[[ListedPhoto], bytes]


@dataclass(frozen=True)
class Importer:
    """`on_stored` gets each batch of new shots once their files are stored, and `on_progress` the count so far.

    Any of the callbacks may raise, which stops the import with nothing stored. `on_committing` is the last chance.
    """

    store: Store
    project_id: str
    options: ImportOptions
    on_stored: Callable[[list[Staged]], None] = lambda staged: None
    on_progress: Callable[[int, int], None] = lambda done, total: None
    on_committing: Callable[[], None] = lambda: None

    def from_zip(self, file: IO[bytes], reading: ReadOptions) -> Outcome:
        source = ZipSource(file, reading.encoding)
        settings = self.store.settings
        image_limit = Limit.megabytes(settings, "max_image_mb")
        self._check_count(len(source.photos))
        sizes = [source.size(path) for path in source.files]
        Limit.megabytes(settings, "max_import_mb").check(sum(sizes), "The unpacked zip")

        def digest_of(path: PurePosixPath) -> str:
            if source.size(path) > image_limit.most:
                raise LimitError(image_limit.message)
            return sha256_of(source.read(path))

        def fetch(photo: ListedPhoto) -> bytes:
            data = source.read(PurePosixPath(photo.path))
            uploads.check_image(self.store, data)
            return data

        listing, plan = self._begin(list_catalogue(read_catalogue(source, reading), digest_of), self._holdings())
        # The zip has a good copy of each known photo, so this is the moment to find and mend damaged ones.
        damaged = set(damaged_among(self.store, [row for _, row in plan.known]))
        mending = [photo for photo, row in plan.known if row.damaged or row in damaged]
        return self._finish(listing, plan.new, mending, fetch)

    def from_listing(self, listing: Listing) -> Outcome:
        """Its files must be uploaded or stored already. A dry run says which are not."""
        holdings = self._holdings()
        listing, plan = self._begin(listing, holdings)
        mending = [photo for photo, row in plan.known if row.damaged]
        uploaded = uploads.uploaded_digests(self.store, self.project_id)
        not_uploaded = {photo.sha256 for photo in plan.new + mending if photo.sha256} - uploaded
        copies = [row for row in holdings.labels if file_digest_of(row) in not_uploaded]
        intact_copies = {file_digest_of(row): row for row in set(copies) - set(damaged_among(self.store, copies))}
        missing = sorted(not_uploaded - intact_copies.keys())
        if self.options.dry_run:
            return outcome_of(listing, plan, len(mending), missing=missing)
        if missing:
            raise ConflictError(f"{len(missing):,} files are not uploaded. Nothing was stored: run the import again.")

        def fetch(photo: ListedPhoto) -> bytes:
            digest = photo.sha256 or ""
            try:
                if digest in uploaded:
                    return uploads.read_upload(self.store, self.project_id, digest)
                return self.store.read_shot(intact_copies[digest])
            except DamagedError:
                raise ConflictError(_CHANGED_MEANWHILE) from None

        return self._finish(listing, plan.new, mending, fetch)

    def _begin(self, listing: Listing, holdings: Holdings) -> tuple[Listing, Plan]:
        """Whatever can be refused is refused here, before any photo is decoded."""
        self._check_count(len(listing.photos))
        listing = adapting.cleaned(listing, self.options.as_tests)
        if self.options.mirror:
            listing = adapting.following_renames(listing, holdings)
        return listing, self._checked_plan(holdings, listing)

    def _finish(self, listing: Listing, new: list[ListedPhoto], mending: list[ListedPhoto], fetch: _Fetch) -> Outcome:
        with Staging(self.store) as area:
            staged, unreadable = self._stage(area, new + mending, fetch)
            listing = listing.with_unreadable(unreadable)
            if self.options.dry_run:
                return outcome_of(listing, self._checked_plan(self._holdings(), listing), len(mending))
            self.on_committing()
            plan, job = area.commit(self.project_id, lambda session: self._change_rows(session, listing, staged))
        shots.remove_files(self.store, list(plan.removed))
        logged(lambda: self._drop_uploads(listing))
        return outcome_of(listing, plan, len(mending), job=job)

    def _stage(
        self, area: Staging, photos: list[ListedPhoto], fetch: _Fetch
    ) -> tuple[dict[ListedPhoto, Staged], dict[str, str]]:
        """Gives the photos that were stored, and what is wrong with the others, by digest. A dry run stores none."""
        staged: dict[ListedPhoto, Staged] = {}
        unreadable: dict[str, str] = {}
        files = by_file(photos)

        def stage(digest: str) -> None:
            parts = files[digest]
            try:
                data = fetch(parts[0])
            except InputError as error:
                unreadable[digest] = str(error)
                return
            if boxes := [photo.box for photo in parts if photo.box]:
                require_inside(parts[0].path, data, boxes)
            for photo in [] if self.options.dry_run else parts:
                staged[photo] = area.stage(photo.label, photo.filename, data, photo.box)

        done = 0
        with ThreadPoolExecutor(usable_cores()) as pool:
            for digests in itertools.batched(files, _AT_ONCE, strict=False):
                list(pool.map(stage, digests))
                batch = [photo for digest in digests for photo in files[digest]]
                self.on_stored([staged[photo] for photo in batch if photo in staged and not photo.is_test_photo])
                done += len(batch)
                self.on_progress(done, len(photos))
        return staged, unreadable

    def _change_rows(
        self, session: Session, listing: Listing, staged: dict[ListedPhoto, Staged]
    ) -> tuple[Plan, JobRow | None]:
        """Plans again, now that no other change can come in between."""
        project_id = self.project_id
        plan = self._checked_plan(Holdings(session, project_id), listing)
        if any(photo not in staged for photo in plan.new):
            raise ConflictError(_CHANGED_MEANWHILE)
        new_shots = [staged[photo] for photo in plan.new if not photo.is_test_photo]
        new_tests = [staged[photo] for photo in plan.new if photo.is_test_photo]

        removed_shots = [row for row in plan.removed if isinstance(row, ShotRow)]
        if removed_shots or plan.removed_classes:
            shots.remove_shots(session, project_id, removed_shots, plan.removed_classes)
        test_photos.remove_test_photos(session, project_id, [r for r in plan.removed if isinstance(r, TestPhotoRow)])
        session.flush()

        names = [*plan.new_classes, *plan.metadata, *(shot.class_name for shot in new_shots if shot.class_name)]
        class_rows = classes.ensure_classes(self.store, session, project_id, names, imported=True)
        for name, metadata in plan.metadata.items():
            class_rows[name_key(name)].details = metadata
        shots.insert_shots(session, project_id, class_rows, new_shots, imported=True)
        test_photos.insert_test_photos(session, project_id, new_tests, imported=True)
        return plan, None if self.options.as_tests else jobs.request_job(session, project_id)

    def _checked_plan(self, holdings: Holdings, listing: Listing) -> Plan:
        has_a_photo = any(photo.sha256 for photo in listing.photos)
        if not has_a_photo and not any(listed.keep_empty for listed in listing.classes):
            raise nothing_to_import(listing.notes)
        plan = make_plan(holdings, listing, self.options)
        if plan.new_classes:
            count = len(holdings.classes) - len(plan.removed_classes) + len(plan.new_classes)
            classes.check_class_count(self.store, count)
        if plan.too_large and not self.options.force and not self.options.dry_run:
            raise ConflictError(
                f"This mirror would remove {len(plan.removed):,} photos and {len(plan.removed_classes):,} classes, "
                "which is more than half of the catalogue. Nothing was changed. If that is meant, add `force`."
            )
        return plan

    def _holdings(self) -> Holdings:
        with self.store.database.read() as session:
            return Holdings(session, self.project_id)

    def _check_count(self, photos: int) -> None:
        Limit.images(self.store.settings, "max_import_images").check(photos, "The catalogue")

    def _drop_uploads(self, listing: Listing) -> None:
        uploaded = uploads.uploaded_digests(self.store, self.project_id)
        uploads.drop_uploads(self.store, self.project_id, uploaded & {photo.sha256 or "" for photo in listing.photos})
