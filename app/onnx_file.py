"""Has the builder write a version, as it would be served now, to one ONNX file."""

import json
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

from geoshot.app.builder import run_builder
from geoshot.app.errors import conflict, unavailable
from geoshot.app.live import Live
from geoshot.app.served import Served
from geoshot.app.versions import find_version, recipe_of

_one_at_a_time = threading.Lock()


def build(live: Live, served: Served, number: int, fp32: bool) -> tuple[TemporaryDirectory[str], Path]:
    settings = live.store.settings
    if number != served.version.number:
        with live.store.database.read() as session:
            row = find_version(session, served.project.id, number)
        shots = [shot for group in served.shots.values() for shot in group]
        served = live.join(served.project, live.load_version(row, recipe_of(served.project)), served.names, shots)
    if not served.labels:
        raise conflict("There is no class to export yet.")
    if not _one_at_a_time.acquire(timeout=30):
        raise unavailable("Other models are being exported.")
    try:
        folder = TemporaryDirectory(dir=settings.tmp_dir)
        request = {
            "labels": served.labels,
            "names": served.names,
            "version": number,
            "threshold": served.threshold,
            "novel_prior": served.project.novel_prior,
            "fp32": fp32,
        }
        Path(folder.name, "request.json").write_text(json.dumps(request))
        Path(folder.name, "novel").write_bytes(served.novel.to_bytes())
        run_builder(settings, "onnx", live.store.base(served.base.id).path, folder.name, device=live.device)
    finally:
        _one_at_a_time.release()
    return folder, Path(folder.name, "model.onnx")
