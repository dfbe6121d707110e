"""Jobs and versions."""

from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from geoshot.app.http.routes.common import WAITED, MayAdminister, MayEnrol, Offset, PageSize, VersionNumber, Wait, paged
from geoshot.app.http.schemas.common import Page
from geoshot.app.http.schemas.history import Job, Version, VersionDetail
from geoshot.app.projects import holds, jobs, versions
from geoshot.app.serving import onnx_file
from geoshot.app.serving.listings import describe_version

router = APIRouter(tags=["jobs and versions"])


@router.get("/jobs", response_model=Page[Job])
def list_jobs(context: MayEnrol, limit: PageSize = 100, offset: Offset = 0) -> Any:
    """Newest first."""
    found = jobs.list_jobs(context.store, context.project_id, limit, offset)
    context.services.live.refresh(context.project_id)  # So that no job is seen to succeed before its version serves.
    return paged(found)


@router.post("/jobs", response_model=Job, status_code=202, responses=WAITED)
async def start_job(context: MayEnrol, response: Response, wait: Wait = False) -> Any:
    """Train on what the active version lacks. With an admin key, this also releases the held shots."""
    job = await context.change(holds.start_job, release=context.principal.may("admin"))
    return await context.outcome(job, wait, response)


@router.get("/jobs/{id}", response_model=Job)
def get_job(context: MayEnrol, id: str) -> Any:
    return context.job(id)


@router.post("/jobs/{id}/cancel", response_model=Job)
def cancel_job(context: MayAdminister, id: str) -> Any:
    """The shots stay, and new classes go on being served from their initial weights."""
    return jobs.cancel(context.store, context.project_id, id)


@router.get("/versions", response_model=Page[Version])
def list_versions(context: MayEnrol, limit: PageSize = 100, offset: Offset = 0) -> Any:
    """Newest first. Version 0 is the project before any training."""
    snapshot = context.refresh()
    rows, total = versions.list_versions(context.store, context.project_id, limit, offset)
    return paged(([describe_version(snapshot, row) for row in rows], total))


@router.get("/versions/{number}", response_model=VersionDetail)
def get_version(context: MayEnrol, number: VersionNumber) -> Any:
    row = versions.get_version(context.store, context.project_id, number)
    return describe_version(context.refresh(), row)


@router.post("/versions/{number}/activate", response_model=Version)
def activate_version(context: MayAdminister, number: VersionNumber) -> Any:
    """Roll back or forward. Pending jobs are cancelled, its base is restored, and the shots that it lacks are held."""
    row = versions.activate(context.store, context.project_id, number)
    return describe_version(context.apply(), row)


@router.get("/versions/{number}/model.onnx", response_class=FileResponse)
def export_version(
    context: MayAdminister, number: VersionNumber, precision: Literal["served", "fp32"] = "served"
) -> Response:
    """One file for ONNX Runtime that answers as `/predict?version=` does. `fp32` uses standard operators only."""
    folder, path = onnx_file.build(context.store, context.preview(number), precision == "fp32")
    name = f"{context.project.name}-{number}.onnx"
    cleanup = BackgroundTask(folder.cleanup)
    return FileResponse(path, media_type="application/octet-stream", filename=name, background=cleanup)
