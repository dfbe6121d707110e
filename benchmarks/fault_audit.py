"""Holds the database and the files against the clients' record, throughout the fault run and at its end."""

import io
import itertools
import math
import time
import zipfile
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta
from pathlib import PurePosixPath

import numpy as np
from safetensors import SafetensorError
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from fault_clients import JOBS, SHOTS, TRACES, VERSIONS, Client
from geoshot.app.projects.versions import load_weights
from geoshot.app.store.files import shot_file
from geoshot.app.store.tables import PENDING, ClassRow, JobRow, PostRow, ProjectRow, ShotRow, TrashRow, VersionRow, now
from stack import eventually, swatch

LONGEST_JOB = timedelta(minutes=5)
_FAIR_FAILURES = ("No space left", "died each time")


class Auditor(Client):
    def __init__(self, cluster, tally, editors):
        super().__init__(cluster, tally)
        self.store, self._editors = cluster.store, {editor.project: editor for editor in editors}
        self._projects = {row.id: row.name for row in self._rows(ProjectRow)}
        self._versions = {}

    def step(self):
        time.sleep(0.25)
        with suppress(OperationalError):
            self._check_rows()
            self._check_jobs()
            self._check_versions()

    def finish(self):
        """Once the clients have stopped and every process is back."""
        with suppress(AssertionError):
            eventually(lambda: not self._pending() and not self._rows(PostRow) and not self._rows(TrashRow), 240)
        self._check_rows()
        self._check_ends()
        self._check_versions()
        shots = {shot_file(row.id) for row in self._rows(ShotRow)}
        for key, _ in self.store.files.listing("shots"):
            self.tally.check(TRACES, "files", key in shots, f"no shot has the file {key}")
        for editor in self._editors.values():
            self._check_served(editor)

    def _rows(self, table, *conditions):
        with self.store.database.read() as session:
            return list(session.scalars(select(table).where(*conditions)))

    def _pending(self):
        return self._rows(JobRow, JobRow.status.in_(PENDING))

    def _check_rows(self):
        """What was known before the rows were read must show in them."""
        check, read = self.tally.check, time.time()
        record = [shot for editor in self._editors.values() for shot in list(editor.shots.values())]
        # A deletion that is refused is forgotten again, so look both before and after.
        safe = {shot.filename for shot in record if shot.deletion_sent == math.inf}
        with self.store.database.read() as session:
            present = set(session.scalars(select(ShotRow.filename)))
            names = {(self._projects[row.project_id], row.name) for row in session.scalars(select(ClassRow))}
        posts = defaultdict(set)
        for shot in record:
            there = shot.filename in present
            if shot.refused < read:
                check(TRACES, shot.filename, not there, f"{shot.filename} was refused, and is stored")
            elif shot.deleted < read:
                check(SHOTS, shot.filename, not there, f"{shot.filename} was deleted, and is back")
            elif shot.filename in safe and shot.deletion_sent == math.inf:
                posts[shot.filename.rpartition("-")[0]].add(there)
                if shot.acknowledged < read:
                    check(SHOTS, shot.filename, there, f"{shot.filename} is lost")
        for post, outcomes in posts.items():
            check(TRACES, "halves", len(outcomes) == 1, f"a part of the post {post} is stored")
        for project, name in names:
            refused = name in self._editors[project].refused_names
            check(TRACES, "names", not refused, f"the name {name} was refused, and is there")

    def _check_jobs(self):
        pending = self._pending()
        running = Counter(job.project_id for job in pending if job.status == "running")
        for job in pending:
            self.tally.check(JOBS, job.id, running[job.project_id] <= 1, f"{job.id} runs beside another of its project")
            self.tally.check(JOBS, job.id, now() - job.created_at < LONGEST_JOB, f"{job.id} does not end")

    def _check_ends(self):
        jobs = {job.id: job for job in self._rows(JobRow)}
        for job_id in set(jobs).union(*(editor.jobs for editor in self._editors.values())):
            job = jobs.get(job_id)
            self.tally.check(JOBS, job_id, job and job.finished_at, f"{job_id} never ended")
            if job and job.finished_at:
                fair = job.status == "succeeded" or any(reason in (job.error or "") for reason in _FAIR_FAILURES)
                self.tally.check(JOBS, job_id, fair, f"{job_id} {job.status}: {job.error}")
                self.tally.counts[f"jobs {job.status}"] += 1
                self.tally.seconds["job"].append((job.finished_at - job.created_at).total_seconds())
        ran = sorted((job for job in jobs.values() if job.started_at and job.finished_at), key=lambda j: j.started_at)
        for first, second in itertools.combinations(ran, 2):
            if first.project_id == second.project_id:
                ordered = first.created_at < second.created_at and first.finished_at <= second.started_at
                self.tally.check(JOBS, second.id, ordered, f"{second.id} did not wait for {first.id}")
            elif second.started_at < first.finished_at:
                self.tally.counts["pairs of jobs side by side"] += 1

    def _check_versions(self):
        for row in sorted(self._rows(VersionRow, VersionRow.file.is_not(None)), key=lambda row: row.number):
            if (key := (self._projects[row.project_id], row.number)) in self._versions:
                continue
            try:
                novel = load_weights(self.store, row)
            except (OSError, SafetensorError) as error:
                pruned = not self._rows(VersionRow, VersionRow.file == row.file)
                self.tally.check(VERSIONS, key, pruned, f"{key} cannot be read: {error}")
                continue
            [job] = self._rows(JobRow, JobRow.id == row.job_id)
            learnt = self._versions[key] = set(novel.shots.ids)
            whole = all(np.isfinite(array).all() for array in (novel.classes.weights, *novel.top.values()))
            self.tally.check(VERSIONS, key, whole and len(learnt) == row.summary["shots"], f"{key} is not whole")
            twice = self._rows(VersionRow, VersionRow.job_id == job.id, VersionRow.number != row.number)
            self.tally.check(VERSIONS, key, not twice, f"the job of {key} published twice")
            started = job.started_at.timestamp()
            for shot in list(self._editors[key[0]].shots.values()):
                due = shot.acknowledged < started and shot.deletion_sent == math.inf
                fresh = shot.id in learnt if due else not (shot.id in learnt and shot.deleted < started)
                self.tally.check(VERSIONS, key, fresh, f"{key} is behind on {shot.filename}")

    def _check_served(self, editor):
        """Through HTTP: the bytes and class of each shot, and that all replicas serve a version of just those."""
        prefix, first = f"/projects/{editor.project}", self.cluster.replicas[0].http
        version = first.post(f"{prefix}/jobs?wait=true").json()["version"]
        [project] = self._rows(ProjectRow, ProjectRow.name == editor.project)
        self._check_versions()
        stored = {row.id for row in self._rows(ShotRow, ShotRow.project_id == project.id)}
        key = (editor.project, version)
        self.tally.check(VERSIONS, key, self._versions.get(key) == stored, f"{key} is not of the last shots")
        answers = []
        for replica in self.cluster.replicas:
            replica.http.get(f"{prefix}/versions")
            answers.append(replica.http.post(f"{prefix}/predict?top_k=100", content=swatch("red", 0)).json())
        alike = all(answer == answers[0] and answer["version"] == version for answer in answers)
        self.tally.check(VERSIONS, key, alike, f"the replicas differ on {key}")
        exported = {}
        with suppress(Exception):  # An export that breaks off counts as losing every shot.
            archive = zipfile.ZipFile(io.BytesIO(first.get(f"{prefix}/export").content))
            paths = map(PurePosixPath, archive.namelist())
            exported = {path.name: (path.parent.name, archive.read(str(path))) for path in paths}
        for shot in editor.shots.values():
            if shot.id and shot.deletion_sent == math.inf:
                name, data = exported.get(shot.filename, (None, None))
                intact = name in shot.names and data == shot.data
                self.tally.check(SHOTS, shot.filename, intact, f"{shot.filename} is not exported as it was posted")
                self.tally.counts["shots exported at the end"] += 1
