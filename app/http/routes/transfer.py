"""Imports and exports of shots."""

import asyncio
import json
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import IO, Any

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from geoshot.app.http import problems
from geoshot.app.http.bodies.images import save_file
from geoshot.app.http.routes.common import WAITED, Context, MayAdminister, MayEnrol, Wait
from geoshot.app.http.schemas.common import upload_form
from geoshot.app.http.schemas.imports import Imported
from geoshot.app.projects import archive
from geoshot.app.serving.live import INITIAL_SHOTS
from geoshot.app.store.staging import Staged
from geoshot.app.uploads import Limit
from geoshot.model.version import Shot

router = APIRouter(tags=["import and export"])

_LINES = "application/x-ndjson"


@router.get("/export", response_class=StreamingResponse, responses={200: {"content": {"application/zip": {}}}})
def export_shots(context: MayAdminister) -> Response:
    """Every original shot, in a zip of class folders."""
    name, count = context.snapshot.project.name, len(context.snapshot.groups)
    headers = {"Content-Disposition": f'attachment; filename="{name}.zip"', "X-Shot-Count": str(count)}
    return StreamingResponse(
        archive.export_zip(context.services.store, context.project_id), 200, headers, "application/zip"
    )


@router.post(
    "/import",
    response_model=Imported,
    status_code=202,
    responses=WAITED,
    openapi_extra=upload_form("A zip of class folders", many=False),
)
async def import_shots(context: MayEnrol, response: Response, wait: Wait = False) -> Any:
    """With `Accept: application/x-ndjson`, lines of `{"done", "total"}` come first, then the answer or a problem."""
    settings = context.services.store.settings
    file = tempfile.TemporaryFile(dir=settings.tmp_dir)  # noqa: SIM115 - it outlives a streamed answer's route
    with context.services.predictor.admitted():
        await save_file(context.request, file, Limit.megabytes(settings, "max_import_mb"))
    if _LINES not in context.request.headers.get("accept", ""):
        return await _import(context, file, wait, response, lambda done, total: None)
    return StreamingResponse(_import_in_lines(context, file, wait), media_type=_LINES)


async def _import(
    context: Context, file: IO[bytes], wait: bool, response: Response, progress: Callable[[int, int], None]
) -> Imported:
    prepared = Counter[str]()

    def prepare(staged: list[Staged]) -> None:
        """Run the trunk for the initial weights now, where it shows as progress and holds up no other change."""
        shots = []
        for shot in staged:
            prepared[group := shot.class_name or shot.id] += 1
            if prepared[group] <= INITIAL_SHOTS:
                shots.append(Shot(shot.id, None, shot.digest))
        for _ in context.snapshot.base.encoder.encode(shots):
            pass

    with file:
        result = await asyncio.to_thread(
            archive.import_zip, context.services.store, context.project_id, file, prepare, progress
        )
    duplicates = sum(duplicate for _, duplicate in result.added.shots)
    return Imported(
        job=await context.outcome(result.added.job, wait, response),
        classes=len(result.added.classes),
        shots=len(result.added.shots) - duplicates,
        duplicates=duplicates,
        notes=result.notes,
    )


async def _import_in_lines(context: Context, file: IO[bytes], wait: bool) -> AsyncIterator[str]:
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str | None]()

    def progress(done: int, total: int) -> None:
        loop.call_soon_threadsafe(lines.put_nowait, json.dumps({"done": done, "total": total}))

    task = asyncio.create_task(_import(context, file, wait, Response(), progress))
    task.add_done_callback(lambda _: lines.put_nowait(None))
    while line := await lines.get():
        yield f"{line}\n"
    try:
        yield f"{task.result().model_dump_json()}\n"
    except Exception as error:
        yield f"{json.dumps(problems.document(problems.as_http_error(error)))}\n"
