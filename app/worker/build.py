"""The child process that makes starters, graphs and ONNX files for the API. See `app/process/builder.py`."""

import sys
from pathlib import Path
from typing import cast

from geoshot.app.process.builder import ERRORS_BY_STATUS
from geoshot.app.process.children import exit_with_parent
from geoshot.app.process.logs import set_up_logging
from geoshot.app.settings import Settings
from geoshot.model.errors import GpuError, InputError
from geoshot.model.starters import Starter, StarterBackbone


def _build(task: str, base_path: str = "", *rest: str) -> None:
    import torch

    from geoshot.model.base import read_base
    from geoshot.model.cores import usable_cores
    from geoshot.model.graphs.devices import choose_device, start_on_device
    from geoshot.model.graphs.export import graphs_of
    from geoshot.model.networks.backbones import load_network

    settings = Settings()
    set_up_logging(settings.log_format)
    torch.set_num_threads(usable_cores())
    if task == "proposer":
        from geoshot.model.boxes.building import build_proposer

        build_proposer(
            settings.cache_dir, settings.weights_dir, choose_device(settings.device), settings.forced_precision
        )
        return
    if task == "starter":
        from geoshot.training.stage1.starter import make_starter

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
        sys.exit(next(status for status, kind in ERRORS_BY_STATUS.items() if isinstance(error, kind)))
