"""The review queue, correcting an answer, and undoing a change."""

import asyncio
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import ValidationError

from geoshot.app.http.bodies.streams import stream
from geoshot.app.http.context import Context
from geoshot.app.http.posting import store_photos
from geoshot.app.http.routes.common import (
    JPEG,
    WAITED,
    Boxes,
    MayAdminister,
    MayEnrol,
    Offset,
    PageSize,
    PictureSize,
    Wait,
    paged,
)
from geoshot.app.http.routes.quality import posted_tests
from geoshot.app.http.routes.shots import enrolled, jpeg
from geoshot.app.http.schemas.classes import Enrolled
from geoshot.app.http.schemas.common import IMAGES, Page
from geoshot.app.http.schemas.quality import PostedTests
from geoshot.app.http.schemas.review import Corrected, Label, LabelMany, ReviewItem, Undo, Undone
from geoshot.app.projects import reviews, undo
from geoshot.app.serving import review_queue
from geoshot.app.store.files import review_file
from geoshot.app.uploads import Limit
from geoshot.model.errors import InputError
from geoshot.model.names import clean_name

router = APIRouter(tags=["review"])

_LABELS: dict[str, Any] = {
    "response_model": Enrolled | PostedTests,
    "status_code": 202,
    "responses": WAITED | {201: {"model": PostedTests, "description": 'With "as": "tests"'}},
}
# A token for many photos is larger than the gate lets through as JSON, so its route reads its own body.
_TOKEN_SIZE = Limit(20e6, "is over the limit of 20 MB for an undo token")
_TOKEN_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": Undo.model_json_schema()}}}}


@router.get("/review", response_model=Page[ReviewItem])
def list_review(
    context: MayEnrol,
    order: Annotated[Literal["confidence", "alike"], Query(description="Within one page")] = "confidence",
    limit: PageSize = 100,
    offset: Offset = 0,
) -> Any:
    """Least certain first, with today's classes. Photos are kept only while the project's `review` is on."""
    rows, total = reviews.list_reviews(context.store, context.project_id, limit, offset)
    if order == "alike":
        rows = review_queue.alike_together(context.snapshot, rows)
    return paged(([review_queue.describe(context.snapshot, row) for row in rows], total))


@router.get("/review/{id}/image", response_class=Response, responses=JPEG)
def review_image(context: MayEnrol, id: str, size: PictureSize = 1024) -> Response:
    row = reviews.get_review(context.store, context.project_id, id)
    return jpeg(context, row.digest, lambda: context.store.read_photo(review_file(id)), size)


@router.post("/review/{id}", **_LABELS)
async def settle_review(context: MayEnrol, id: str, body: Label, response: Response, wait: Wait = False) -> Any:
    """Make it a shot of a class, or with `"class": null` a negative. With `"as": "tests"`, make it a test photo."""
    return await _label(context, [id], body, wait, response)


@router.post("/review", **_LABELS)
async def settle_reviews(context: MayEnrol, body: LabelMany, response: Response, wait: Wait = False) -> Any:
    """Give many photos one label, all or none."""
    return await _label(context, body.ids, body, wait, response)


@router.delete("/review/{id}", status_code=204)
def dismiss_review(context: MayAdminister, id: str) -> None:
    """The same photo is not kept for review again."""
    reviews.discard(context.store, context.project_id, id)


@router.post("/corrections", response_model=Corrected, status_code=202, responses=WAITED, openapi_extra=IMAGES)
async def post_corrections(
    context: MayEnrol,
    boxes: Boxes,
    response: Response,
    class_name: Annotated[str | None, Query(alias="class", description="Without it, they become negatives")] = None,
    wait: Wait = False,
) -> Any:
    """Store photos as shots of this class and of no other. Only an admin key can take one from another class."""
    name = None if class_name is None else clean_name(class_name)
    correct = partial(reviews.correct, may_move=context.principal.may("admin"))
    added, change, moved_from = await store_photos(context, name, correct, boxes)
    return await enrolled(context, added, change, wait, response) | {"moved_from": moved_from}


@router.post("/undo", response_model=Undone, status_code=202, responses=WAITED, openapi_extra=_TOKEN_BODY)
async def undo_change(context: MayEnrol, response: Response, wait: Wait = False) -> Any:
    """Take back a post of photos, a correction, a review label, a move or a merge. 409 if its shots have changed."""
    job = await context.change(undo.take_back, await _token_of(context), context.services.keys.admin_key)
    if job:
        return {"job": await context.outcome(job, wait, response)}
    await asyncio.to_thread(context.apply)
    response.status_code = 200
    return {"job": None}


async def _label(context: Context, ids: list[str], label: Label, wait: bool, response: Response) -> dict[str, Any]:
    if label.as_ == "tests":
        tests, change = await context.change(reviews.make_test_photos, ids, label.class_)
        response.status_code = 201
        return await posted_tests(context, tests) | {"undo": context.undo_token(change)}
    added, change = await context.change(reviews.make_shots, ids, label.class_)
    return await enrolled(context, added, change, wait, response)


async def _token_of(context: Context) -> str:
    body = b"".join([chunk async for chunk in stream(context.request, _TOKEN_SIZE)])
    try:
        return Undo.model_validate_json(body).token
    except ValidationError:
        raise InputError('Send {"token": "…"}, with the `undo` of the answer to the change.') from None
