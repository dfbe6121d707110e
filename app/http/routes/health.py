"""Probes, status and metrics."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from geoshot.app.http.routes.common import Caller, TheServices, require, require_server_key
from geoshot.app.http.schemas.health import Ready, Status
from geoshot.app.projects import jobs
from geoshot.app.projects.lifecycle import DEFAULT

probes = APIRouter(tags=["health"])
router = APIRouter(tags=["health"])


@probes.get("/health/live")
async def live() -> dict[str, str]:
    return {"status": "live"}


@probes.get("/health/ready")
async def ready(services: TheServices) -> Ready:
    """The device and precision that really serve the default project. It stays ready while the database is down."""
    runtime = services.live.projects[DEFAULT].base.runtime
    return Ready(device=runtime.device, precision=runtime.report.precision)


@router.get("/status", response_model=Status)
def status(services: TheServices, holder: Caller) -> Any:
    """This replica's predictions over the last minute in the projects that the key reaches, and the workers."""
    require(holder, "admin")
    runtime = services.live.projects[DEFAULT].base.runtime
    machine = {"device": runtime.device, "precision": runtime.report.precision, "cores": runtime.cores}
    return (
        machine
        | services.metrics.last_minute(holder.project_id)
        | {"geoshot": version("geoshot"), "workers": jobs.worker_devices(services.store)}
    )


@router.get("/metrics", response_class=Response)
def metrics(services: TheServices, holder: Caller) -> Response:
    """For Prometheus. It names every project, so it needs the server's admin key."""
    require_server_key(holder)
    return Response(generate_latest(services.metrics.registry), media_type=CONTENT_TYPE_LATEST)
