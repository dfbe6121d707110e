"""What `train` and `search-loss` both begin with: a place to work, and a network to start from."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from geoshot.app.cli.offline.bases import open_encoder
from geoshot.app.process.terminal import note
from geoshot.app.settings import Settings
from geoshot.model.graphs.devices import choose_device
from geoshot.model.graphs.encoder import Encoder
from geoshot.model.networks.backbones import Network, new_network
from geoshot.model.version import Shot
from geoshot.training.data.activations import torch_device
from geoshot.training.data.datasets import read_file
from geoshot.training.process_group import SINGLE_PROCESS, ProcessGroup
from geoshot.training.progress import Progress
from geoshot.training.stage1.backbone_choice import best_backbone, compare_backbones
from geoshot.training.stage1.context import TrainingContext

# In the state folder, unless --cache-dir names another place.
CACHE_FOLDER = "cache"


@dataclass(frozen=True)
class NetworkOptions:
    """With `backbone` None, the images choose it."""

    backbone: str | None = None
    image_size: int | None = None
    cache_dir: Path | None = None


@contextmanager
def training_context(
    settings: Settings,
    out: Path,
    cache: Path | None,
    encoding: str,
    progress: Progress,
    processes: ProcessGroup = SINGLE_PROCESS,
) -> Iterator[TrainingContext]:
    """The leader's state lies beside `out`, and outlasts an interruption. Its folder is hidden, and so is no class."""
    torch.set_num_threads(processes.cores)
    read = partial(read_file, encoding=encoding)
    with tempfile.TemporaryDirectory() as scratch:
        state_folder = out.with_name(f".{out.name}.resume") if processes.is_leader else Path(scratch)
        if processes.is_leader and state_folder.exists():
            note(f"Resuming from {state_folder}")
        state_folder.mkdir(exist_ok=True)

        def encoder_of(network: Network) -> Encoder:
            # The trunk of a network from scratch runs about as quickly as a cached file is read.
            keep = cache is not None or (processes.is_leader and not network.from_scratch)
            return open_encoder(settings, network, read, cache or state_folder / CACHE_FOLDER, processes.cores, keep)

        device = torch_device(choose_device(settings.device))
        try:
            yield TrainingContext(device, read, encoder_of, state_folder, progress, processes)
        finally:
            if not any(state_folder.iterdir()):
                state_folder.rmdir()


def starting_network(
    settings: Settings, options: NetworkOptions, shots: list[Shot], seed: int, context: TrainingContext
) -> Network:
    def load(name: str) -> Network:
        torch.manual_seed(seed)
        return new_network(name, options.image_size, settings.weights_dir)

    if options.backbone:
        return load(options.backbone)
    accuracies = compare_backbones(shots, load, seed, context) if context.processes.is_leader else {}
    chosen = context.processes.from_leader(best_backbone(accuracies))
    if accuracies:
        results = ", ".join(f"{name} {accuracy:.1%}" for name, accuracy in accuracies.items())
        note(f"Chose {chosen}. Few-shot accuracy before training: {results}")
    return load(chosen)
