"""Imports a catalogue from this machine: list it, ask what the server lacks, send that, and commit.

The server keeps what was sent, so an import that is cut resumes when it is run again. Until the commit, the project
does not change.
"""

import itertools
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import httpx
import msgspec

from geoshot.app.client.answers import Imported
from geoshot.app.client.connection import ApiError, Connection
from geoshot.app.client.digests import DigestCache
from geoshot.model.catalogue.boxes import require_inside
from geoshot.model.catalogue.contents import Catalogue, ReadOptions
from geoshot.model.catalogue.listing import Listing, by_file, list_catalogue, sha256_of
from geoshot.model.catalogue.reader import read_catalogue
from geoshot.model.catalogue.sources import Source, open_source
from geoshot.model.errors import InputError

# Called with the name of a phase, the work done and the work there is.
type Progress = Callable[[str, float, float], None]

_UPLOADS_AT_ONCE = 4


def no_progress(phase: str, done: float, total: float) -> None:
    pass


@dataclass(frozen=True)
class Import:
    """`route` is the project's `/import`, and `params` are its options other than `dry_run`."""

    connection: Connection
    route: str
    params: dict[str, Any]
    progress: Progress

    def run(self, path: Path, reading: ReadOptions, dry_run: bool) -> Imported:
        with open_source(path, reading.encoding) as source:
            catalogue = read_catalogue(source, reading)
            listing = self._list(catalogue, DigestCache(source, path))
            plan = self._post(listing, dry_run=True)
            if plan.needs_force and not self.params["force"] and not dry_run:
                return self._post(listing, dry_run=False)  # For its refusal, before anything is sent.
            paths = {photo.sha256: entry.path for photo, entry in zip(listing.photos, catalogue.entries, strict=True)}
            _check_new_boxes(source, paths, listing, plan)
            missing = {digest: paths[digest] for digest in plan.missing}
            unreadable = self._offer(source, missing, dry_run)
        if unreadable:
            listing = listing.with_unreadable(unreadable)
            plan = self._post(listing, dry_run=True)
        if dry_run:
            return plan
        result = self._post(listing, dry_run=False) if plan.changes_anything else plan
        return msgspec.structs.replace(result, dry_run=False, sent=len(missing))

    def _list(self, catalogue: Catalogue, digests: DigestCache) -> Listing:
        counter = itertools.count(1)

        def digest_of(path: PurePosixPath) -> str:
            done = next(counter)
            if done % 100 == 0:
                self.progress("Reading", done, len(catalogue.entries))
            return digests.digest_of(path)

        listing = list_catalogue(catalogue, digest_of)
        digests.save()
        return listing

    def _offer(self, source: Source, files: dict[str, PurePosixPath], dry_run: bool) -> dict[str, str]:
        """Uploads the files, or in a dry run only checks them here. Gives what is wrong with any, by its digest."""

        def offer(digest: str) -> str | None:
            try:
                data = source.read(files[digest])
            except InputError as error:
                return str(error)
            if sha256_of(data) != digest:
                return "changed while it was being imported"
            return _fault_of(data) if dry_run else self._upload(digest, data)

        faults = {}
        with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:
            for done, (digest, fault) in enumerate(zip(files, pool.map(offer, files), strict=True), 1):
                self.progress("Checking" if dry_run else "Uploading", done, len(files))
                if fault:
                    faults[digest] = fault
        return faults

    def _upload(self, digest: str, data: bytes) -> str | None:
        try:
            self.connection.request("PUT", f"{self.route}/files/{digest}", content=data)
        except ApiError as error:
            if not error.blames_the_input:
                raise
            return error.detail.removeprefix("The file ").removeprefix("The request ").removesuffix(".")
        return None

    def _post(self, listing: Listing, dry_run: bool) -> Imported:
        with self.connection.stream(
            "POST",
            f"{self.route}/listing",
            params=self.params | {"dry_run": dry_run},
            patient=True,
            content=msgspec.json.encode(listing),
            headers={"Accept": "application/x-ndjson", "Content-Type": "application/json"},
        ) as response:
            for line in _json_lines(response):
                if "done" in line:
                    self.progress("Storing", line["done"], line["total"])
                elif "detail" in line:
                    raise ApiError(line["detail"], line["status"])
                elif "committing" not in line:
                    return msgspec.convert(line, Imported)
        raise ApiError("The server stopped before the import was complete. Run it again.")


def _check_new_boxes(source: Source, paths: dict[str | None, PurePosixPath], listing: Listing, plan: Imported) -> None:
    """The server would refuse a box outside its photo too, but only after the upload, and not in a dry run."""
    new = set(plan.added.files)
    for digest, photos in by_file(photo for photo in listing.photos if photo.box and photo.name in new).items():
        require_inside(photos[0].path, source.read(paths[digest]), [photo.box for photo in photos if photo.box])


def _fault_of(data: bytes) -> str | None:
    from geoshot.model.images import open_picture  # Here, since NumPy and Pillow are slow to load.

    try:
        open_picture(data, 32)
    except InputError as error:
        return str(error)
    return None


def _json_lines(response: httpx.Response) -> Iterator[dict[str, Any]]:
    """`iter_lines` would also split at the other line separators of Unicode, which a file's name may hold."""
    unfinished = b""
    for piece in response.iter_bytes():
        *lines, unfinished = (unfinished + piece).split(b"\n")
        yield from map(json.loads, lines)
