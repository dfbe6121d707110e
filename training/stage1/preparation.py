"""From shots to a stage 1 that is ready to run: on the trunk's activations, or on pixels."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from geoshot.model.graphs.encoder import Encoder
from geoshot.model.images import decode
from geoshot.model.networks.backbones import Network
from geoshot.model.networks.parts import Top
from geoshot.model.scoring.initial import group_shots
from geoshot.model.vectors import Halves
from geoshot.model.version import Method, Shot
from geoshot.model.views import VIEWS_PER_CLASS, training_views, views_per_shot
from geoshot.training.data.activations import Activations
from geoshot.training.data.datasets import Progress, counted, no_progress, read_file
from geoshot.training.data.sampling import Rows
from geoshot.training.losses.objective import LossSettings
from geoshot.training.process_group import ALONE, ProcessGroup
from geoshot.training.stage1.deep import Pictures, as_one_top
from geoshot.training.stage1.trainer import Stage1
from geoshot.training.stage2.mirrors import mirror_classes

_SHOTS_PER_MESSAGE = 128
# More views teach the top more of what does not matter, but each costs a pass through the trunk.
_MOST_VIEWS_PER_CLASS, _VIEWS_IN_ALL = 80, 6000


@dataclass(frozen=True)
class TrainOptions:
    """`blocks` of a pretrained network are trained, counted from its end; all of it for None.

    With `flip` None, the images decide which classes are also trained on mirrored.
    """

    epochs: int | None = None
    learning_rate: float | None = None
    method: Method = "calibrated"
    flip: bool | None = None
    seed: int = 0
    loss: LossSettings = field(default_factory=LossSettings)
    blocks: int | None = 1

    def goes_deep(self, network: Network) -> bool:
        return network.from_scratch or self.blocks != 1


@dataclass(frozen=True)
class Workplace:
    """Where training happens. `folder` keeps its state, and the activations that outgrow memory."""

    device: torch.device
    open_encoder: Callable[[Network], Encoder]
    folder: Path
    progress: Progress = no_progress
    team: ProcessGroup = ALONE


@dataclass(frozen=True)
class Prepared:
    """`plain` are the training rows that are not augmented."""

    stage: Stage1
    train: Rows
    plain: Rows
    val: Rows


@dataclass(frozen=True)
class Preparation:
    """Classes are numbered by name: those of `shots` first, and then any that only `val_shots` have."""

    shots: list[Shot]
    val_shots: list[Shot]
    options: TrainOptions
    at: Workplace

    @property
    def labels(self) -> list[str]:
        return sorted({shot.group for shot in self.shots})

    def on_activations(self, network: Network) -> Prepared:
        """The other members of a team call `help_encode` meanwhile."""
        views, at = self._views(), self.at
        encoded = counted(self._encoded(network), sum(views), at.progress)
        activations = Activations(encoded, sum(views), at.device, at.folder)
        return self._prepared(copy.deepcopy(network.top).to(at.device), activations, views)

    def help_encode(self, network: Network) -> None:
        list(self._encoded(network))

    def on_pixels(self, network: Network) -> Prepared:
        shots, size, at = self.shots + self.val_shots, network.backbone.image_size, self.at
        with ThreadPoolExecutor(at.team.cores) as pool:
            decoded = pool.map(lambda shot: decode(read_file(shot), size), shots)
            rows = counted(decoded, len(shots), at.progress, "Reading images")
            pictures = Pictures(rows, len(shots), at.device, at.folder)
        # A network with random weights cannot tell whether mirroring matters.
        if network.from_scratch or self.options.flip is not None:
            pictures.flip = self.options.flip is not False
        else:
            pictures.flip = not self._unflippable(network, at.open_encoder(network))
        whole = as_one_top(network, None if network.from_scratch else self.options.blocks).to(at.device)
        prepared = self._prepared(whole, pictures, [1] * len(shots))
        return replace(prepared, stage=replace(prepared.stage, from_scratch=network.from_scratch, team=at.team))

    def _views(self) -> list[int]:
        sizes = Counter(shot.group for shot in self.shots)
        per_class = min(max(VIEWS_PER_CLASS, _VIEWS_IN_ALL // len(sizes)), _MOST_VIEWS_PER_CLASS)
        return [views_per_shot(sizes[shot.group], per_class) for shot in self.shots] + [1] * len(self.val_shots)

    def _unflippable(self, network: Network, encoder: Encoder) -> set[str]:
        groups = group_shots(self.shots)
        if self.options.flip is not None:
            return set() if self.options.flip else set(groups)
        team = self.at.team
        found = mirror_classes(groups, encoder, network.top, self.at.progress) if team.leads else {}
        return team.from_leader(set(found))

    def _encoded(self, network: Network) -> Iterator[Halves]:
        shots, team = self.shots + self.val_shots, self.at.team
        encoder = self.at.open_encoder(network)
        no_flips = self._unflippable(network, encoder)
        counts = zip(shots, self._views(), strict=True)
        views = [training_views(count, shot.group not in no_flips) for shot, count in counts]
        for at in range(0, len(shots), _SHOTS_PER_MESSAGE * team.size):
            mine = slice(at + _SHOTS_PER_MESSAGE * team.rank, at + _SHOTS_PER_MESSAGE * (team.rank + 1))
            for part in team.to_leader(list(encoder.encode(shots[mine], views[mine]))):
                yield from part

    def _prepared(self, top: Top, store: Activations, views: list[int]) -> Prepared:
        known, device, options = self.labels, store.device, self.options
        others = sorted({shot.group for shot in self.val_shots}.difference(known))
        number = {label: index for index, label in enumerate(known + others)}
        counts = torch.tensor(views, device=device)
        labels = torch.tensor([number[shot.group] for shot in self.shots + self.val_shots], device=device)
        rows = Rows(torch.arange(sum(views), device=device), labels.repeat_interleave(counts))
        in_val = rows.rows >= sum(views) - len(self.val_shots)
        published = options.method == "published"
        stage = Stage1(top, store, len(known), options.loss, published, self.at.progress, options.seed)
        plain = rows.where((counts.cumsum(0) - counts)[: len(self.shots)])
        return Prepared(stage, rows.where(~in_val), plain, rows.where(in_val))
