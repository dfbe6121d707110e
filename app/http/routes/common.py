"""The parameters that routes share."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Path, Query, Request, Response

from geoshot.app.errors import NotFoundError
from geoshot.app.http.bodies.images import images_of
from geoshot.app.http.errors import HttpError
from geoshot.app.http.schemas.history import Job
from geoshot.app.http.services import Services
from geoshot.app.projects import jobs
from geoshot.app.projects.keys import Principal
from geoshot.app.projects.lifecycle import DEFAULT
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.tables import PENDING, JobRow, Scope
from geoshot.app.uploads import Upload
from geoshot.model.names import clean_name

_LONGEST_WAIT = 60


@dataclass(frozen=True)
class Context:
    """A request on a project, with the snapshot that served when it came in."""

    request: Request
    services: Services
    principal: Principal
    snapshot: Snapshot
    started: float = field(default_factory=time.perf_counter)

    @property
    def project_id(self) -> str:
        return self.snapshot.project.id

    def latest(self) -> Snapshot:
        """The snapshot that serves now."""
        snapshot = self.services.live.projects.get(self.snapshot.project.name)
        if snapshot is None or snapshot.project.id != self.project_id:
            raise NotFoundError("The project has been deleted.")
        return snapshot

    def refresh(self) -> Snapshot:
        """With every change that was committed before the call, on any replica."""
        self.services.live.refresh(self.project_id)
        return self.latest()

    def apply(self) -> Snapshot:
        """Call after a change, so that it applies before it is answered."""
        self.services.live.apply(self.project_id)
        return self.latest()

    def job(self, job_id: str) -> JobRow:
        """It is not seen to have succeeded before its version serves."""
        job = jobs.get_job(self.services.store, self.project_id, job_id)
        if job.status == "succeeded":
            self.refresh()
        return job

    async def outcome(self, job: JobRow, wait: bool, response: Response) -> Job:
        """Sets 202 and where to follow the job, or 200 if it was waited for and has ended."""
        deadline = time.monotonic() + _LONGEST_WAIT
        await asyncio.to_thread(self.apply)
        while wait and job.status in PENDING and time.monotonic() < deadline and not self.services.leaving.is_set():
            await asyncio.sleep(0.04)
            try:
                job = await asyncio.to_thread(self.job, job.id)
            except NotFoundError:
                raise
            except Exception:  # The change is stored, so an outage must not turn the answer into a refusal.
                await asyncio.sleep(0.5)
        project = f"/projects/{self.snapshot.project.name}" if "project" in self.request.path_params else ""
        response.headers["Location"] = f"{self.request.scope.get('root_path', '')}{project}/jobs/{job.id}"
        response.status_code = 200 if wait and job.status not in PENDING else 202
        return Job.model_validate(job)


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
    snapshot = services.live.projects.get(name)
    # The same answer whether or not it exists, so that a key learns nothing of other projects.
    if principal.project_id and not (snapshot and principal.reaches(snapshot.project.id)):
        raise HttpError(403, f"This key is not for the project {name!r}. Use the routes under /projects/<its project>.")
    if snapshot is None:
        raise NotFoundError(f"There is no project {name!r}.")
    return snapshot


def _context(scope: Scope) -> Callable[[Request], Awaitable[Context]]:
    async def dependency(request: Request) -> Context:
        services, principal = await _services(request), await _principal(request)
        snapshot = find_project(services, principal, request.path_params.get("project", DEFAULT))
        require(principal, scope)
        return Context(request, services, principal, snapshot)

    return dependency


async def _class_name(name: Annotated[str, Path(description="Percent-encoded as one path segment")]) -> str:
    return clean_name(unquote(name, errors="surrogateescape"))


@asynccontextmanager
async def uploads_of(context: Context) -> AsyncIterator[list[Upload]]:
    with context.services.predictor.admitted():
        async with images_of(context.request, context.services.store.settings) as uploads:
            yield uploads


async def _document_project(project: Annotated[str, Path()]) -> None:
    """Only shows the parameter in OpenAPI: each route's context reads it."""


def paged(found: tuple[list[Any], int]) -> dict[str, Any]:
    return {"items": found[0], "total": found[1]}


IN_PROJECT = [Depends(_document_project)]
TheServices = Annotated[Services, Depends(_services)]
Caller = Annotated[Principal, Depends(_principal)]
MayPredict = Annotated[Context, Depends(_context("predict"))]
MayEnrol = Annotated[Context, Depends(_context("enrol"))]
MayAdminister = Annotated[Context, Depends(_context("admin"))]
ClassName = Annotated[str, Depends(_class_name)]
Limit = Annotated[int, Query(ge=1, le=10_000)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]
Wait = Annotated[bool, Query(description="Answer 200 when the job has ended, or 202 after 60 seconds")]
PictureSize = Annotated[int, Query(ge=16, le=4096, description="The longest side, at most")]
WAITED: dict[int | str, dict[str, Any]] = {200: {"description": "With wait=true: the same body, and the job has ended"}}
JPEG: dict[int | str, dict[str, Any]] = {200: {"content": {"image/jpeg": {}}}}
