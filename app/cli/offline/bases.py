"""Opens a network or a base as a server would, so that what is learnt and measured offline holds there."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

from geoshot.app.settings import Settings
from geoshot.model.base import Base, read_base
from geoshot.model.cores import usable_cores
from geoshot.model.graphs.devices import start_on_device
from geoshot.model.graphs.encoder import ActivationCache, Encoder
from geoshot.model.graphs.export import graphs_of
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.graphs.sessions import Device
from geoshot.model.networks.backbones import Network, load_network
from geoshot.model.starters import DEFAULT_BACKBONE, STARTERS
from geoshot.model.version import Shot
from geoshot.training.data.datasets import read_file
from geoshot.training.stage1.starter import make_starter
from geoshot.training.stage2.enrolment import Enroller


def open_encoder(
    settings: Settings,
    network: Network,
    read: Callable[[Shot], bytes],
    cache: Path,
    cores: int,
    keep_activations: bool = True,
) -> Encoder:
    def open_runtime(device: Device) -> Runtime:
        return Runtime(graphs_of(network, cache, device, settings.forced_precision), device, cores)

    runtime = start_on_device(settings.device, open_runtime)
    activations = ActivationCache(cache / "photos", network.trunk_id(), runtime.report.precision)
    return Encoder(runtime, read, activations if keep_activations else None)


@contextmanager
def open_base(
    settings: Settings, name: str, cache: Path | None, encoding: str = "utf-8"
) -> Iterator[tuple[Base, Enroller]]:
    """`name` is a starter's, or the path of a base file. `encoding` is for shots that lie in a zip."""
    cores = usable_cores()
    torch.set_num_threads(cores)
    with tempfile.TemporaryDirectory() as scratch:
        if name in STARTERS:
            backbone = settings.starter_backbone or DEFAULT_BACKBONE
            base, network = make_starter(name, backbone, Path(scratch, name), settings.weights_dir)
        else:
            base = read_base(Path(name))
            network = load_network(base)
        read = partial(read_file, encoding=encoding)
        encoder = open_encoder(settings, network, read, cache or Path(scratch), cores)
        yield base, Enroller(base, network.top, encoder)
