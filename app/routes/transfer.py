"""Moving data in and out: the zip of shots, and the base."""

import asyncio
import json
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import IO, Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from geoshot.app import archive, bases, problems, schemas
from geoshot.app.live import INITIAL_SHOTS
from geoshot.app.routes.common import WAITED, Context, MayAdminister, MayEnrol, Wait
from geoshot.app.served import LoadedBase
from geoshot.app.staging import Staged
from geoshot.app.uploads import Limit, save_file
from geoshot.model.errors import InputError
from geoshot.model.names import name_key
from geoshot.model.novel import Shot
from geoshot.model.starters import Starter, StarterBackbone

router = APIRouter(tags=["import and export"])

_LINES = "application/x-ndjson"
_BASE_SIZE = Limit(4e9, "is over the limit of 4 GB for a base")


@router.get("/export", response_class=StreamingResponse, responses={200: {"content": {"application/zip": {}}}})
def export_shots(context: MayAdminister) -> Response:
    """Every original shot, in a zip of class folders."""
    name, count = context.served.project.name, len(context.served.groups)
    headers = {"Content-Disposition": f'attachment; filename="{name}.zip"', "X-Shot-Count": str(count)}
    return StreamingResponse(
        archive.export_zip(context.services.store, context.project_id), 200, headers, "application/zip"
    )


@router.post(
    "/import",
    response_model=schemas.Imported,
    status_code=202,
    responses=WAITED,
    openapi_extra=schemas.upload_form("A zip of class folders", many=False),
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


@router.get("/base", response_model=schemas.Base)
def get_base(context: MayEnrol) -> Any:
    """The base that serves."""
    return describe_base(context.served.base)


@router.put(
    "/base",
    response_model=schemas.BaseReplaced,
    status_code=202,
    responses=WAITED,
    openapi_extra={
        "requestBody": schemas.upload_form("A file from `geoshot train`", many=False)["requestBody"]
        | {"required": False}
    },
)
async def put_base(
    context: MayAdminister,
    response: Response,
    starter: Annotated[Starter | None, Query(description="In place of a file")] = None,
    backbone: Annotated[StarterBackbone | None, Query(description="The starter's; by default the project's")] = None,
    dry_run: Annotated[bool, Query(description="Answer 200 with what would vanish, and change nothing")] = False,
    wait: Wait = False,
) -> Any:
    """Replace the base. All shots are enrolled again on it, and the old version serves until then."""
    store, served = context.services.store, context.served
    if starter:
        backbone = backbone or await asyncio.to_thread(bases.starter_backbone_of, store, served.project.base_id)
        base_id = await asyncio.to_thread(bases.starter_base, store, starter, backbone)
    elif backbone:
        raise InputError("`backbone` goes with `starter`. A base file brings its own network.")
    else:
        with (
            context.services.predictor.admitted(),
            tempfile.TemporaryDirectory(dir=store.settings.tmp_dir) as folder,
        ):
            with (path := Path(folder, "base")).open("wb") as file:
                name = await save_file(context.request, file, _BASE_SIZE)
            base_id = await asyncio.to_thread(bases.add_base, store, path, name or "upload")
    base = await asyncio.to_thread(context.services.live.load_base, base_id)
    job, response.status_code = None, 200
    if not dry_run:
        row = await asyncio.to_thread(bases.replace_base, store, context.project_id, base_id)
        job = await context.outcome(row, wait, response)
    staying = base.classes.columns.keys() | served.class_ids.keys()
    vanishing = [label for label in served.base.labels if name_key(label) not in staying]
    return {"job": job, "base": describe_base(base), "vanishing_labels": vanishing}


def describe_base(base: LoadedBase) -> schemas.Base:
    backbone = base.file.header.backbone
    return schemas.Base(
        id=base.id,
        name=base.name,
        backbone=backbone.name,
        image_size=backbone.image_size,
        classes=len(base.labels),
        anchors=not base.classes.is_starter,
    )


async def _import(
    context: Context, file: IO[bytes], wait: bool, response: Response, progress: Callable[[int, int], None]
) -> schemas.Imported:
    prepared = Counter[str]()

    def prepare(staged: list[Staged]) -> None:
        """Run the trunk for the initial weights now, where it shows as progress and holds up no other change."""
        shots = []
        for shot in staged:
            prepared[group := shot.class_name or shot.id] += 1
            if prepared[group] <= INITIAL_SHOTS:
                shots.append(Shot(shot.id, None, shot.digest))
        for _ in context.served.base.encoder.encode(shots):
            pass

    with file:
        result = await asyncio.to_thread(
            archive.import_zip, context.services.store, context.project_id, file, prepare, progress
        )
    duplicates = sum(duplicate for _, duplicate in result.added.shots)
    return schemas.Imported(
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
        yield f"{json.dumps(problems.document(problems.as_api_error(error)))}\n"
