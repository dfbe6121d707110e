"""Work that needs torch, which the API process has a short-lived child do: `python -m geoshot.app.builder`."""

import subprocess
import sys
from pathlib import Path
from typing import cast

from geoshot.app.children import child, exit_with_parent
from geoshot.app.logs import set_up_logging
from geoshot.app.settings import Settings
from geoshot.model.errors import GpuError, InputError
from geoshot.model.starters import Starter, StarterBackbone

# The errors that the child hands on, by its exit status.
_ERRORS = {3: InputError, 4: GpuError}


def run_builder(settings: Settings, *arguments: str | Path, device: str | None = None) -> None:
    """Give `device` if the caller has settled on one."""
    settings = settings.model_copy(update={"device": device or settings.device})
    with child(settings, __name__, *map(str, arguments), stdout=subprocess.PIPE) as builder:
        printed, status = builder.stdout.read() if builder.stdout else b"", builder.wait()
    if status in _ERRORS:
        raise _ERRORS[status](printed.decode(errors="replace").strip())
    if status:
        raise subprocess.CalledProcessError(status, builder.args)


def _build(task: str, base_path: str, *rest: str) -> None:
    import torch

    from geoshot.model.backbones import load_network
    from geoshot.model.base import read_base
    from geoshot.model.cores import usable_cores
    from geoshot.model.devices import start_on_device
    from geoshot.model.export import graphs_of

    settings = Settings()
    set_up_logging(settings.log_format)
    torch.set_num_threads(usable_cores())
    if task == "starter":
        from geoshot.training.starter import make_starter

        starter, backbone = cast(tuple[Starter, StarterBackbone], rest)
        base, network = make_starter(starter, backbone, Path(base_path), settings.weights_dir)
    else:
        base = read_base(Path(base_path))
        network = load_network(base)
    graphs = start_on_device(
        settings.device, lambda device: graphs_of(network, settings.cache_dir, device, settings.forced_precision)
    )
    if task == "onnx":
        from geoshot.training.portable import export_request

        export_request(base, network, graphs, Path(rest[0]))


if __name__ == "__main__":
    exit_with_parent()
    try:
        _build(*sys.argv[1:])
    except (InputError, GpuError) as error:
        print(error)
        sys.exit(next(status for status, kind in _ERRORS.items() if isinstance(error, kind)))
