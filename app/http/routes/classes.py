"""Classes."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from geoshot.app.http.routes.common import WAITED, ClassName, Limit, MayAdminister, MayEnrol, Offset, Wait, paged
from geoshot.app.http.schemas.classes import Class, Merge, Merged, Rename
from geoshot.app.http.schemas.common import Page
from geoshot.app.http.schemas.history import Changed
from geoshot.app.projects import catalogue
from geoshot.app.serving import listings

router = APIRouter(tags=["classes"])


@router.get("/classes", response_model=Page[Class])
def list_classes(
    context: MayEnrol,
    kind: Literal["base", "novel"] | None = None,
    q: Annotated[str, Query(description="Part of a name")] = "",
    limit: Limit = 100,
    offset: Offset = 0,
) -> Any:
    """Novel classes by name, then the base's."""
    return paged(listings.list_classes(context.snapshot, kind, q, limit, offset))


@router.get("/classes/{name}", response_model=Class)
def get_class(context: MayEnrol, name: ClassName) -> Any:
    return listings.get_class(context.snapshot, name)


@router.patch("/classes/{name}", response_model=Class)
def rename_class(context: MayAdminister, name: ClassName, body: Rename) -> Any:
    """Applies at once, with no training."""
    catalogue.rename_class(context.services.store, context.project_id, name, body.name)
    return listings.get_class(context.apply(), body.name)


@router.delete("/classes/{name}", response_model=Changed, status_code=202, responses=WAITED)
async def delete_class(context: MayAdminister, name: ClassName, response: Response, wait: Wait = False) -> Any:
    """The class is never predicted again, and its shots are removed."""
    job = await asyncio.to_thread(catalogue.delete_class, context.services.store, context.project_id, name)
    return {"job": await context.outcome(job, wait, response)}


@router.post("/classes/{name}/merge", response_model=Merged, status_code=202, responses=WAITED)
async def merge_class(
    context: MayAdminister, name: ClassName, body: Merge, response: Response, wait: Wait = False
) -> Any:
    """Move all of its shots into another class, and remove it."""
    job = await asyncio.to_thread(catalogue.merge_class, context.services.store, context.project_id, name, body.into)
    outcome = await context.outcome(job, wait, response)
    return {"job": outcome, "class": listings.get_class(context.latest(), body.into)}
