"""Shots and negatives."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from geoshot.app.http.context import Context
from geoshot.app.http.posting import store_photos
from geoshot.app.http.routes.common import (
    JPEG,
    WAITED,
    Boxes,
    ClassName,
    MayAdminister,
    MayEnrol,
    Offset,
    PageSize,
    PictureSize,
    Wait,
    paged,
)
from geoshot.app.http.schemas.classes import Assign, Enrolled, Moved, Shot
from geoshot.app.http.schemas.common import IMAGES, Page
from geoshot.app.http.schemas.history import Changed
from geoshot.app.projects import pictures, shots, undo
from geoshot.app.serving import listings
from geoshot.app.store.store import Photo
from geoshot.app.store.tables import JobRow, ShotRow, now
from geoshot.model.box import Box

router = APIRouter(tags=["shots"])

_ENROLS: dict[str, Any] = {"response_model": Enrolled, "status_code": 202, "responses": WAITED}
_CHANGES: dict[str, Any] = {"response_model": Changed, "status_code": 202, "responses": WAITED}


@router.post("/classes/{name}/shots", openapi_extra=IMAGES, **_ENROLS)
async def post_shots(context: MayEnrol, name: ClassName, boxes: Boxes, response: Response, wait: Wait = False) -> Any:
    """Store photos of a class, all or none. It can be predicted at once, and a job then refines it."""
    return await _post(context, name, boxes, wait, response)


@router.post("/negatives", openapi_extra=IMAGES, **_ENROLS)
async def post_negatives(context: MayEnrol, boxes: Boxes, response: Response, wait: Wait = False) -> Any:
    """Store photos that belong to none of the enrolled classes."""
    return await _post(context, None, boxes, wait, response)


@router.get("/classes/{name}/shots", response_model=Page[Shot])
def list_class_shots(context: MayEnrol, name: ClassName, limit: PageSize = 100, offset: Offset = 0) -> Any:
    which = listings.shots_of_class(listings.get_class(context.snapshot, name)["id"])
    return paged(listings.list_shots(context.store, context.snapshot, which, limit, offset))


@router.get("/negatives", response_model=Page[Shot])
def list_negatives(context: MayEnrol, limit: PageSize = 100, offset: Offset = 0) -> Any:
    return paged(listings.list_shots(context.store, context.snapshot, listings.shots_of_class(None), limit, offset))


@router.get("/shots", response_model=Page[Shot])
def list_shots(
    context: MayEnrol,
    held: Annotated[bool | None, Query(description="Only those that are held, or only those that are not")] = None,
    damaged: bool | None = None,
    limit: PageSize = 100,
    offset: Offset = 0,
) -> Any:
    """Of all classes, negatives included, oldest first."""
    which = listings.shots_marked(held, damaged)
    return paged(listings.list_shots(context.store, context.snapshot, which, limit, offset))


@router.delete("/held", **_CHANGES)
async def delete_held(context: MayAdminister, response: Response, wait: Wait = False) -> Any:
    """Delete every held shot, and the classes that have no others."""
    return {"job": await context.outcome(await context.change(shots.delete_held), wait, response)}


@router.get("/shots/{id}", response_model=Shot)
def get_shot(context: MayEnrol, id: str) -> Any:
    return listings.describe_shot(context.snapshot, shots.get_shot(context.store, context.project_id, id))


@router.get("/shots/{id}/image", response_class=Response, responses=JPEG)
def shot_image(context: MayEnrol, id: str, size: PictureSize = 1024) -> Response:
    """An upright JPEG with no metadata, of its box if it has one. The originals are in /export."""
    return stored_jpeg(context, shots.get_shot(context.store, context.project_id, id), size)


@router.patch("/shots/{id}", response_model=Moved, status_code=202, responses=WAITED)
async def move_shot(context: MayAdminister, id: str, body: Assign, response: Response, wait: Wait = False) -> Any:
    """Move it to another class, which is made if need be, or to the negatives."""

    def move() -> tuple[ShotRow, JobRow, undo.Change]:
        with undo.moving(context.store, context.project_id, [id], body.class_) as change:
            [shot], job = shots.move_shots(context.store, context.project_id, [id], body.class_)
        return shot, job, change

    shot, job, change = await asyncio.to_thread(move)
    outcome = await context.outcome(job, wait, response)
    return {"job": outcome, "shot": listings.describe_shot(context.latest(), shot), "undo": context.undo_token(change)}


@router.delete("/shots/{id}", **_CHANGES)
async def delete_shot(context: MayAdminister, id: str, response: Response, wait: Wait = False) -> Any:
    """It is erased, and the next version is trained without it."""
    return {"job": await context.outcome(await context.change(shots.delete_shot, id), wait, response)}


async def _post(
    context: Context, class_name: str | None, boxes: tuple[Box, ...], wait: bool, response: Response
) -> dict[str, Any]:
    began = now()
    added = await store_photos(context, class_name, shots.add_shots, boxes)
    return await enrolled(context, added, undo.addition(context.project_id, added, began), wait, response)


async def enrolled(
    context: Context, added: shots.Added, change: undo.Change, wait: bool, response: Response
) -> dict[str, Any]:
    job = await context.outcome(added.job, wait, response)
    return listings.describe_added(context.latest(), added) | {"job": job, "undo": context.undo_token(change)}


def stored_jpeg(context: Context, photo: Photo, size: int) -> Response:
    box = photo.crop.box if photo.crop else None
    return jpeg(context, photo.digest, lambda: context.store.read_shot(photo), size, box)


def jpeg(context: Context, digest: str, read: Callable[[], bytes], size: int, box: Box | None = None) -> Response:
    data = pictures.as_jpeg(context.store.settings, digest, read, size, box)
    # A browser's cache would keep the photo after a logout or a deletion.
    return Response(data, media_type="image/jpeg", headers={"Cache-Control": "no-store"})
