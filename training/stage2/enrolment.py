"""One job's training: from all of a project's shots to a checked version."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from geoshot.model.base import Base
from geoshot.model.graphs.encoder import Encoder
from geoshot.model.networks.backbones import arrays_of, load_arrays
from geoshot.model.networks.parts import Top
from geoshot.model.probes import probe_pixels
from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.initial import centres_of, cohesions_of
from geoshot.model.vectors import Floats, unit, whiten
from geoshot.model.version import (
    ClassWeights,
    Recipe,
    Shot,
    ShotRecords,
    TrainingRecord,
    VersionWeights,
    joined,
    rows_of,
)
from geoshot.model.views import PLAIN, View, training_views
from geoshot.training.data.activations import Activations, torch_device
from geoshot.training.data.datasets import Progress, counted, no_progress
from geoshot.training.optimise import OnProgress
from geoshot.training.stage2.mirrors import emphasise_sides, mirror_classes
from geoshot.training.stage2.plan import Plan, make_plan
from geoshot.training.stage2.published import published_margin, published_rates
from geoshot.training.stage2.quality import anchors_changed, cross_validated, passes_check
from geoshot.training.stage2.reporting import Reporter
from geoshot.training.stage2.trainer import Examples, Stage2, Tuning
from geoshot.training.whitening import whitening_directions

# Mean cosine between the probe photos' features before and after. Unrelated features would give about 0.
_LEAST_RETENTION = 0.25


@dataclass(frozen=True)
class Outcome:
    """`fine_tuned` is false if training did worse than the initial weights, which are then what `novel` holds."""

    novel: VersionWeights
    fine_tuned: bool
    continued: bool
    anchors_changed: float | None


class Enroller:
    """A base, ready to learn novel classes."""

    def __init__(self, base: Base, top: Top, encoder: Encoder, spill_to: Path | None = None) -> None:
        self.device = torch_device(encoder.runtime.device)
        self.base_classes = BaseClasses.of(base)
        self.encoder = encoder
        self.spill_to = spill_to
        self.top = copy.deepcopy(top).to(self.device)
        probes = list(probe_pixels(base.header.backbone.image_size))
        with ThreadPoolExecutor(encoder.runtime.cores) as pool:
            self.probes = Activations(encoder.runtime.encode(probes, pool), len(probes), self.device)
        self._remembered: dict[tuple[str, View], Floats] = {}
        self.anchors: Examples | None = None
        self.held_out: Activations | None = None
        if stored := base.arrays("anchors"):
            replayed = Activations(stored["replayed"], len(stored["replayed"]), self.device)
            self.anchors = Examples(replayed, self.tensor(stored["replayed_labels"]), replayed.features(self.top))
            self.held_out = Activations(stored["held_out"], len(stored["held_out"]), self.device)

    def enrol(
        self,
        shots: list[Shot],
        previous: VersionWeights | None,
        recipe: Recipe,
        progress: Progress = no_progress,
        on_losses: Callable[[dict[str, float]], None] = lambda losses: None,
        names: dict[str, str] | None = None,
        tuning: Tuning | None = None,
    ) -> Outcome:
        """`names` are the classes', by id."""
        if not shots:
            return Outcome(VersionWeights.empty(self.base_classes.held_out, recipe), False, False, None)
        torch.manual_seed(len(shots))
        reporter = Reporter(progress)

        def on_progress(done: float, losses: dict[str, float]) -> None:
            on_losses(losses)
            reporter("Training", done, 1)

        base = self.base_classes.with_names(names or {})
        plan = make_plan(shots, previous, recipe)
        run = _Run(self, base, plan, recipe, reporter)
        fine_tuned = True
        if recipe.method == "published":
            novel = run.as_published(tuning or Tuning(), on_progress)
        elif plan.previous:
            novel = run.added_to(plan.previous)
        else:
            novel, fine_tuned = run.afresh(tuning or Tuning(), on_progress)
        novel = replace(novel, shots=cross_validated(base, novel, reporter))
        return Outcome(novel, fine_tuned, plan.previous is not None, anchors_changed(base, novel))

    def base_features(self, activations: Activations, keys: list[tuple[str, View]], reporter: Reporter) -> Floats:
        """Of each view, by its file's digest. Most were in the last run too, so that run's are remembered."""
        known = self._remembered
        new = [row for row, key in enumerate(keys) if key not in known]
        for some in reporter.slices(len(new)):
            features = _array(activations.features(self.top, torch.tensor(new[some])))
            known.update((keys[row], feature.copy()) for row, feature in zip(new[some], features, strict=True))
        self._remembered = {key: known[key] for key in keys}
        return np.stack([known[key] for key in keys])

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)


class _Run:
    """The views of the plan's shots. `labels` are their class numbers, and `plain` the rows that are not augmented."""

    def __init__(self, enroller: Enroller, base: BaseClasses, plan: Plan, recipe: Recipe, reporter: Reporter) -> None:
        self.enroller = enroller
        self.reporter = reporter
        self.base = base
        self.plan = plan
        self.recipe = recipe
        self.shots = [shot for group in plan.groups.values() for shot in group]
        self.leans: dict[str, Floats] = {}
        if not recipe.flip:
            # A job's progress never goes back, so this names its phase and counts for nothing.
            self.leans = mirror_classes(
                plan.groups, enroller.encoder, enroller.top, lambda phase, *_: reporter(phase, 0, 1)
            )
        # Cropping and turning, too, can move a thing to the other side.
        views = [
            [PLAIN] if shot.group in self.leans else training_views(plan.view_count(shot), recipe.flip is not False)
            for shot in self.shots
        ]
        counts = [len(own) for own in views]
        sizes = [len(group) for group in plan.groups.values()]
        self.labels = np.repeat(np.repeat(np.arange(len(sizes)), sizes), counts)
        self.plain = np.cumsum(counts) - counts
        encoded = counted(enroller.encoder.encode(self.shots, views), sum(counts), reporter)
        self.activations = Activations(encoded, sum(counts), enroller.device, enroller.spill_to)
        keys = [(shot.digest, view) for shot, own in zip(self.shots, views, strict=True) for view in own]
        self.base_features = enroller.base_features(self.activations, keys, reporter)

    def afresh(self, tuning: Tuning, on_progress: OnProgress) -> tuple[VersionWeights, bool]:
        """The fine-tuned version, or the initial weights if it fails the check, and whether it is the former."""
        start = copy.deepcopy(self.enroller.top)
        directions = self.base_features[:0].T
        features = self.base_features
        if self.base.is_starter:  # A trained base has centred and whitened its top already.
            directions = self._centre_and_whiten(start)
            features = _array(start.finish(self.enroller.tensor(self.base_features)))
        initial = self._version(start, directions, features)
        top = copy.deepcopy(start)
        self._stage(tuning).fit(top, self.enroller.tensor(initial.classes.weights), self.plan.steps, on_progress)
        retention = self._retention(start, top)
        # WCFC has drawn each weight to the mean of its class. Taking the mean itself puts the class on a par with
        # those that are posted later, which have nothing else.
        tuned = self._version(top, directions, self._features(top))
        if not (retention >= _LEAST_RETENTION and passes_check(self.base, tuned, initial, self.reporter)):
            return initial, False
        if self.leans:
            # Two classes can lean apart by chance. Showing that lean then only unsettles the others' shots.
            sided_top = copy.deepcopy(top)
            emphasise_sides(sided_top, np.stack(list(self.leans.values())))
            sided = self._version(sided_top, directions, self._features(sided_top))
            tuned = sided if passes_check(self.base, sided, tuned, self.reporter) else tuned
        return tuned, True

    def added_to(self, previous: VersionWeights) -> VersionWeights:
        """The previous version, with the changed classes' weights by its top."""
        top = self._top_of(previous)
        added = self._version(top, previous.directions, self._features(top))
        other_classes = rows_of(previous.classes, ~np.isin(previous.classes.ids, added.classes.ids))
        other_shots = rows_of(previous.shots, ~np.isin(previous.shots.groups, added.classes.ids))
        return replace(previous, classes=joined(other_classes, added.classes), shots=joined(other_shots, added.shots))

    def as_published(self, tuning: Tuning, on_progress: OnProgress) -> VersionWeights:
        backbone = self.base.header.backbone.name
        tuning = replace(
            tuning,
            margin=published_margin(backbone) if tuning.margin is None else tuning.margin,
            rates=tuning.rates or published_rates(backbone, len(self.shots) / len(self.plan.groups)),
        )
        top = self._top_of(self.plan.previous)
        initial = self.enroller.tensor(centres_of(self._features(top), self.labels))
        weights = self._stage(tuning).fit_as_published(top, initial, self.plan.steps, on_progress)
        novel = self._version(top, self.base_features[:0].T, self._features(top))
        return replace(novel, classes=replace(novel.classes, weights=_array(weights)))

    def _centre_and_whiten(self, top: Top) -> Floats:
        """Fit the top's last layer to the views, and give the directions that it shrinks."""
        features = self.enroller.tensor(self.base_features)
        classes = len(self.plan.groups)
        # Short of the mean, or nothing would be left of a lone class.
        top.centre = features.mean(0) * classes / (classes + 1)
        top.directions = whitening_directions(features, self.enroller.tensor(self.labels), top.directions.shape[1])
        return _array(top.directions)

    def _stage(self, tuning: Tuning) -> Stage2:
        tensor = self.enroller.tensor
        return Stage2(
            base_weights=tensor(self.base.weights),
            scale=self.base.header.scale,
            shots=Examples(self.activations, tensor(self.labels), tensor(self.base_features)),
            anchors=self.enroller.anchors,
            partners=tensor(self.base.partners(self.plan.groups)),
            tuning=tuning,
        )

    def _version(self, top: Top, directions: Floats, features: Floats) -> VersionWeights:
        """With class means for weights. `features` are the views' by `top`."""
        before = unit(self.base_features[self.plain])
        classes = ClassWeights(
            ids=np.array(list(self.plan.groups)),
            negative=np.array([shots[0].label is None for shots in self.plan.groups.values()]),
            shots=np.bincount(self.labels[self.plain]),
            weights=centres_of(features, self.labels),
            prototypes=centres_of(whiten(self.base_features, directions), self.labels),
            # Not on whitened features: whitening was fitted to these very shots, and flatters them.
            cohesion=cohesions_of(before, self.labels[self.plain]),
        )
        records = ShotRecords(
            ids=np.array([shot.id for shot in self.shots]),
            groups=np.array([shot.group for shot in self.shots]),
            before=before.astype(np.float16),
            after=unit(features[self.plain]).astype(np.float16),
            tested=np.zeros(len(self.shots), bool),
            taken_for=np.full(len(self.shots), ""),
        )
        anchors = self.enroller.held_out
        held_out = unit(_array(anchors.features(top))) if anchors else self.base.held_out
        training = TrainingRecord(recipe=self.recipe, trained_shots=len(self.shots))
        return VersionWeights(classes, records, directions, held_out, arrays_of(top), training)

    def _top_of(self, novel: VersionWeights | None) -> Top:
        top = copy.deepcopy(self.enroller.top)
        if novel and novel.top:
            load_arrays(top, novel.top)
        return top

    def _features(self, top: Top) -> Floats:
        rows = torch.arange(len(self.activations))
        parts = [self.activations.features(top, rows[some]) for some in self.reporter.slices(len(rows))]
        return _array(torch.cat(parts))

    def _retention(self, start: Top, top: Top) -> float:
        """How much the top still sees of photos that no run trains on. A wrecked one can fit the shots all the same."""
        unseen = self.enroller.probes
        return torch.cosine_similarity(unseen.features(start), unseen.features(top)).mean().item()


def _array(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy()
