"""From shots to a stage 1 that is ready to run: on the trunk's activations, or on pixels."""

import copy
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import torch

from geoshot.model.graphs.encoder import Encoder
from geoshot.model.networks.backbones import Network
from geoshot.model.networks.parts import Top
from geoshot.model.scoring.initial import group_shots
from geoshot.model.vectors import Floats, Halves
from geoshot.model.version import Shot
from geoshot.model.views import PLAIN, Photo
from geoshot.training.checkpoints import Checkpoints
from geoshot.training.data.activations import Activations
from geoshot.training.data.augmentation import VIEWS_PER_CLASS, training_views, views_per_shot
from geoshot.training.data.pictures import Pictures
from geoshot.training.data.sampling import Rows
from geoshot.training.progress import counted
from geoshot.training.stage1.context import TrainingContext, TrainOptions
from geoshot.training.stage1.trainer import Stage1
from geoshot.training.stage1.whole_network import as_one_top
from geoshot.training.stage2.mirrors import mirror_classes

# Each process encodes this many shots before it sends them to the leader.
_SHOTS_PER_MESSAGE = 128
# More views teach the top more of what does not matter, but each costs a pass through the trunk.
_MOST_VIEWS_PER_CLASS = 80
_VIEWS_IN_ALL = 6000


@dataclass(frozen=True)
class Prepared:
    """A stage 1 and its rows. `plain` are the training rows that are not augmented.

    `leans` has an entry for each class whose mirror image is another class: see `mirror_classes`.
    """

    stage: Stage1
    train: Rows
    plain: Rows
    val: Rows
    leans: dict[str, Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class Preparation:
    """Classes are numbered by name: those of `shots` first, and then any that only `val_shots` have."""

    shots: list[Shot]
    val_shots: list[Shot]
    options: TrainOptions
    context: TrainingContext
    checkpoints: Checkpoints | None = None

    @property
    def labels(self) -> list[str]:
        return sorted({shot.group for shot in self.shots})

    def on_activations(self, network: Network, encoder: Encoder) -> Prepared:
        """For training the top, which the leader does alone. The other processes call `help_encode` meanwhile."""
        context = self.context
        leans = self._mirror_leans(network, encoder)
        view_counts = self._view_counts()
        encoded = counted(self._encode_together(encoder, leans), sum(view_counts), context.progress)
        activations = Activations(encoded, sum(view_counts), context.device, context.state_folder)
        top = copy.deepcopy(network.top).to(context.device)
        return replace(self._prepared(top, activations, view_counts), leans=leans)

    def help_encode(self, network: Network, encoder: Encoder) -> None:
        list(self._encode_together(encoder, self._mirror_leans(network, encoder)))

    def on_pixels(self, network: Network) -> Prepared:
        """For training the trunk too, which all processes do together."""
        context = self.context
        shots = self.shots + self.val_shots
        size = network.backbone.image_size
        with ThreadPoolExecutor(context.processes.cores) as pool:
            decoded = pool.map(lambda shot: PLAIN.render(Photo.of(shot, context.read(shot), size)), shots)
            rows = counted(decoded, len(shots), context.progress, "Reading images")
            pictures = Pictures(rows, len(shots), context.device, context.state_folder)
        pictures.flip = self._may_flip_all(network)
        whole = as_one_top(network, None if network.from_scratch else self.options.blocks).to(context.device)
        prepared = self._prepared(whole, pictures, [1] * len(shots))
        stage = replace(prepared.stage, from_scratch=network.from_scratch, processes=context.processes)
        return replace(prepared, stage=stage)

    def _may_flip_all(self, network: Network) -> bool:
        if self.options.flip is not None:
            return self.options.flip
        # A network with random weights cannot tell whether mirroring matters.
        return network.from_scratch or not self._mirror_leans(network, self.context.open_encoder(network))

    def _mirror_leans(self, network: Network, encoder: Encoder) -> dict[str, Floats]:
        processes = self.context.processes
        flip = self.options.flip
        # After --no-flip they can only serve the left-right term, which a CNN does not have.
        are_wanted = flip is None or (not flip and network.top.sides is not None)
        leans = {}
        if processes.is_leader and are_wanted:
            leans = mirror_classes(group_shots(self.shots), encoder, network.top, self.context.progress)
        return processes.from_leader(leans)

    def _view_counts(self) -> list[int]:
        """For each training shot, and then each validation shot."""
        class_sizes = Counter(shot.group for shot in self.shots)
        per_class = min(max(VIEWS_PER_CLASS, _VIEWS_IN_ALL // len(class_sizes)), _MOST_VIEWS_PER_CLASS)
        return [views_per_shot(class_sizes[shot.group], per_class) for shot in self.shots] + [1] * len(self.val_shots)

    def _encode_together(self, encoder: Encoder, leans: dict[str, Floats]) -> Iterator[Halves]:
        """The processes take turns of the shots. The leader gets all activations in order, and the others none."""
        processes = self.context.processes
        shots = self.shots + self.val_shots
        published = self.options.method == "published"
        views = [
            training_views(count, self.options.flip is not False and shot.group not in leans, published)
            for shot, count in zip(shots, self._view_counts(), strict=True)
        ]
        for round_start in range(0, len(shots), _SHOTS_PER_MESSAGE * processes.size):
            start = round_start + _SHOTS_PER_MESSAGE * processes.rank
            mine = slice(start, start + _SHOTS_PER_MESSAGE)
            for message in processes.to_leader(list(encoder.encode(shots[mine], views[mine]))):
                yield from message

    def _prepared(self, top: Top, activations: Activations, view_counts: list[int]) -> Prepared:
        device = activations.device
        trained_labels = self.labels
        other_labels = sorted({shot.group for shot in self.val_shots}.difference(trained_labels))
        numbers = {label: number for number, label in enumerate(trained_labels + other_labels)}
        shot_labels = torch.tensor([numbers[shot.group] for shot in self.shots + self.val_shots], device=device)
        counts = torch.tensor(view_counts, device=device)
        rows = Rows(torch.arange(len(activations), device=device), shot_labels.repeat_interleave(counts))
        is_val = rows.rows >= len(rows) - len(self.val_shots)
        first_row_of_shot = counts.cumsum(0) - counts
        stage = Stage1(
            top,
            activations,
            classes=len(trained_labels),
            loss=self.options.loss,
            published=self.options.method == "published",
            progress=self.context.progress,
            seed=self.options.seed,
            checkpoints=self.checkpoints,
        )
        plain = rows.where(first_row_of_shot[: len(self.shots)])
        return Prepared(stage, train=rows.where(~is_val), plain=plain, val=rows.where(is_val))
