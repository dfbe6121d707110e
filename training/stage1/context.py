"""What a run of stage 1 is asked to do, and what it runs on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from geoshot.model.graphs.encoder import Encoder
from geoshot.model.networks.backbones import Network
from geoshot.model.version import Method, Shot
from geoshot.training.losses.objective import LossSettings
from geoshot.training.process_group import SINGLE_PROCESS, ProcessGroup
from geoshot.training.progress import Progress, no_progress


@dataclass(frozen=True)
class TrainOptions:
    """`epochs`, `learning_rate` and `flip` are chosen from the images where they are None.

    The last `blocks` of a pretrained network are trained, or all of it for None.
    """

    epochs: int | None = None
    learning_rate: float | None = None
    method: Method = "calibrated"
    flip: bool | None = None
    seed: int = 0
    loss: LossSettings = field(default_factory=LossSettings)
    blocks: int | None = 1

    def trains_trunk(self, network: Network) -> bool:
        return network.from_scratch or self.blocks != 1


@dataclass(frozen=True)
class TrainingContext:
    """`state_folder` keeps what an interrupted run resumes from, and the activations that outgrow memory."""

    device: torch.device
    read: Callable[[Shot], bytes]
    open_encoder: Callable[[Network], Encoder]
    state_folder: Path
    progress: Progress = no_progress
    processes: ProcessGroup = SINGLE_PROCESS
