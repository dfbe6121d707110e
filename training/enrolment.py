"""One run of enrolment: from all of a project's shots to a checked version."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from geoshot.model.backbones import arrays_of, load_arrays
from geoshot.model.base import Base
from geoshot.model.novel import Classes, Fit, Novel, Recipe, Shot, ShotRecords, joined, rows_of
from geoshot.model.parts import Top
from geoshot.model.probes import probe_pixels
from geoshot.model.vectors import Floats, unit, whiten
from geoshot.training.activations import Activations, torch_device
from geoshot.training.calibration import Reference, fit_scale, partners
from geoshot.training.datasets import Progress, counted, no_progress
from geoshot.training.encoder import Encoder
from geoshot.training.initial import centres_of, cohesion_of
from geoshot.training.plan import Plan, make_plan
from geoshot.training.published import published_margin, published_rates
from geoshot.training.quality import FOLDS, Views, anchors_changed, leave_out, merit
from geoshot.training.stage2 import Examples, Stage2, Tuning
from geoshot.training.whitening import whitening_directions

# Fewer left-out shots than this say too little about how sure the novel stream should be.
_SHOTS_TO_FIT_A_SCALE = 20
# Mean cosine between the probe photos' features before and after. Unrelated features would give about 0.
_LEAST_RETENTION = 0.25


@dataclass(frozen=True)
class Outcome:
    """`fine_tuned` is false if training did worse than the initial weights, which are then what `novel` holds."""

    novel: Novel
    fine_tuned: bool
    continued: bool
    anchors_changed: float | None


class Enroller:
    """A base, ready to learn novel classes."""

    def __init__(self, base: Base, top: Top, encoder: Encoder, spill_to: Path | None = None) -> None:
        self.device = torch_device(encoder.runtime.device)
        self.reference, self.encoder, self.spill_to = Reference.of(base), encoder, spill_to
        self.top = copy.deepcopy(top).to(self.device)
        probes = list(probe_pixels(base.header.backbone.image_size))
        with ThreadPoolExecutor(encoder.runtime.cores) as pool:
            self.probes = Activations(encoder.runtime.encode(probes, pool), len(probes), self.device)
        self._remembered: dict[tuple[str, int, bool], Floats] = {}
        self.anchors: Examples | None = None
        self.held_out: Activations | None = None
        if stored := base.arrays("anchors"):
            replayed = Activations(stored["replayed"], len(stored["replayed"]), self.device)
            self.anchors = Examples(replayed, self.tensor(stored["replayed_labels"]), replayed.features(self.top))
            self.held_out = Activations(stored["held_out"], len(stored["held_out"]), self.device)

    def enrol(
        self,
        shots: list[Shot],
        previous: Novel | None,
        recipe: Recipe,
        progress: Progress = no_progress,
        on_losses: Callable[[dict[str, float]], None] = lambda losses: None,
        names: dict[str, str] | None = None,
        tuning: Tuning | None = None,
    ) -> Outcome:
        """`names` are the classes', by id."""
        if not shots:
            return Outcome(Novel.empty(self.reference.held_out, recipe), False, False, None)
        torch.manual_seed(len(shots))

        def on_progress(done: float, losses: dict[str, float]) -> None:
            on_losses(losses)
            progress("Training", done, 1)

        plan = make_plan(shots, previous, recipe)
        run = _Run(self, self.reference.with_names(names or {}), plan, recipe, progress)
        top = run.starting_top()
        stage = run.stage(tuning or Tuning())
        fit = stage.fit_as_published if recipe.method == "published" else stage.fit
        weights = fit(top, self.tensor(run.views.centres(run.features(top))), plan.steps, on_progress)
        novel, fine_tuned = run.check(top, _array(weights))
        return Outcome(novel, fine_tuned, plan.previous is not None, anchors_changed(run.reference, novel))

    def base_features(self, activations: Activations, shots: list[Shot], views: list[int], flip: bool) -> Floats:
        """Of each view. Most were in the last run too, so that run's are remembered."""
        keys = [(shot.digest, view, flip) for shot, count in zip(shots, views, strict=True) for view in range(count)]
        known = self._remembered
        if new := [row for row, key in enumerate(keys) if key not in known]:
            features = _array(activations.features(self.top, torch.tensor(new)))
            known.update((keys[row], feature.copy()) for row, feature in zip(new, features, strict=True))
        self._remembered = {key: known[key] for key in keys}
        return np.stack([known[key] for key in keys])

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)


class _Run:
    """The working classes' views, and the initial weights that a fine-tuned result has to beat."""

    def __init__(
        self, enroller: Enroller, reference: Reference, plan: Plan, recipe: Recipe, progress: Progress
    ) -> None:
        self.enroller, self.plan, self.recipe, self.reference = enroller, plan, recipe, reference
        self.previous = plan.previous or Novel.empty(self.reference.held_out, recipe)
        self.ids = plan.working_set(self._rough_prototypes)
        self.shots = [shot for group in self.ids for shot in plan.groups[group]]
        counts = plan.views(self.ids)
        self.views = Views.of([len(plan.groups[group]) for group in self.ids], counts)
        encoded = counted(enroller.encoder.encode(self.shots, counts, recipe.flip), sum(counts), progress)
        self.activations = Activations(encoded, sum(counts), enroller.device, enroller.spill_to)
        self.base_features = enroller.base_features(self.activations, self.shots, counts, recipe.flip)
        self.resting: Classes = rows_of(self.previous.classes, ~np.isin(self.previous.classes.ids, self.ids))
        # A trained base has whitened its top already. Resting weights are tied to the whitening that they have.
        self.whitens = enroller.anchors is None and recipe.method != "published" and not len(self.resting.ids)
        self.directions = self._whitening(None)
        self.whitened = whiten(self.base_features, self.directions)

    def features(self, top: Top) -> Floats:
        return _array(self.activations.features(top))

    def starting_top(self) -> Top:
        top = copy.deepcopy(self.enroller.top)
        if self.previous.top:
            base, keep = arrays_of(top), self.plan.keep
            load_arrays(
                top, {name: base[name] + keep * (array - base[name]) for name, array in self.previous.top.items()}
            )
        return self._whiten(top)

    def stage(self, tuning: Tuning) -> Stage2:
        if self.recipe.method == "published":
            backbone = self.reference.header.backbone.name
            tuning = replace(
                tuning,
                margin=published_margin(backbone) if tuning.margin is None else tuning.margin,
                rates=tuning.rates or published_rates(backbone, len(self.shots) / len(self.ids)),
            )
        tensor, changed = self.enroller.tensor, np.isin(self.ids, self.plan.changed)
        # The changed classes get at least a third of each batch.
        boost = max(1.0, int((~changed).sum()) / max(1, int(changed.sum())) / 2)
        twins = self.reference.twin_columns([*self.resting.ids, *self.ids])
        return Stage2(
            base_weights=tensor(self.reference.weights),
            scale=self.reference.header.scale,
            shots=Examples(self.activations, tensor(self.views.labels), tensor(self.base_features)),
            emphasis=tensor(np.where(changed, boost, 1)[self.views.labels]),
            anchors=self.enroller.anchors,
            resting=tensor(self.resting.weights),
            partners=tensor(partners(twins, len(self.reference.weights))),
            tuning=tuning,
        )

    def check(self, top: Top, weights: Floats) -> tuple[Novel, bool]:
        """The fine-tuned result, unless it does worse than the initial weights, and which of the two it is."""
        initial, features = self._initial(), self.features(top)
        trained = self._result(initial, top, features, weights)
        if self.recipe.method == "published":
            return trained, True
        fallback, fallback_features = initial, self.whitened
        if len(self.resting.ids):  # Going back to the base top would undo the training of every resting class.
            start = self.starting_top()
            fallback_features = self.features(start)
            fallback = self._result(initial, start, fallback_features, self.views.centres(fallback_features))
        if np.isfinite(features).all() and np.isfinite(weights).all() and self._retention(top) >= _LEAST_RETENTION:
            before = merit(self.reference, fallback, self.views, self.base_features, fallback_features)
            if merit(self.reference, trained, self.views, self.base_features, features) >= before:
                return trained, True
        return fallback, False

    def _initial(self) -> Novel:
        """Class means, with each shot's result when left out. No training has seen a shot, so these are fair."""
        views, count = self.views, len(self.ids)
        plain, labels = unit(self.whitened[views.plain]), views.labels[views.plain]
        before = unit(self.base_features[views.plain])
        prototypes, generation = views.centres(self.whitened), self.previous.fit.generation + 1
        some = slice(None, None, 1 + len(plain) // 2000)
        foreign = np.where(labels[some, None] == np.arange(count), -1, plain[some] @ prototypes.T)
        classes = Classes(
            ids=np.array(self.ids),
            negative=np.array([self.plan.groups[group][0].label is None for group in self.ids]),
            shots=np.bincount(labels),
            weights=prototypes,
            prototypes=prototypes,
            # Not on whitened features: whitening was fitted to these very shots, and flatters them.
            cohesion=np.array(
                [cohesion_of(rows) for rows in np.split(before, np.cumsum(np.bincount(labels))[:-1])], "f"
            ),
            rival=np.quantile(foreign, 0.9, axis=0).astype(np.float32),
            trained_in=np.full(count, generation),
        )
        untrained = replace(self.resting, weights=self.resting.prototypes)
        fit = Fit(recipe=self.recipe, generation=generation)
        novel = Novel(
            joined(classes, untrained), self.previous.shots, self.directions, self.reference.held_out, fit=fit
        )
        directions = [self._whitening(fold) for fold in range(FOLDS)]
        features = [whiten(self.base_features, whitening) for whitening in directions]
        trial = leave_out(self.reference, novel, views, self.base_features, features, directions)
        if len(trial.novel_labels) >= _SHOTS_TO_FIT_A_SCALE and trial.novel_scores.shape[1] > 1:
            fit = fit.model_copy(update={"scale": fit_scale(trial.novel_scores, trial.novel_labels)})
        ids, groups = np.array([shot.id for shot in self.shots]), np.array([shot.group for shot in self.shots])
        records = ShotRecords(
            ids,
            groups,
            before.astype(np.float16),
            plain.astype(np.float16),
            views.folds[views.plain] >= 0,
            trial.taken_for,
        )
        records = joined(records, rows_of(self.previous.shots, ~np.isin(self.previous.shots.groups, self.ids)))
        top = arrays_of(self._whiten(copy.deepcopy(self.enroller.top))) if self.directions.size else {}
        return replace(novel, shots=records, top=top, fit=fit)

    def _result(self, initial: Novel, top: Top, features: Floats, weights: Floats) -> Novel:
        held_out = self.enroller.held_out
        after = np.concatenate([unit(features[self.views.plain]), initial.shots.after[len(self.shots) :]])
        result = replace(
            initial,
            classes=replace(initial.classes, weights=np.concatenate([weights, self.resting.weights])),
            shots=replace(initial.shots, after=after.astype(np.float16)),
            held_out=unit(_array(held_out.features(top))) if held_out else initial.held_out,
            top=arrays_of(top),
        )
        return replace(result, fit=_recalibrated(initial, result))

    def _retention(self, top: Top) -> float:
        """How much the top still sees of photos that no run trains on. A wrecked one can fit the shots all the same."""
        unseen = self.enroller.probes
        before = whiten(_array(unseen.features(self.enroller.top)), self.directions)
        return float((unit(before) * unit(_array(unseen.features(top)))).sum(1).mean())

    def _whitening(self, without_fold: int | None) -> Floats:
        if not self.whitens:
            return self.previous.directions
        used, tensor = self.views.folds != without_fold, self.enroller.tensor
        count = self.enroller.top.directions.shape[1]
        return _array(whitening_directions(tensor(self.base_features[used]), tensor(self.views.labels[used]), count))

    def _whiten(self, top: Top) -> Top:
        if self.directions.size:
            top.directions = self.enroller.tensor(self.directions)
        return top

    def _rough_prototypes(self) -> Floats:
        """Of the changed classes, from their shots without augmentation: enough to find their neighbours."""
        enroller, groups = self.enroller, [self.plan.groups[group] for group in self.plan.changed]
        shots = [shot for group in groups for shot in group[-3:]]
        if not shots:
            return self.previous.classes.prototypes[:0]
        features = Activations(enroller.encoder.encode(shots), len(shots), enroller.device).features(enroller.top)
        labels = np.repeat(np.arange(len(groups)), [len(group[-3:]) for group in groups])
        return centres_of(whiten(_array(features), self.previous.directions), labels)


def _recalibrated(initial: Novel, trained: Novel) -> Fit:
    """Training pushes all but a class's own shots away from its weight: cosines fall, and their gaps widen."""
    drift, scale = 0.0, initial.fit.scale
    if len(initial.held_out):
        before, after = (np.quantile((n.held_out @ n.classes.weights.T).max(1), 0.95) for n in (initial, trained))
        drift = max(0.0, float(before - after))
    if scale:
        before, after = (
            np.ptp(np.sort(n.shots.after[:500] @ n.classes.weights.T)[:, -2:], 1).mean() for n in (initial, trained)
        )
        scale *= float(np.clip(before / max(after, 1e-6), 0.5, 1))
    return initial.fit.model_copy(update={"drift": drift, "scale": scale})


def _array(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy()
