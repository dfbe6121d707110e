"""Classes."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from geoshot.app.http.routes.common import WAITED, ClassName, MayAdminister, MayEnrol, Offset, PageSize, Wait, paged
from geoshot.app.http.schemas.classes import Class, ClassChange, Merge, Merged
from geoshot.app.http.schemas.common import Page
from geoshot.app.http.schemas.history import Changed
from geoshot.app.http.schemas.predictions import FeatureMap
from geoshot.app.projects import classes, shots, undo
from geoshot.app.serving import listings
from geoshot.app.serving.feature_map import feature_map
from geoshot.app.store.tables import JobRow

router = APIRouter(tags=["classes"])

Search = Annotated[str, Query(description="Part of a name, in any case and with or without accents")]


@router.get("/classes", response_model=Page[Class])
def list_classes(
    context: MayEnrol,
    kind: Literal["base", "novel"] | None = None,
    q: Search = "",
    limit: PageSize = 100,
    offset: Offset = 0,
) -> Any:
    """Novel classes by name, then the base's."""
    return paged(listings.list_classes(context.snapshot, kind, q, limit, offset))


@router.get("/classes/{name}", response_model=Class)
def get_class(context: MayEnrol, name: ClassName) -> Any:
    return listings.get_class(context.snapshot, name)


@router.patch("/classes/{name}", response_model=Class)
def change_class(context: MayAdminister, name: ClassName, body: ClassChange) -> Any:
    """Rename it, or replace its metadata. Applies at once, with no training."""
    row = classes.change_class(context.store, context.project_id, name, body.name, body.metadata)
    return listings.get_class(context.apply(), row.name)


@router.delete("/classes/{name}", response_model=Changed, status_code=202, responses=WAITED)
async def delete_class(context: MayAdminister, name: ClassName, response: Response, wait: Wait = False) -> Any:
    """The class is never predicted again, and it is erased with its shots."""
    job = await context.change(shots.delete_class, name)
    return {"job": await context.outcome(job, wait, response)}


@router.post("/classes/{name}/merge", response_model=Merged, status_code=202, responses=WAITED)
async def merge_class(
    context: MayAdminister, name: ClassName, body: Merge, response: Response, wait: Wait = False
) -> Any:
    """Move all of its shots and test photos into another class, and remove it."""

    def merge() -> tuple[JobRow, undo.Change]:
        with undo.merging(context.store, context.project_id, name, body.into) as change:
            job = shots.merge_class(context.store, context.project_id, name, body.into)
        return job, change

    job, change = await asyncio.to_thread(merge)
    outcome = await context.outcome(job, wait, response)
    merged = listings.get_class(context.latest(), body.into)
    return {"job": outcome, "class": merged, "undo": context.undo_token(change)}


@router.get("/map", response_model=FeatureMap)
def get_map(context: MayEnrol, q: Search = "") -> Any:
    """Base weights and up to 400 shots in two dimensions, before and after fine-tuning. Matches of `q` come first."""
    return feature_map(context.snapshot, q)
