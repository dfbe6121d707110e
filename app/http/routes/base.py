"""A project's base."""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from geoshot.app.http.context import Context
from geoshot.app.http.routes.common import WAITED, MayAdminister, MayEnrol, Wait
from geoshot.app.http.schemas.common import upload_form
from geoshot.app.http.schemas.projects import Base, BaseReplaced
from geoshot.app.projects import bases
from geoshot.app.serving.loaded import LoadedBase
from geoshot.app.uploads import Limit
from geoshot.model.errors import InputError
from geoshot.model.names import name_key
from geoshot.model.starters import Starter, StarterBackbone

router = APIRouter(tags=["base"])


_BASE_SIZE = Limit(4e9, "is over the limit of 4 GB for a base")


@router.get("/base", response_model=Base)
def get_base(context: MayEnrol) -> Any:
    """The base that serves."""
    return describe_base(context.snapshot.base)


@router.put(
    "/base",
    response_model=BaseReplaced,
    status_code=202,
    responses=WAITED,
    openapi_extra={
        "requestBody": upload_form("A file from `geoshot train`", many=False)["requestBody"] | {"required": False}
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
    if starter:
        base_id = await asyncio.to_thread(bases.starter_for, context.store, context.project, starter, backbone)
    elif backbone:
        raise InputError("`backbone` goes with `starter`. A base file brings its own network.")
    else:
        base_id = await _uploaded_base(context)
    base = await asyncio.to_thread(context.services.live.loader.base, base_id)
    answer = {"base": describe_base(base), "vanishing_labels": _vanishing_labels(context, base)}
    if dry_run:
        response.status_code = 200
        return answer | {"job": None}
    job = await context.change(bases.replace_base, base_id)
    return answer | {"job": await context.outcome(job, wait, response)}


async def _uploaded_base(context: Context) -> str:
    store = context.store
    with tempfile.NamedTemporaryFile(dir=store.settings.tmp_dir, delete_on_close=False) as file:
        async with context.services.admission.file(context.request, file, _BASE_SIZE) as name:
            file.close()
            return await asyncio.to_thread(bases.add_base, store, Path(file.name), name or "upload")


def _vanishing_labels(context: Context, base: LoadedBase) -> list[str]:
    snapshot = context.services.live.projects.get(context.project.name)
    if snapshot is None:  # Its base is damaged.
        return []
    staying = base.classes.columns.keys() | snapshot.class_ids.keys()
    return [label for label in snapshot.base.labels if name_key(label) not in staying]


def describe_base(base: LoadedBase) -> Base:
    backbone = base.file.header.backbone
    return Base(
        id=base.id,
        name=base.name,
        backbone=backbone.name,
        image_size=backbone.image_size,
        classes=len(base.labels),
        anchors=not base.classes.is_starter,
    )
