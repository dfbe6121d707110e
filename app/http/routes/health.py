"""Probes, status and metrics."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from geoshot.app.http.routes.common import Caller, TheServices, require, require_server_key
from geoshot.app.http.schemas.health import Ready, Status
from geoshot.app.http.services import Services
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
    return Ready(**_machine(services))


@router.get("/status", response_model=Status)
def status(services: TheServices, caller: Caller) -> Any:
    """This replica's predictions over the last minute in the projects that the key reaches, and the workers."""
    require(caller, "admin")
    about = {"geoshot": version("geoshot"), "workers": jobs.worker_devices(services.store)}
    return _machine(services) | services.metrics.last_minute(caller.project_id) | about


@router.get("/metrics", response_class=Response)
def metrics(services: TheServices, caller: Caller) -> Response:
    """For Prometheus. It names every project, so it needs the server's admin key."""
    require_server_key(caller)
    return Response(generate_latest(services.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _machine(services: Services) -> dict[str, Any]:
    loader = services.live.loader
    default = services.live.projects.get(DEFAULT)  # It is missing while its base is damaged.
    precision = default.base.runtime.report.precision if default else "none"
    return {"device": loader.device, "precision": precision, "cores": loader.cores}
