"""A project's base."""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from geoshot.app.http.bodies.images import save_file
from geoshot.app.http.routes.common import WAITED, MayAdminister, MayEnrol, Wait
from geoshot.app.http.schemas.common import upload_form
from geoshot.app.http.schemas.projects import Base, BaseReplaced
from geoshot.app.projects import bases
from geoshot.app.serving.snapshot import LoadedBase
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
    store, snapshot = context.services.store, context.snapshot
    if starter:
        backbone = backbone or await asyncio.to_thread(bases.starter_backbone_of, store, snapshot.project.base_id)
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
    staying = base.classes.columns.keys() | snapshot.class_ids.keys()
    vanishing = [label for label in snapshot.base.labels if name_key(label) not in staying]
    return {"job": job, "base": describe_base(base), "vanishing_labels": vanishing}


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
