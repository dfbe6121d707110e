"""Holds the database and the files against the clients' record, throughout the fault run and at its end."""

import io
import itertools
import subprocess
import sys
import time
import zipfile
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta
from pathlib import PurePosixPath

import numpy as np
from obstore.exceptions import BaseError as StorageError
from safetensors import SafetensorError
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from fault_run.record import DAMAGE, JOBS, NEVER, SHOTS, TRACES, VERSIONS, Repeater
from geoshot.app.store.files import shot_file
from geoshot.app.store.tables import PENDING, ClassRow, JobRow, PostRow, ProjectRow, ShotRow, TrashRow, VersionRow, now
from geoshot.model.version import VersionWeights
from stack import environment, happens, swatch

_LONGEST_JOB = timedelta(minutes=5)
# A job may fail when the disk or the bucket stays out of use, or when its worker is killed time after time.
_FAIR_FAILURES = ("No space left", "S3 error", "each time that it ran")


class Auditor(Repeater):
    pause = 1

    def __init__(self, cluster, tally, editors, damaged_files):
        super().__init__()
        self._cluster = cluster
        self._store = cluster.store
        self._tally = tally
        self._check = tally.check
        self._editors = {editor.project: editor for editor in editors}
        self._damaged_files = damaged_files
        self._project_names = {row.id: row.name for row in self._rows(ProjectRow)}
        self._shots_in_version = {}

    def step(self):
        with suppress(OperationalError, StorageError):
            self._check_rows()
            self._check_pending_jobs()
            self._check_versions()

    def finish(self):
        """Once the clients have stopped and every process is back."""
        self._wait_until_idle()
        self._check_rows()
        self._check_ended_jobs()
        self._check_versions()
        self._check_for_stray_files()
        self._check_damage_is_named_and_mended()
        for editor in self._editors.values():
            self._check_served(editor)
            self._check_export(editor)

    def _rows(self, table, *conditions):
        with self._store.database.read() as session:
            return list(session.scalars(select(table).where(*conditions)))

    def _pending_jobs(self):
        return self._rows(JobRow, JobRow.status.in_(PENDING))

    def _wait_until_idle(self):
        happens(lambda: not (self._pending_jobs() or self._rows(PostRow) or self._rows(TrashRow)), 240, pause=0.5)

    def _all_shots(self):
        return [shot for editor in self._editors.values() for shot in editor.shots]

    def _check_rows(self):
        """What was known before the rows were read must show in them."""
        read_at = time.time()
        shots = self._all_shots()
        # A deletion that is refused is forgotten again, so look both before and after the reading.
        not_being_deleted = {shot for shot in shots if shot.deletion_sent == NEVER}
        stored = {row.filename for row in self._rows(ShotRow)}
        outcomes_by_post = defaultdict(set)
        for shot in shots:
            name = shot.filename
            if shot.refused < read_at:
                self._check(TRACES, name, name not in stored, f"{name} was refused, and is stored")
            elif shot.deleted < read_at:
                self._check(SHOTS, name, name not in stored, f"{name} was deleted, and is back")
            elif shot in not_being_deleted and shot.deletion_sent == NEVER:
                outcomes_by_post[name.rpartition("-")[0]].add(name in stored)
                if shot.acknowledged < read_at:
                    self._check(SHOTS, name, name in stored, f"{name} is lost")
        for post, outcomes in outcomes_by_post.items():
            self._check(TRACES, "halves", len(outcomes) == 1, f"a part of the post {post} is stored")
        for row in self._rows(ClassRow):
            refused = self._editors[self._project_names[row.project_id]].refused_names
            self._check(TRACES, "names", row.name not in refused, f"the name {row.name} was refused, and is there")

    def _check_for_stray_files(self):
        expected = {shot_file(row.id) for row in self._rows(ShotRow)}
        for key, _ in self._store.files.listing("shots"):
            self._check(TRACES, "files", key in expected, f"no shot has the file {key}")

    def _check_pending_jobs(self):
        pending = self._pending_jobs()
        running = Counter(job.project_id for job in pending if job.status == "running")
        for job in pending:
            self._check(JOBS, job.id, running[job.project_id] <= 1, f"{job.id} runs beside another of its project")
            self._check(JOBS, job.id, now() - (job.started_at or now()) < _LONGEST_JOB, f"{job.id} does not end")

    def _check_ended_jobs(self):
        ended = {job.id: job for job in self._rows(JobRow, JobRow.finished_at.is_not(None))}
        promised = set().union(*(editor.jobs for editor in self._editors.values()))
        for job_id in promised | {job.id for job in self._pending_jobs()}:
            self._check(JOBS, job_id, job_id in ended, f"{job_id} never ended")
        for job in ended.values():
            is_fair = job.status == "succeeded" or any(reason in (job.error or "") for reason in _FAIR_FAILURES)
            self._check(JOBS, job.id, is_fair, f"{job.id} {job.status}: {job.error}")
            self._tally.counts[f"jobs {job.status}"] += 1
            self._tally.seconds["job"].append((job.finished_at - job.created_at).total_seconds())
        ran = sorted((job for job in ended.values() if job.started_at), key=lambda job: job.started_at)
        for first, second in itertools.combinations(ran, 2):
            if first.project_id == second.project_id:
                in_order = first.created_at < second.created_at and first.finished_at <= second.started_at
                self._check(JOBS, second.id, in_order, f"{second.id} did not wait for {first.id}")
            elif second.started_at < first.finished_at:
                self._tally.counts["pairs of jobs side by side"] += 1

    def _check_versions(self):
        for row in self._rows(VersionRow, VersionRow.file.is_not(None)):
            version = (self._project_names[row.project_id], row.number)
            if version not in self._shots_in_version:
                weights = self._read_version(version, row.file)
                if weights:
                    self._shots_in_version[version] = set(weights.shots.ids.tolist())
                    self._check_version(version, row, weights)

    def _read_version(self, version, file):
        """None if a fault has damaged the file, or the server has removed or replaced it meanwhile."""
        try:
            content = self._store.files.get(file)
            return None if file in self._damaged_files else VersionWeights.from_bytes(content)
        except (FileNotFoundError, SafetensorError) as error:
            is_excused = file in self._damaged_files or not self._rows(VersionRow, VersionRow.file == file)
            self._check(VERSIONS, version, is_excused, f"{version} cannot be read: {error}")
            return None

    def _check_version(self, version, row, weights):
        is_finite = all(np.isfinite(array).all() for array in (weights.classes.weights, *weights.top.values()))
        self._check(VERSIONS, version, is_finite, f"{version} holds weights that are no numbers")
        twins = self._rows(VersionRow, VersionRow.job_id == row.job_id, VersionRow.number != row.number)
        self._check(VERSIONS, version, not twins, f"the job of {version} published twice")
        [job] = self._rows(JobRow, JobRow.id == row.job_id)
        started = job.started_at.timestamp()
        learnt = self._shots_in_version[version]
        for shot in self._editors[version[0]].shots:
            if shot.deleted < started:
                self._check(VERSIONS, version, shot.id not in learnt, f"{version} has the deleted {shot.filename}")
            elif shot.acknowledged < started and shot.must_be_stored and not shot.was_damaged:
                self._check(VERSIONS, version, shot.id in learnt, f"{version} lacks {shot.filename}")

    def _check_damage_is_named_and_mended(self):
        """`geoshot check` must name each shot that is still damaged, and find nothing once they are posted again."""
        damaged = [shot for shot in self._all_shots() if shot.is_damaged]
        # A post with no clear answer may have mended it.
        still_damaged = {shot for shot in damaged if not self._is_intact(shot)}
        printed = self._run_check("--repair").stdout
        for shot in self._all_shots():
            if shot in still_damaged or (shot.must_be_stored and shot.id in printed):
                is_right = shot in still_damaged and shot.id in printed
                self._check(DAMAGE, shot.filename, is_right, f"check is wrong about {shot.filename}: {printed}")
        for editor in self._editors.values():
            self._check_export(editor, may_lack=damaged)
            for shot in editor.kept.shots:
                if shot.is_damaged:
                    editor.post_again(shot)
        self._wait_until_idle()
        last = self._run_check()
        self._check(DAMAGE, "the last check", last.returncode == 0, f"check still finds: {last.stdout}")

    def _is_intact(self, shot):
        with suppress(FileNotFoundError):
            return self._store.files.get(shot_file(shot.id)) == shot.data
        return False

    def _run_check(self, *options):
        command = [sys.executable, "-m", "geoshot.app", "check", *options]
        variables = environment(**self._cluster.direct_settings)
        return subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def _check_served(self, editor):
        """All replicas must serve one version, made of just the shots that are stored."""
        prefix = f"/projects/{editor.project}"
        number = self._cluster.replicas[0].http.post(f"{prefix}/jobs?wait=true").json()["version"]
        version = (editor.project, number)
        [project] = self._rows(ProjectRow, ProjectRow.name == editor.project)
        [row] = self._rows(VersionRow, VersionRow.project_id == project.id, VersionRow.number == number)
        weights = self._read_version(version, row.file)
        stored = {row.id for row in self._rows(ShotRow, ShotRow.project_id == project.id)}
        is_current = weights and set(weights.shots.ids.tolist()) == stored
        self._check(VERSIONS, version, is_current, f"{version} is not of the last shots")
        answers = []
        for replica in self._cluster.replicas:
            replica.http.get(f"{prefix}/versions")  # This brings it up to date.
            answers.append(replica.http.post(f"{prefix}/predict?top_k=100", content=swatch("red", 0)).json())
        are_alike = all(answer == answers[0] and answer["version"] == number for answer in answers)
        self._check(VERSIONS, version, are_alike, f"the replicas differ on {version}")

    def _check_export(self, editor, may_lack=()):
        """Each shot must come back through HTTP byte for byte, in its class."""
        exported = {}
        with suppress(Exception):  # An export that breaks off counts as losing every shot.
            answer = self._cluster.replicas[0].http.get(f"/projects/{editor.project}/export")
            archive = zipfile.ZipFile(io.BytesIO(answer.content))
            paths = map(PurePosixPath, archive.namelist())
            exported = {path.name: (path.parent.name, archive.read(str(path))) for path in paths}
        for shot in editor.shots:
            if shot.must_be_stored and (shot.filename in exported or shot not in may_lack):
                class_name, data = exported.get(shot.filename, (None, None))
                is_intact = class_name in shot.class_names and data == shot.data
                invariant = DAMAGE if shot.was_damaged else SHOTS
                self._check(invariant, shot.filename, is_intact, f"{shot.filename} is not exported as it was posted")
