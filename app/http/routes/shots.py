"""Shots and negatives."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response

from geoshot.app.http.routes.common import (
    JPEG,
    WAITED,
    ClassName,
    Context,
    Limit,
    MayAdminister,
    MayEnrol,
    Offset,
    PictureSize,
    Wait,
    paged,
    uploads_of,
)
from geoshot.app.http.schemas.classes import Assign, Enrolled, Moved, Shot
from geoshot.app.http.schemas.common import IMAGES, Page
from geoshot.app.http.schemas.history import Changed
from geoshot.app.projects import catalogue, pictures
from geoshot.app.serving import listings
from geoshot.app.store.files import shot_file
from geoshot.app.store.staging import Staged, Staging
from geoshot.app.store.tables import ShotRow
from geoshot.app.uploads import Upload
from geoshot.model.errors import InputError
from geoshot.model.images import open_picture

router = APIRouter(tags=["shots"])

_ENROLS: dict[str, Any] = {"response_model": Enrolled, "status_code": 202, "responses": WAITED}


@router.post("/classes/{name}/shots", openapi_extra=IMAGES, **_ENROLS)
async def post_shots(context: MayEnrol, name: ClassName, response: Response, wait: Wait = False) -> Any:
    """Store photos of a class, all or none. It can be predicted at once, and a job then refines it."""
    return await enrolled(context, await _add(context, name), wait, response)


@router.post("/negatives", openapi_extra=IMAGES, **_ENROLS)
async def post_negatives(context: MayEnrol, response: Response, wait: Wait = False) -> Any:
    """Store photos that belong to none of the enrolled classes."""
    return await enrolled(context, await _add(context, None), wait, response)


@router.get("/classes/{name}/shots", response_model=Page[Shot])
def list_shots(context: MayEnrol, name: ClassName, limit: Limit = 100, offset: Offset = 0) -> Any:
    class_id = listings.get_class(context.snapshot, name)["id"]
    return paged(listings.list_shots(context.services.store, context.snapshot, class_id, limit, offset))


@router.get("/negatives", response_model=Page[Shot])
def list_negatives(context: MayEnrol, limit: Limit = 100, offset: Offset = 0) -> Any:
    return paged(listings.list_shots(context.services.store, context.snapshot, None, limit, offset))


@router.get("/shots/{id}", response_model=Shot)
def get_shot(context: MayEnrol, id: str) -> Any:
    return listings.describe_shot(context.snapshot, _find(context, id))


@router.get("/shots/{id}/image", response_class=Response, responses=JPEG)
def shot_image(context: MayEnrol, id: str, size: PictureSize = 1024) -> Response:
    """An upright JPEG with no metadata. The originals are in /export."""
    return picture(context, _find(context, id).digest, shot_file(id), size)


@router.patch("/shots/{id}", response_model=Moved, status_code=202, responses=WAITED)
async def move_shot(context: MayAdminister, id: str, body: Assign, response: Response, wait: Wait = False) -> Any:
    """Move it to another class, which is made if need be, or to the negatives."""
    shot, job = await asyncio.to_thread(
        catalogue.move_shot, context.services.store, context.project_id, id, body.class_
    )
    outcome = await context.outcome(job, wait, response)
    return {"job": outcome, "shot": listings.describe_shot(context.latest(), shot)}


@router.delete("/shots/{id}", response_model=Changed, status_code=202, responses=WAITED)
async def delete_shot(context: MayAdminister, id: str, response: Response, wait: Wait = False) -> Any:
    """Its file is removed, and the next version is trained afresh without it."""
    job = await asyncio.to_thread(catalogue.delete_shot, context.services.store, context.project_id, id)
    return {"job": await context.outcome(job, wait, response)}


async def enrolled(context: Context, added: catalogue.Added, wait: bool, response: Response) -> dict[str, Any]:
    job = await context.outcome(added.job, wait, response)
    snapshot = context.latest()
    described = (listings.describe_class(snapshot, row) for row in added.classes.values())
    shots = [{"id": row.id, "filename": row.filename, "duplicate": duplicate} for row, duplicate in added.shots]
    return {"class": next(described, None), "shots": shots, "job": job}


def picture(context: Context, digest: str, file: str, size: int) -> Response:
    store = context.services.store
    data = pictures.as_jpeg(store.settings, digest, lambda: store.read_photo(file), size)
    return Response(data, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=600"})


async def _add(context: Context, class_name: str | None) -> catalogue.Added:
    store, predictor = context.services.store, context.services.predictor
    area = Staging(store)

    async def stage(upload: Upload) -> Staged:
        def checked() -> bytes:
            open_picture(data := upload.read(), 32, store.settings.max_megapixels)
            return data

        return await asyncio.to_thread(area.stage, class_name, upload.filename, await predictor.in_pool(checked))

    try:
        async with uploads_of(context) as uploads:
            results = await predictor.each(uploads, stage, context.request.is_disconnected)
        if errors := [result for result in results if isinstance(result, InputError)]:
            raise type(errors[0])(" ".join([*map(str, errors[:10]), "Nothing was stored."]))
        staged = [result for result in results if not isinstance(result, InputError)]
        return await asyncio.to_thread(catalogue.add_shots, area, context.project_id, staged)
    finally:
        await asyncio.to_thread(area.discard)


def _find(context: Context, shot_id: str) -> ShotRow:
    with context.services.store.database.read() as session:
        return catalogue.find_shot(session, context.project_id, shot_id)
