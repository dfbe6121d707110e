"""Has the builder write a version, as it would be served now, to one ONNX file."""

import json
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

from geoshot.app.errors import ConflictError, UnavailableError
from geoshot.app.process.builder import run_builder
from geoshot.app.projects.versions import find_version, recipe_of
from geoshot.app.serving.live import LiveProjects
from geoshot.app.serving.snapshot import Snapshot

_one_at_a_time = threading.Lock()


def build(live: LiveProjects, snapshot: Snapshot, number: int, fp32: bool) -> tuple[TemporaryDirectory[str], Path]:
    settings = live.store.settings
    if number != snapshot.version.number:
        with live.store.database.read() as session:
            row = find_version(session, snapshot.project.id, number)
        shots = [shot for group in snapshot.shots.values() for shot in group]
        snapshot = live.join(
            snapshot.project, live.load_version(row, recipe_of(snapshot.project)), snapshot.names, shots
        )
    if not snapshot.labels:
        raise ConflictError("There is no class to export yet.")
    if not _one_at_a_time.acquire(timeout=30):
        raise UnavailableError("Other models are being exported.")
    try:
        folder = TemporaryDirectory(dir=settings.tmp_dir)
        request = {
            "labels": snapshot.labels,
            "names": snapshot.names,
            "version": number,
            "threshold": snapshot.threshold,
            "novel_prior": snapshot.project.novel_prior,
            "fp32": fp32,
        }
        Path(folder.name, "request.json").write_text(json.dumps(request))
        Path(folder.name, "novel").write_bytes(snapshot.novel.to_bytes())
        run_builder(settings, "onnx", live.store.base(snapshot.base.id).path, folder.name, device=live.device)
    finally:
        _one_at_a_time.release()
    return folder, Path(folder.name, "model.onnx")
