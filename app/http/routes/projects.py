"""Projects."""

from typing import Any

from fastapi import APIRouter

from geoshot.app.http.routes.base import describe_base
from geoshot.app.http.routes.common import (
    IN_PROJECT,
    Caller,
    MayAdminister,
    MayEnrol,
    Offset,
    PageSize,
    TheServices,
    find_project,
    paged,
    require,
    require_server_key,
)
from geoshot.app.http.schemas.common import Page
from geoshot.app.http.schemas.projects import NewProject, Project, ProjectChange
from geoshot.app.projects import bases, lifecycle
from geoshot.app.serving.snapshot import Snapshot

router = APIRouter(tags=["projects"])


@router.get("/projects", response_model=Page[Project])
def list_projects(services: TheServices, caller: Caller, limit: PageSize = 100, offset: Offset = 0) -> Any:
    """Those that the key reaches."""
    require(caller, "enrol")
    found = [snapshot for _, snapshot in sorted(services.live.projects.items()) if caller.reaches(snapshot.project.id)]
    return paged(([_describe_project(snapshot) for snapshot in found[offset : offset + limit]], len(found)))


@router.post("/projects", response_model=Project, status_code=201)
def create_project(services: TheServices, caller: Caller, body: NewProject) -> Any:
    require_server_key(caller)
    base_id = bases.starter_base(services.store, body.base, body.backbone)
    project = lifecycle.create_project(services.store, body.name, base_id)
    services.live.apply(project.id)
    return _describe_project(find_project(services, caller, body.name))


@router.get("/projects/{project}", response_model=Project, dependencies=IN_PROJECT)
def get_project(context: MayEnrol) -> Any:
    return _describe_project(context.snapshot)


@router.patch("/projects/{project}", response_model=Project, dependencies=IN_PROJECT)
def change_project(context: MayAdminister, body: ProjectChange) -> Any:
    """Only the fields that are sent change. A new `method` or `flip` starts a job."""
    lifecycle.change_project(context.store, context.project_id, body.model_dump(exclude_unset=True))
    return _describe_project(context.apply())


@router.delete("/projects/{project}", status_code=204, dependencies=IN_PROJECT)
def delete_project(context: MayAdminister) -> None:
    """With all that it holds, and its keys."""
    require_server_key(context.principal)
    lifecycle.delete_project(context.store, context.project_id)
    context.services.live.apply(context.project_id)
    context.services.keys.reload()


def _describe_project(snapshot: Snapshot) -> dict[str, Any]:
    return vars(snapshot.project) | {
        "base": describe_base(snapshot.base),
        "version": snapshot.version.number,
        "classes": len(snapshot.names),
        "shots": len(snapshot.groups),
        "held_shots": len(snapshot.contents.held),
        "damaged_shots": len(snapshot.contents.damaged & snapshot.groups.keys()),
        "tests": len(snapshot.contents.tests),
        "threshold_in_use": snapshot.threshold,
    }
