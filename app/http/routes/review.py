"""The review queue."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from geoshot.app.http.routes.common import (
    JPEG,
    WAITED,
    Limit,
    MayAdminister,
    MayEnrol,
    Offset,
    PictureSize,
    Wait,
    paged,
)
from geoshot.app.http.routes.shots import enrolled, picture
from geoshot.app.http.schemas.classes import Assign, Enrolled
from geoshot.app.http.schemas.common import Page
from geoshot.app.http.schemas.review import ReviewItem
from geoshot.app.projects import undo
from geoshot.app.serving import review_queue
from geoshot.app.store.files import review_file
from geoshot.app.store.tables import now

router = APIRouter(tags=["review"])


@router.get("/review", response_model=Page[ReviewItem])
def list_review(
    context: MayEnrol,
    order: Annotated[Literal["confidence", "alike"], Query(description="Within one page")] = "confidence",
    limit: Limit = 100,
    offset: Offset = 0,
) -> Any:
    """Least certain first, with today's classes. Photos are kept only while the project's `review` is on."""
    rows, total = context.services.reviews.listing(context.project_id, limit, offset)
    if order == "alike":
        rows = review_queue.alike_together(context.snapshot, rows)
    return paged(([review_queue.describe(context.snapshot, row) for row in rows], total))


@router.get("/review/{id}/image", response_class=Response, responses=JPEG)
def review_image(context: MayEnrol, id: str, size: PictureSize = 1024) -> Response:
    return picture(context, context.services.reviews.find(context.project_id, id).digest, review_file(id), size)


@router.post("/review/{id}", response_model=Enrolled, status_code=202, responses=WAITED)
async def settle_review(context: MayEnrol, id: str, body: Assign, response: Response, wait: Wait = False) -> Any:
    """Make it a shot of a class, or with `"class": null` a negative."""
    began = now()
    added = await asyncio.to_thread(context.services.reviews.settle, context.project_id, id, body.class_)
    return await enrolled(context, added, undo.addition(context.project_id, added, began), wait, response)


@router.delete("/review/{id}", status_code=204)
def dismiss_review(context: MayAdminister, id: str) -> None:
    reviews = context.services.reviews
    reviews.dismiss([reviews.find(context.project_id, id)])
