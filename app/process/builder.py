"""Has a short-lived child do the work that needs torch, which the API process never imports."""

import subprocess
from pathlib import Path

from geoshot.app.process.children import child
from geoshot.app.settings import Settings
from geoshot.model.errors import GpuError, InputError

# The errors that the child hands on, by its exit status.
ERRORS_BY_STATUS = {3: InputError, 4: GpuError}


def run_builder(settings: Settings, *arguments: str | Path, device: str | None = None) -> None:
    """Give `device` if the caller has settled on one."""
    settings = settings.model_copy(update={"device": device or settings.device})
    with child(settings, "geoshot.app.worker.build", *map(str, arguments), stdout=subprocess.PIPE) as builder:
        printed = builder.stdout.read() if builder.stdout else b""
        status = builder.wait()
    if status in ERRORS_BY_STATUS:
        raise ERRORS_BY_STATUS[status](printed.decode(errors="replace").strip())
    if status:
        raise subprocess.CalledProcessError(status, builder.args)
