"""A request on a project: its snapshots, and making a change and answering with its job."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Concatenate

from fastapi import Request, Response

from geoshot.app.errors import NotFoundError
from geoshot.app.http.schemas.history import Job
from geoshot.app.http.services import Services
from geoshot.app.projects import jobs, undo
from geoshot.app.projects.keys import Principal
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.store import Store
from geoshot.app.store.tables import PENDING, JobRow, ProjectRow

LONGEST_WAIT = 60


@dataclass(frozen=True)
class Context:
    request: Request
    services: Services
    principal: Principal
    project: ProjectRow
    started: float = field(default_factory=time.perf_counter)

    @property
    def project_id(self) -> str:
        return self.project.id

    @property
    def store(self) -> Store:
        return self.services.store

    @cached_property
    def snapshot(self) -> Snapshot:
        """The one that served when the request first asked for it."""
        return self.latest()

    def latest(self) -> Snapshot:
        return self.services.live.snapshot_of(self.project)

    def refresh(self) -> Snapshot:
        """With every change that was committed before the call, on any replica."""
        self.services.live.refresh(self.project_id)
        return self.latest()

    def apply(self) -> Snapshot:
        """Call after a change, so that it applies before it is answered."""
        self.services.live.apply(self.project_id)
        return self.latest()

    def preview(self, number: int) -> Snapshot:
        return self.services.live.loader.preview(self.refresh(), number)

    async def change[**Arguments, Result](
        self,
        function: Callable[Concatenate[Store, str, Arguments], Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Result:
        """Call a function of `app/projects` on this project, off the event loop."""
        return await asyncio.to_thread(function, self.store, self.project_id, *arguments, **options)

    def job(self, job_id: str) -> JobRow:
        """It is not seen to have succeeded before its version serves."""
        job = jobs.get_job(self.store, self.project_id, job_id)
        if job.status == "succeeded":
            self.services.live.refresh(self.project_id)
        return job

    async def outcome(self, job: JobRow, wait: bool, response: Response) -> Job:
        """Sets 202 and where to follow the job, or 200 if it was waited for and has ended."""
        deadline = time.monotonic() + LONGEST_WAIT
        await asyncio.to_thread(self.services.live.apply, self.project_id)
        while wait and job.status in PENDING and self.may_wait_until(deadline):
            await asyncio.sleep(0.04)
            try:
                job = await asyncio.to_thread(self.job, job.id)
            except NotFoundError:
                raise
            except Exception:  # The change is stored, so an outage must not turn the answer into a refusal.
                await asyncio.sleep(0.5)
        project = f"/projects/{self.project.name}" if "project" in self.request.path_params else ""
        response.headers["Location"] = f"{self.request.scope.get('root_path', '')}{project}/jobs/{job.id}"
        response.status_code = 200 if wait and job.status not in PENDING else 202
        return Job.model_validate(job)

    def undo_token(self, change: undo.Change) -> str:
        return undo.token_of(change, self.services.keys.admin_key)

    def may_wait_until(self, deadline: float) -> bool:
        return time.monotonic() < deadline and not self.services.leaving.is_set()
