"""Test photos, and each version's report on them."""

import asyncio
import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse

from geoshot.app.http.context import LONGEST_WAIT, Context
from geoshot.app.http.posting import store_photos
from geoshot.app.http.routes.common import (
    JPEG,
    Boxes,
    ClassName,
    MayAdminister,
    MayEnrol,
    Offset,
    PageSize,
    PictureSize,
    VersionNumber,
    paged,
)
from geoshot.app.http.routes.shots import stored_jpeg
from geoshot.app.http.schemas.classes import Assign
from geoshot.app.http.schemas.common import IMAGES, Page
from geoshot.app.http.schemas.quality import PostedTests, Report, ReportUnderWay, TestPhoto
from geoshot.app.projects import test_photos, undo
from geoshot.app.serving import listings
from geoshot.app.store.tables import TestPhotoRow

router = APIRouter(tags=["test photos and reports"])

_POSTS: dict[str, Any] = {"response_model": PostedTests, "status_code": 201, "openapi_extra": IMAGES}
# A report of a few photos is ready so soon that it is not worth a second request.
_SHORT_WAIT = 0.5


@router.post("/classes/{name}/tests", **_POSTS)
async def post_labelled_tests(context: MayEnrol, name: ClassName, boxes: Boxes) -> Any:
    """Store test photos with this label, all or none. They are never trained on, and make no class."""
    return await posted_tests(context, await store_photos(context, name, test_photos.add_test_photos, boxes))


@router.post("/tests", **_POSTS)
async def post_tests(context: MayEnrol, boxes: Boxes) -> Any:
    """Store test photos whose right answer is null."""
    return await posted_tests(context, await store_photos(context, None, test_photos.add_test_photos, boxes))


@router.get("/tests", response_model=Page[TestPhoto])
def list_tests(
    context: MayEnrol,
    label: Annotated[str | None, Query(description="Only those with this label, or if empty with none")] = None,
    limit: PageSize = 100,
    offset: Offset = 0,
) -> Any:
    """Oldest first."""
    rows, total = test_photos.list_test_photos(context.store, context.project_id, label, limit, offset)
    return paged(([listings.describe_test_photo(context.snapshot, row) for row in rows], total))


@router.get("/classes/{name}/tests", response_model=Page[TestPhoto])
def list_labelled_tests(context: MayEnrol, name: ClassName, limit: PageSize = 100, offset: Offset = 0) -> Any:
    return list_tests(context, name, limit, offset)


@router.get("/tests/{id}", response_model=TestPhoto)
def get_test(context: MayEnrol, id: str) -> Any:
    row = test_photos.get_test_photo(context.store, context.project_id, id)
    return listings.describe_test_photo(context.snapshot, row)


@router.get("/tests/{id}/image", response_class=Response, responses=JPEG)
def get_test_image(context: MayEnrol, id: str, size: PictureSize = 1024) -> Response:
    return stored_jpeg(context, test_photos.get_test_photo(context.store, context.project_id, id), size)


@router.patch("/tests/{id}", response_model=TestPhoto)
def relabel_test(context: MayAdminister, id: str, body: Assign) -> Any:
    """Give it another label, or with `"class": null` none."""
    row = test_photos.relabel(context.store, context.project_id, id, body.class_)
    return listings.describe_test_photo(context.apply(), row)


@router.delete("/tests/{id}", status_code=204)
def delete_test(context: MayAdminister, id: str) -> None:
    test_photos.delete_test_photo(context.store, context.project_id, id)
    context.apply()


@router.get("/versions/{number}/report", response_model=Report, responses={202: {"model": ReportUnderWay}})
async def get_report(
    context: MayEnrol,
    number: VersionNumber,
    wait: Annotated[bool, Query(description="Wait for it for up to 60 seconds")] = False,
) -> Any:
    """What `/predict?version=` answers for today's test photos. 202 while the report is being made."""
    deadline = time.monotonic() + (LONGEST_WAIT if wait else _SHORT_WAIT)
    making = context.services.reports.of(await asyncio.to_thread(context.preview, number))
    while not making.done() and context.may_wait_until(deadline):
        await asyncio.sleep(0.02)
    if not making.done():
        return JSONResponse(ReportUnderWay(version=number).model_dump(), 202, {"Retry-After": "1"})
    return making.result()


async def posted_tests(context: Context, added: list[tuple[TestPhotoRow, bool]]) -> dict[str, Any]:
    snapshot = await asyncio.to_thread(context.apply)
    change = undo.Change(context.project_id, new_tests=[row.id for row, duplicate in added if not duplicate])
    tests = [listings.describe_test_photo(snapshot, row) | {"duplicate": duplicate} for row, duplicate in added]
    return {"tests": tests, "undo": context.undo_token(change)}
