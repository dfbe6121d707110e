"""The parameters that routes share."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Path, Query, Request

from geoshot.app.errors import NotFoundError
from geoshot.app.http.context import Context
from geoshot.app.http.errors import HttpError
from geoshot.app.http.services import Services
from geoshot.app.projects.keys import Principal
from geoshot.app.projects.lifecycle import DEFAULT
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.tables import ProjectRow, Scope
from geoshot.app.uploads import ImageLimits, Upload
from geoshot.model.box import MAX_BOXES, Box, parse_box
from geoshot.model.errors import InputError
from geoshot.model.names import clean_name


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _principal(request: Request) -> Principal:
    principal: Principal = request.scope["principal"]
    return principal


def require(principal: Principal, scope: Scope) -> None:
    if not principal.may(scope):
        raise HttpError(403, f"This needs a key with the scope {scope!r}, and yours has {principal.scope!r}.")


def require_server_key(principal: Principal) -> None:
    if principal.project_id is not None:
        raise HttpError(403, "This needs the server's admin key, and yours belongs to one project.")


def find_project(services: Services, principal: Principal, name: str) -> Snapshot:
    return services.live.snapshot_of(_reachable(services, principal, name))


def _reachable(services: Services, principal: Principal, name: str) -> ProjectRow:
    project = services.live.project_named(name)
    # The same answer whether or not it exists, so that a key learns nothing of other projects.
    if principal.project_id and not (project and principal.reaches(project.id)):
        raise HttpError(403, f"This key is not for the project {name!r}. Use the routes under /projects/<its project>.")
    if project is None:
        raise NotFoundError(f"There is no project {name!r}.")
    return project


def _context(scope: Scope) -> Callable[[Request], Awaitable[Context]]:
    async def dependency(request: Request) -> Context:
        services = await _services(request)
        principal = await _principal(request)
        project = _reachable(services, principal, request.path_params.get("project", DEFAULT))
        require(principal, scope)
        return Context(request, services, principal, project)

    return dependency


async def _class_name(name: Annotated[str, Path(description="Percent-encoded as one path segment")]) -> str:
    return clean_name(unquote(name, errors="surrogateescape"))


@asynccontextmanager
async def uploads_of(context: Context, boxes: tuple[Box, ...] = ()) -> AsyncIterator[list[Upload]]:
    """Each upload gets all the boxes."""
    limit = ImageLimits.of(context.store.settings).count
    async with context.services.admission.images(context.request) as uploads:
        limit.check(len(uploads) * len(boxes), "The request, counting each box as an image,")
        yield [replace(upload, boxes=boxes) for upload in uploads]


async def _boxes(
    box: Annotated[
        list[str] | None,
        Query(description=f"Use only this part of each image: left,top,right,bottom in pixels. Up to {MAX_BOXES}"),
    ] = None,
) -> tuple[Box, ...]:
    if box and len(box) > MAX_BOXES:
        raise InputError(f"The request has {len(box)} boxes, and the limit is {MAX_BOXES}.")
    return tuple(map(parse_box, box or ()))


async def _document_project(project: Annotated[str, Path()]) -> None:
    """Only shows the parameter in OpenAPI: each route's context reads it."""


def paged(found: tuple[list[Any], int]) -> dict[str, Any]:
    items, total = found
    return {"items": items, "total": total}


IN_PROJECT = [Depends(_document_project)]
TheServices = Annotated[Services, Depends(_services)]
Caller = Annotated[Principal, Depends(_principal)]
MayPredict = Annotated[Context, Depends(_context("predict"))]
MayEnrol = Annotated[Context, Depends(_context("enrol"))]
MayAdminister = Annotated[Context, Depends(_context("admin"))]
ClassName = Annotated[str, Depends(_class_name)]
Boxes = Annotated[tuple[Box, ...], Depends(_boxes)]
PageSize = Annotated[int, Query(ge=1, le=10_000)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]
VersionNumber = Annotated[int, Path(ge=0, lt=2**31)]
Wait = Annotated[bool, Query(description="Answer 200 when the job has ended, or 202 after 60 seconds")]
PictureSize = Annotated[int, Query(ge=16, le=4096, description="The longest side, at most")]
WAITED: dict[int | str, dict[str, Any]] = {200: {"description": "With wait=true: the same body, and the job has ended"}}
JPEG: dict[int | str, dict[str, Any]] = {200: {"content": {"image/jpeg": {}}}}
