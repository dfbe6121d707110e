"""One job's training: from all of a project's shots to a checked version."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from geoshot.model.base import Base
from geoshot.model.centres import class_centres, class_sums
from geoshot.model.graphs.encoder import Encoder
from geoshot.model.networks.backbones import arrays_of, load_arrays
from geoshot.model.networks.parts import Top
from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.initial import cohesions_of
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
from geoshot.model.views import PLAIN, View
from geoshot.training.data.activations import Activations, torch_device
from geoshot.training.data.augmentation import training_views
from geoshot.training.optimise import OnProgress
from geoshot.training.progress import Progress, no_progress
from geoshot.training.stage2.left_out import cross_validated, distance_kept
from geoshot.training.stage2.mirrors import emphasise_sides, mirror_classes
from geoshot.training.stage2.plan import Plan, make_plan
from geoshot.training.stage2.published import published_margin, published_rates
from geoshot.training.stage2.quality import anchors_changed, passes_check
from geoshot.training.stage2.reporting import Reporter
from geoshot.training.stage2.shot_views import ViewReader, features_by
from geoshot.training.stage2.trainer import Examples, Stage2, Tuning
from geoshot.training.whitening import whitening_directions

# The mean cosine between the probe photos' features before and after training. Unrelated features would give about 0.
_LEAST_RETENTION = 0.25


@dataclass(frozen=True)
class Outcome:
    """`fine_tuned` is false if training did worse than the initial weights, which are then what `novel` holds.

    `continued` is true if the job built on the previous version's top.
    """

    novel: VersionWeights
    fine_tuned: bool
    continued: bool
    anchors_changed: float | None


class Enroller:
    """A base, ready to learn novel classes. Activations that outgrow memory go to a file in the folder `spill_to`."""

    def __init__(self, base: Base, top: Top, encoder: Encoder, spill_to: Path | None = None) -> None:
        self.device = torch_device(encoder.runtime.device)
        self.base_classes = BaseClasses.of(base)
        self.encoder = encoder
        self.top = copy.deepcopy(top).to(self.device)
        self.view_reader = ViewReader(encoder, self.top, spill_to)
        probes = encoder.encode_probes()
        self.probes = Activations(probes, len(probes), self.device)
        self.anchors: Examples | None = None
        self.held_out: Activations | None = None
        if stored := base.arrays("anchors"):
            replayed = Activations(stored["replayed"], len(stored["replayed"]), self.device)
            labels = torch.tensor(stored["replayed_labels"], device=self.device)
            self.anchors = Examples(replayed, labels, replayed.features(self.top))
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
        """`names` are the classes', by id. `progress` is called often, and may raise to stop the job."""
        if not shots:
            empty = VersionWeights.empty(self.base_classes.held_out, recipe)
            return Outcome(empty, fine_tuned=False, continued=False, anchors_changed=None)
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


class _Run:
    """The views of a plan's shots, and the three ways to make a version from them."""

    def __init__(self, enroller: Enroller, base: BaseClasses, plan: Plan, recipe: Recipe, reporter: Reporter) -> None:
        self.enroller = enroller
        self.base = base
        self.plan = plan
        self.recipe = recipe
        self.reporter = reporter
        self.leans: dict[str, Floats] = {}
        published = recipe.method == "published"
        if not recipe.flip:
            # A job's progress never goes back, so these phases give their names and count for nothing.
            self.leans = mirror_classes(
                plan.groups, enroller.encoder, enroller.top, lambda phase, *_: reporter(phase, 0, 1)
            )
        flip = base.header.allows_flip if recipe.flip is None else recipe.flip
        # A mirror class gets no augmented view at all: cropping and turning, too, can move a thing to the other side.
        views: dict[Shot, list[View]] = {
            shot: [PLAIN] if group in self.leans else training_views(plan.view_count(shot), flip, published)
            for group, shots in plan.groups.items()
            for shot in shots
        }
        self.views = enroller.view_reader.read(plan.groups, views, reporter)

    def afresh(self, tuning: Tuning, on_progress: OnProgress) -> tuple[VersionWeights, bool]:
        """The fine-tuned version, or the initial weights if it fails the check, and whether it is the former."""
        start = copy.deepcopy(self.enroller.top)
        training = TrainingRecord(recipe=self.recipe, trained_shots=len(self.views.shots))
        directions = self._no_directions()
        features = self.views.base_features
        if self.base.is_starter:  # A trained base has centred and whitened its top already.
            directions = self._centre_and_whiten(start)
            features = start.finish(self._tensor(features)).cpu().numpy()
            kept = distance_kept(self.views, directions.shape[1], 1 - self.base.header.calibration.cohesion)
            training = training.model_copy(update={"distance_kept": kept})
        first_weights = self._tensor(class_centres(features, self.views.labels))
        if self.leans:
            emphasise_sides(start, np.stack(list(self.leans.values())))
            features = self._features(start)
        initial = self._version(start, features, directions, training)

        top = copy.deepcopy(start)
        self._stage(tuning).fit(top, first_weights, self.plan.steps, on_progress)
        # WCFC has drawn each weight to the mean of its class. Taking the mean itself puts the class on a par with
        # those that are posted later, which have nothing else.
        tuned = self._version(top, self._features(top), directions, training)
        if self._retention(start, top) >= _LEAST_RETENTION and passes_check(self.base, tuned, initial, self.reporter):
            return tuned, True
        return initial, False

    def added_to(self, previous: VersionWeights) -> VersionWeights:
        """The previous version, with the changed classes' weights by its top."""
        top = self._top_of(previous)
        added = self._version(top, self._features(top), previous.directions, previous.training)
        other_classes = rows_of(previous.classes, ~np.isin(previous.classes.ids, added.classes.ids))
        other_shots = rows_of(previous.shots, ~np.isin(previous.shots.groups, added.classes.ids))
        novel = replace(previous, classes=joined(other_classes, added.classes), shots=joined(other_shots, added.shots))
        # Only a new top can tell new mirror classes apart.
        return novel.due_for_retraining() if self.leans else novel

    def as_published(self, tuning: Tuning, on_progress: OnProgress) -> VersionWeights:
        backbone = self.base.header.backbone.name
        shot_count = len(self.views.shots)
        if tuning.margin is None:
            tuning = replace(tuning, margin=published_margin(backbone))
        rates = tuning.rates or published_rates(backbone, shot_count / len(self.plan.groups))
        top = self._top_of(self.plan.previous)
        # Eq. 5's sum is not normalised. Adam's steps have a fixed size, so they turn a long weight more slowly.
        initial = class_sums(unit(self._features(top)), self.views.labels)
        weights = self._stage(tuning).fit_as_published(top, self._tensor(initial), self.plan.steps, rates, on_progress)
        training = TrainingRecord(recipe=self.recipe, trained_shots=shot_count)
        novel = self._version(top, self._features(top), self._no_directions(), training)
        return replace(novel, classes=replace(novel.classes, weights=weights.cpu().numpy()))

    def _centre_and_whiten(self, top: Top) -> Floats:
        """Fit the top's last layer to the views, and give the directions that it shrinks."""
        features = self._tensor(self.views.base_features)
        class_count = len(self.plan.groups)
        # A little short of the mean, or nothing would be left of a lone class.
        top.centre = features.mean(0) * class_count / (class_count + 1)
        top.directions = whitening_directions(features, self._tensor(self.views.labels), top.directions.shape[1])
        return top.directions.cpu().numpy()

    def _stage(self, tuning: Tuning) -> Stage2:
        views = self.views
        return Stage2(
            base_weights=self._tensor(self.base.weights),
            scale=self.base.header.scale,
            shots=Examples(views.activations, self._tensor(views.labels), self._tensor(views.base_features)),
            anchors=self.enroller.anchors,
            partners=self._tensor(self.base.partners(self.plan.groups)),
            tuning=tuning,
        )

    def _version(self, top: Top, features: Floats, directions: Floats, training: TrainingRecord) -> VersionWeights:
        """With class means for weights. `features` are the views' by `top`."""
        views = self.views
        before = unit(views.base_features[views.plain])
        shot_labels = views.labels[views.plain]
        classes = ClassWeights(
            ids=np.array(list(self.plan.groups)),
            negative=np.array([shots[0].label is None for shots in self.plan.groups.values()]),
            shots=np.bincount(shot_labels),
            weights=class_centres(features, views.labels),
            prototypes=class_centres(whiten(views.base_features, directions), views.labels),
            # Not on whitened features: whitening was fitted to these very shots, and makes them look too alike.
            cohesion=cohesions_of(before, shot_labels),
        )
        records = ShotRecords(
            ids=np.array([shot.id for shot in views.shots]),
            groups=np.array([shot.group for shot in views.shots]),
            before=before.astype(np.float16),
            after=unit(features[views.plain]).astype(np.float16),
            tested=np.zeros(len(views.shots), bool),
            taken_for=np.full(len(views.shots), ""),
        )
        anchors = self.enroller.held_out
        held_out = unit(features_by(top, anchors, self.reporter)) if anchors else self.base.held_out
        return VersionWeights(classes, records, directions, held_out, arrays_of(top), training)

    def _features(self, top: Top) -> Floats:
        return features_by(top, self.views.activations, self.reporter)

    def _top_of(self, novel: VersionWeights | None) -> Top:
        top = copy.deepcopy(self.enroller.top)
        if novel and novel.top:
            load_arrays(top, novel.top)
        return top

    def _retention(self, start: Top, top: Top) -> float:
        """How much the top still sees of photos that no run trains on. A wrecked one can fit the shots all the same."""
        unseen = self.enroller.probes
        return torch.cosine_similarity(unseen.features(start), unseen.features(top)).mean().item()

    def _no_directions(self) -> Floats:
        return np.zeros((self.views.base_features.shape[1], 0), np.float32)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.enroller.device)
