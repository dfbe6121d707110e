"""Has the builder write a snapshot to one ONNX file."""

import json
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

from geoshot.app.errors import ConflictError, UnavailableError
from geoshot.app.process.builder import run_builder
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.store import Store

_one_at_a_time = threading.Lock()


def build(store: Store, snapshot: Snapshot, fp32: bool) -> tuple[TemporaryDirectory[str], Path]:
    settings = store.settings
    if not snapshot.labels:
        raise ConflictError("There is no class to export yet.")
    if not _one_at_a_time.acquire(timeout=30):
        raise UnavailableError("Other models are being exported.")
    try:
        folder = TemporaryDirectory(dir=settings.tmp_dir)
        request = {
            "labels": snapshot.labels,
            "names": snapshot.names,
            "version": snapshot.version.number,
            "threshold": snapshot.threshold,
            "novel_prior": snapshot.project.novel_prior,
            "fp32": fp32,
        }
        Path(folder.name, "request.json").write_text(json.dumps(request))
        Path(folder.name, "novel").write_bytes(snapshot.novel.to_bytes())
        run_builder(
            settings, "onnx", store.base(snapshot.base.id).path, folder.name, device=snapshot.base.runtime.device
        )
    finally:
        _one_at_a_time.release()
    return folder, Path(folder.name, "model.onnx")
