"""Imports and exports."""

import asyncio
import json
import tempfile
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import IO, Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Depends, Path, Query, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from geoshot.app.http import problems
from geoshot.app.http.context import Context
from geoshot.app.http.routes.common import MayAdminister, MayEnrol, Wait, require
from geoshot.app.http.schemas.common import upload_form
from geoshot.app.http.schemas.imports import Imported, ImportedListing
from geoshot.app.projects.transfer import exporting, uploads
from geoshot.app.projects.transfer.importing import Importer
from geoshot.app.projects.transfer.outcome import Outcome
from geoshot.app.projects.transfer.plan import ImportOptions
from geoshot.app.serving.joining import INITIAL_SHOTS
from geoshot.app.store.staging import Staged
from geoshot.app.uploads import Limit
from geoshot.model.catalogue.contents import ClassFrom, ReadOptions
from geoshot.model.catalogue.listing import SHA256_PATTERN, Listing
from geoshot.model.errors import InputError
from geoshot.model.version import Shot

router = APIRouter(tags=["import and export"])

_LINES = "application/x-ndjson"
_LISTING_SIZE = Limit(100e6, "is over the limit of 100 MB for a listing")
_NO_JOB_LEFT: dict[int | str, dict[str, Any]] = {
    200: {"model": Imported, "description": "A dry run, test photos, or with wait=true a job that has ended"}
}

type _Work = Callable[[Importer], Outcome]


async def _until_answered() -> AsyncIterator[AsyncExitStack]:
    """For what a streamed answer still needs after its route has returned."""
    async with AsyncExitStack() as held:
        yield held


@dataclass(frozen=True)
class _ImportRequest:
    """What the two ways to import share: their options, and how they answer."""

    context: MayEnrol
    response: Response
    held: Annotated[AsyncExitStack, Depends(_until_answered)]
    as_: Annotated[Literal["shots", "tests"], Query(alias="as", description="Test photos are never trained on")] = (
        "shots"
    )
    dry_run: Annotated[bool, Query(description="Say what would change, and change nothing")] = False
    mirror: Annotated[bool, Query(description="Also remove what earlier imports added and this one lacks")] = False
    force: Annotated[bool, Query(description="Let a mirror remove more than half of the catalogue")] = False
    wait: Wait = False

    def __post_init__(self) -> None:
        if self.mirror:
            require(self.context.principal, "admin")
        elif self.force:
            raise InputError("`force` goes with `mirror`.")

    async def receive(self, limit: Limit) -> IO[bytes]:
        """The file that was sent. The request has one of the server's slots from now until it is answered."""
        context = self.context
        file = self.held.enter_context(tempfile.TemporaryFile(dir=context.store.settings.tmp_dir))  # noqa: SIM115
        await self.held.enter_async_context(context.services.admission.file(context.request, file, limit))
        file.seek(0)
        return file

    async def answer(self, work: _Work, schema: type[Imported]) -> Any:
        if _LINES in self.context.request.headers.get("accept", ""):
            return StreamingResponse(self._in_lines(work, schema), media_type=_LINES)
        return await self._run(work, schema, tell=lambda line: None)

    async def _run(self, work: _Work, schema: type[Imported], tell: Callable[[dict[str, Any]], None]) -> Imported:
        context = self.context
        importer = Importer(
            context.store,
            context.project_id,
            ImportOptions(self.as_ == "tests", self.mirror, self.force, self.dry_run),
            on_stored=_encoding_ahead(context),
            on_progress=lambda done, total: tell({"done": done, "total": total}),
            on_committing=lambda: tell({"committing": True}),
        )
        outcome = await asyncio.to_thread(work, importer)
        job = None
        self.response.status_code = 200
        if outcome.job:
            job = await context.outcome(outcome.job, self.wait, self.response)
        elif not self.dry_run:
            await asyncio.to_thread(context.apply)
        return schema.model_validate(vars(outcome) | {"job": job, "dry_run": self.dry_run})

    async def _in_lines(self, work: _Work, schema: type[Imported]) -> AsyncIterator[str]:
        """A caller who hangs up before the line `committing` stops the import."""
        loop = asyncio.get_running_loop()
        lines = asyncio.Queue[str | None]()
        has_hung_up = threading.Event()

        def tell(line: dict[str, Any]) -> None:
            if has_hung_up.is_set():
                raise ClientDisconnect
            loop.call_soon_threadsafe(lines.put_nowait, json.dumps(line))

        async def run() -> None:
            try:
                last_line = (await self._run(work, schema, tell)).model_dump_json(by_alias=True)
            except Exception as error:
                last_line = json.dumps(problems.document(problems.as_http_error(error)))
            lines.put_nowait(last_line)
            lines.put_nowait(None)

        # Its thread cannot be cancelled, so the request keeps its slot and its file until that has stopped.
        self.held.push_async_callback(asyncio.wait, [asyncio.create_task(run())])
        self.held.callback(has_hung_up.set)
        while line := await lines.get():
            yield f"{line}\n"


AnImport = Annotated[_ImportRequest, Depends()]


@router.get("/export", response_class=StreamingResponse, responses={200: {"content": {"application/zip": {}}}})
def export_catalogue(context: MayAdminister) -> Response:
    """Every original shot and test photo, in a zip of class folders. Its manifest names any that were damaged."""
    contents = context.refresh().contents
    headers = {
        "Content-Disposition": f'attachment; filename="{context.project.name}.zip"',
        "X-Shot-Count": str(len(contents.shots)),
        "X-Test-Count": str(len(contents.tests)),
    }
    return StreamingResponse(exporting.export_zip(context.store, context.project_id), 200, headers, "application/zip")


@router.post(
    "/import",
    response_model=Imported,
    status_code=202,
    responses=_NO_JOB_LEFT,
    openapi_extra=upload_form("A zip of class folders, or of photos and a table", many=False),
)
async def import_catalogue(
    request: AnImport,
    class_from: Annotated[ClassFrom | None, Query(description="By default, whichever alone makes sense")] = None,
    class_column: Annotated[str | None, Query(description="The heading of a table's column of classes")] = None,
    encoding: Annotated[str, Query(description="Of tables, and of the zip's unmarked names")] = "utf-8",
) -> Any:
    """With `Accept: application/x-ndjson`, lines of progress come first, then the answer or a problem."""
    reading = ReadOptions(class_from, class_column, encoding, keep_unlabelled=request.as_ == "tests")
    file = await request.receive(Limit.megabytes(request.context.store.settings, "max_import_mb"))
    return await request.answer(lambda importer: importer.from_zip(file, reading), Imported)


@router.put("/import/files/{sha256}", status_code=204, include_in_schema=False)
async def upload_file(context: MayEnrol, sha256: Annotated[str, Path(pattern=SHA256_PATTERN)]) -> None:
    """For the Python client: a photo that its listing names and the project lacks."""
    limit = Limit.megabytes(context.store.settings, "max_image_mb")
    async with context.services.admission.body(context.request, limit) as body:
        await context.change(lambda store, project_id: uploads.keep_upload(store, project_id, sha256, body.read()))


@router.post("/import/listing", response_model=ImportedListing, status_code=202, include_in_schema=False)
async def import_listing(request: AnImport) -> Any:
    """For the Python client: a catalogue that it has read, with digests in place of its photos."""
    file = await request.receive(_LISTING_SIZE)
    return await request.answer(partial(_from_listing, file), ImportedListing)


def _from_listing(file: IO[bytes], importer: Importer) -> Outcome:
    try:
        listing = msgspec.json.decode(file.read(), type=Listing)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise InputError(f"The body is not a listing of this release of geoshot: {str(error)[:300]}.") from None
    return importer.from_listing(listing)


def _encoding_ahead(context: Context) -> Callable[[list[Staged]], None]:
    """New classes need their first shots encoded before they serve. Here, that is progress and holds nothing up."""
    seen = Counter[str]()

    def encode(staged: list[Staged]) -> None:
        first_shots = []
        for shot in staged:
            group = shot.class_name or shot.id
            seen[group] += 1
            if seen[group] <= INITIAL_SHOTS:
                first_shots.append(Shot(shot.id, None, shot.digest, shot.crop))
        for _ in context.snapshot.base.encoder.encode(first_shots):
            pass

    return encode
