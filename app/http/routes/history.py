"""Jobs and versions."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from geoshot.app.http.routes.common import WAITED, Limit, MayAdminister, MayEnrol, Offset, Wait, paged
from geoshot.app.http.schemas.common import Page
from geoshot.app.http.schemas.history import Job, Version, VersionDetail
from geoshot.app.http.schemas.predictions import FeatureMap
from geoshot.app.projects import jobs, versions
from geoshot.app.serving import insight, onnx_file
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.tables import VersionRow

router = APIRouter(tags=["jobs and versions"])

Number = Annotated[int, Path(ge=0, lt=2**31)]


@router.get("/jobs", response_model=Page[Job])
def list_jobs(context: MayEnrol, limit: Limit = 100, offset: Offset = 0) -> Any:
    """Newest first."""
    found = jobs.list_jobs(context.services.store, context.project_id, limit, offset)
    context.refresh()
    return paged(found)


@router.post("/jobs", response_model=Job, status_code=202, responses=WAITED)
async def start_job(context: MayEnrol, response: Response, wait: Wait = False) -> Any:
    """Train on what the active version lacks: after a failed or cancelled job, or a rollback."""
    return await context.outcome(
        await asyncio.to_thread(jobs.start, context.services.store, context.project_id), wait, response
    )


@router.get("/jobs/{id}", response_model=Job)
def get_job(context: MayEnrol, id: str) -> Any:
    return context.job(id)


@router.post("/jobs/{id}/cancel", response_model=Job)
def cancel_job(context: MayAdminister, id: str) -> Any:
    """The shots stay, and new classes go on being served from their initial weights."""
    return jobs.cancel(context.services.store, context.project_id, id)


@router.get("/versions", response_model=Page[Version])
def list_versions(context: MayEnrol, limit: Limit = 100, offset: Offset = 0) -> Any:
    """Newest first. Version 0 is the project before any training."""
    snapshot = context.refresh()
    rows, total = versions.list_versions(context.services.store, context.project_id, limit, offset)
    return paged(([_describe(snapshot, row) for row in rows], total))


@router.get("/versions/{number}", response_model=VersionDetail)
def get_version(context: MayEnrol, number: Number) -> Any:
    with context.services.store.database.read() as session:
        row = versions.find_version(session, context.project_id, number)
    snapshot, by_id = context.refresh(), row.summary.get("recall", {})
    return _describe(snapshot, row) | {
        "recall": {name: by_id[key] for key, name in snapshot.names.items() if key in by_id}
    }


@router.post("/versions/{number}/activate", response_model=Version)
def activate_version(context: MayAdminister, number: Number) -> Any:
    """Roll back or forward. Pending jobs are cancelled, the version's base is restored, and no shot is lost."""
    row = versions.activate(context.services.store, context.project_id, number)
    return _describe(context.apply(), row)


@router.get("/versions/{number}/model.onnx", response_class=FileResponse)
def export_version(context: MayAdminister, number: Number, precision: Literal["served", "fp32"] = "served") -> Response:
    """One file for ONNX Runtime, with today's class names. `fp32` uses standard operators only."""
    folder, path = onnx_file.build(context.services.live, context.refresh(), number, precision == "fp32")
    name = f"{context.snapshot.project.name}-{number}.onnx"
    return FileResponse(
        path, media_type="application/octet-stream", filename=name, background=BackgroundTask(folder.cleanup)
    )


@router.get("/map", response_model=FeatureMap)
def feature_map(context: MayEnrol) -> Any:
    """Base weights and shots in two dimensions, before and after fine-tuning."""
    return insight.feature_map(context.snapshot)


def _describe(snapshot: Snapshot, row: VersionRow) -> dict[str, Any]:
    columns = {name: getattr(row, name) for name in ("number", "pruned", "base_id", "job_id", "created_at")}
    return row.summary | columns | {"active": row.number == snapshot.version.number}
