"""Keys and logging in."""

from typing import Any

from fastapi import APIRouter, Request, Response

from geoshot.app.admin_key import ONE_TIME_PREFIX
from geoshot.app.errors import NotFoundError
from geoshot.app.http.errors import HttpError
from geoshot.app.http.gate import COOKIE, DASHBOARD_HEADER
from geoshot.app.http.routes.common import Caller, Offset, PageSize, TheServices, find_project, paged, require
from geoshot.app.http.schemas.access import CreatedKey, Holder, Key, Login, NewKey
from geoshot.app.http.schemas.common import Page
from geoshot.app.http.services import Services
from geoshot.app.projects import lifecycle
from geoshot.app.projects.keys import LOGIN_SECONDS, Principal
from geoshot.app.store.tables import KeyRow

router = APIRouter(tags=["keys"])
login_router = APIRouter(include_in_schema=False)

_WRONG_KEY = "The key is wrong or has been revoked."
_SPENT_LINK = "This link has been used, or is over an hour old. Run `geoshot key` on the server for a new one."


@router.get("/keys", response_model=Page[Key])
def list_keys(services: TheServices, holder: Caller, limit: PageSize = 100, offset: Offset = 0) -> Any:
    require(holder, "admin")
    rows, total = services.keys.listing(holder.project_id, limit, offset)
    return paged(([_describe_key(services, row) for row in rows], total))


@router.post("/keys", response_model=CreatedKey, status_code=201)
def create_key(services: TheServices, holder: Caller, body: NewKey) -> Any:
    """For one project: the one named, or else the caller's own, or else `default`."""
    require(holder, "admin")
    name = body.project or _project_name(services, holder.project_id) or lifecycle.DEFAULT
    snapshot = find_project(services, holder, name)
    row, secret = services.keys.create(snapshot.project.id, body.name, body.scope)
    return _describe_key(services, row) | {"key": secret}


@router.delete("/keys/{id}", status_code=204)
def revoke_key(services: TheServices, holder: Caller, id: str) -> None:
    require(holder, "admin")
    services.keys.revoke(id, holder)


@router.get("/me", response_model=Holder)
def who_am_i(services: TheServices, holder: Caller) -> Any:
    return _describe_holder(services, holder)


@login_router.get("/login")
def current_login(services: TheServices, request: Request) -> Holder | None:
    """null rather than 401, which a browser would log as an error on the first visit."""
    holder = services.keys.by_cookie(request.cookies.get(COOKIE, ""))
    return _describe_holder(services, holder) if holder else None


@login_router.post("/login")
def log_in(services: TheServices, body: Login, request: Request, response: Response) -> Holder:
    _require_dashboard(request)
    key = body.key.strip()
    login = services.keys.log_in(key)
    if login is None:
        raise HttpError(401, _SPENT_LINK if key.startswith(ONE_TIME_PREFIX) else _WRONG_KEY)
    if not login.holder.may("enrol"):
        raise HttpError(403, "This key may only predict. Log in with an enrol key or an admin key.")
    services.keys.log_out(request.cookies.get(COOKIE, ""))  # Or nobody could end the login that this one replaces.
    response.set_cookie(COOKIE, services.keys.cookie_for(login), LOGIN_SECONDS, **_cookie_options(request))
    return _describe_holder(services, login.holder)


@login_router.delete("/login", status_code=204)
def log_out(services: TheServices, request: Request, response: Response) -> None:
    _require_dashboard(request)
    services.keys.log_out(request.cookies.get(COOKIE, ""))
    response.delete_cookie(COOKIE, **_cookie_options(request))


def _require_dashboard(request: Request) -> None:
    if DASHBOARD_HEADER not in request.headers:
        raise NotFoundError("Only the dashboard logs in. Programs send their key with each request.")


def _cookie_options(request: Request) -> dict[str, Any]:
    secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    return {"path": request.scope.get("root_path") or "/", "httponly": True, "samesite": "strict", "secure": secure}


def _project_name(services: Services, project_id: str | None) -> str | None:
    return next((name for name, snapshot in services.live.projects.items() if snapshot.project.id == project_id), None)


def _describe_holder(services: Services, holder: Principal) -> Holder:
    return Holder(scope=holder.scope, project=_project_name(services, holder.project_id))


def _describe_key(services: Services, row: KeyRow) -> dict[str, Any]:
    return vars(row) | {"project": _project_name(services, row.project_id) or ""}
