"""Projects, keys and logging in."""

from typing import Any

from fastapi import APIRouter, Request, Response

from geoshot.app import bases, projects, schemas
from geoshot.app.errors import ApiError, not_found
from geoshot.app.gate import COOKIE, DASHBOARD_HEADER
from geoshot.app.keys import LOGIN_SECONDS, Principal
from geoshot.app.routes.common import (
    IN_PROJECT,
    Holder,
    Limit,
    MayAdminister,
    MayEnrol,
    Offset,
    TheServices,
    find_project,
    paged,
    require,
    require_server_key,
)
from geoshot.app.routes.transfer import describe_base
from geoshot.app.served import Served
from geoshot.app.services import Services
from geoshot.app.tables import KeyRow

router = APIRouter(tags=["projects and keys"])
login_router = APIRouter(include_in_schema=False)


@router.get("/projects", response_model=schemas.Page[schemas.Project])
def list_projects(services: TheServices, holder: Holder, limit: Limit = 100, offset: Offset = 0) -> Any:
    """Those that the key reaches."""
    require(holder, "enrol")
    found = [served for _, served in sorted(services.live.projects.items()) if holder.reaches(served.project.id)]
    return paged(([_describe_project(served) for served in found[offset : offset + limit]], len(found)))


@router.post("/projects", response_model=schemas.Project, status_code=201)
def create_project(services: TheServices, holder: Holder, body: schemas.NewProject) -> Any:
    require_server_key(holder)
    base_id = bases.starter_base(services.store, body.base, body.backbone)
    project = projects.create_project(services.store, body.name, base_id)
    services.live.apply(project.id)
    return _describe_project(find_project(services, holder, body.name))


@router.get("/projects/{project}", response_model=schemas.Project, dependencies=IN_PROJECT)
def get_project(context: MayEnrol) -> Any:
    return _describe_project(context.served)


@router.patch("/projects/{project}", response_model=schemas.Project, dependencies=IN_PROJECT)
def change_project(context: MayAdminister, body: schemas.ProjectChange) -> Any:
    """Only the fields that are sent change. A new `method` or `flip` starts a job."""
    projects.change_project(context.services.store, context.project_id, body.model_dump(exclude_unset=True))
    return _describe_project(context.apply())


@router.delete("/projects/{project}", status_code=204, dependencies=IN_PROJECT)
def delete_project(context: MayAdminister) -> None:
    """With its shots, versions and keys."""
    require_server_key(context.principal)
    projects.delete_project(context.services.store, context.project_id)
    context.services.live.apply(context.project_id)
    context.services.keys.reload()


@router.get("/keys", response_model=schemas.Page[schemas.Key])
def list_keys(services: TheServices, holder: Holder, limit: Limit = 100, offset: Offset = 0) -> Any:
    require(holder, "admin")
    rows, total = services.keys.listing(holder.project_id, limit, offset)
    return paged(([_describe_key(services, row) for row in rows], total))


@router.post("/keys", response_model=schemas.CreatedKey, status_code=201)
def create_key(services: TheServices, holder: Holder, body: schemas.NewKey) -> Any:
    """For one project: the one named, or else the caller's own, or else `default`."""
    require(holder, "admin")
    served = find_project(
        services, holder, body.project or _project_name(services, holder.project_id) or projects.DEFAULT
    )
    row, secret = services.keys.create(served.project.id, body.name, body.scope)
    return _describe_key(services, row) | {"key": secret}


@router.delete("/keys/{id}", status_code=204)
def revoke_key(services: TheServices, holder: Holder, id: str) -> None:
    require(holder, "admin")
    services.keys.revoke(id, holder)


@router.get("/me", response_model=schemas.Holder)
def who_am_i(services: TheServices, holder: Holder) -> Any:
    return _describe_holder(services, holder)


@login_router.get("/login")
def current_login(services: TheServices, request: Request) -> schemas.Holder | None:
    """null rather than 401, which a browser would log as an error on the first visit."""
    holder = services.keys.by_cookie(request.cookies.get(COOKIE, ""))
    return _describe_holder(services, holder) if holder else None


@login_router.post("/login")
def log_in(services: TheServices, body: schemas.Login, request: Request, response: Response) -> schemas.Holder:
    _require_dashboard(request)
    if (holder := services.keys.by_key(body.key.strip())) is None:
        raise ApiError(401, "The key is wrong or has been revoked.")
    require(holder, "enrol")
    response.set_cookie(COOKIE, services.keys.cookie_for(holder), LOGIN_SECONDS, **_cookie_options(request))
    return _describe_holder(services, holder)


@login_router.delete("/login", status_code=204)
def log_out(request: Request, response: Response) -> None:
    _require_dashboard(request)
    response.delete_cookie(COOKIE, **_cookie_options(request))


def _require_dashboard(request: Request) -> None:
    if DASHBOARD_HEADER not in request.headers:
        raise not_found("Only the dashboard logs in. Programs send their key with each request.")


def _cookie_options(request: Request) -> dict[str, Any]:
    secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    return {"path": request.scope.get("root_path") or "/", "httponly": True, "samesite": "strict", "secure": secure}


def _project_name(services: Services, project_id: str | None) -> str | None:
    return next((name for name, served in services.live.projects.items() if served.project.id == project_id), None)


def _describe_holder(services: Services, holder: Principal) -> schemas.Holder:
    return schemas.Holder(scope=holder.scope, project=_project_name(services, holder.project_id))


def _describe_key(services: Services, row: KeyRow) -> dict[str, Any]:
    return vars(row) | {"project": _project_name(services, row.project_id) or ""}


def _describe_project(served: Served) -> dict[str, Any]:
    return vars(served.project) | {
        "base": describe_base(served.base),
        "version": served.version.number,
        "classes": len(served.names),
        "shots": len(served.groups),
        "threshold_in_use": served.threshold,
    }
