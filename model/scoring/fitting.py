"""Fits the scoring rule to a project's shots and its base's anchors. `docs/scoring.md` explains each constant."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geoshot.model.centres import class_sums
from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.initial import cohesions_of
from geoshot.model.scoring.published import PublishedScorer
from geoshot.model.scoring.rule import BaseStream, Border, CalibratedScorer, Choice, NovelStream, Radii, Scorer
from geoshot.model.vectors import Floats, unit
from geoshot.model.version import ClassWeights, VersionWeights, rows_of


@dataclass(frozen=True)
class Constants:
    """The same for every project and network. `scripts/choose_constants.py` fits them on development data."""

    # A lone class's radius, as a multiple of the distance at which a new photo of it is expected.
    radius: float = 2.2
    # What that multiple gains with the square root of the number of telling directions.
    radius_growth: float = 0.95
    # A lone class's radius follows this power of the share of the distance that whitening leaves.
    whitening_power: float = 3.5
    # What a distance along the telling directions counts for, beside the overall distance.
    telling_factor: float = 23
    # How quickly the odds fall with distance, both around a radius and between two classes.
    steepness: float = 9
    # A class's own spread is mixed with the project's as if that came from this many more shots.
    prior_shots: float = 64
    # The share of a distance that is forgiven a class whose weight says little about its photos.
    allowance: float = 0.23
    # What the novel classes get added to their cosines beside a trained base, if its anchors can afford it.
    head_start: float = 0.03
    # The share of the held-out anchors that the novel classes may take.
    anchor_budget: float = 0.02


CONSTANTS = Constants()
# Scoring a photo takes time for each telling direction. With more classes than this, only the strongest are kept.
_MOST_TELLING_DIRECTIONS = 96
# Smaller distances may be rounding errors.
_LEAST_DISTANCE = 1e-3


def make_scorer(
    base: BaseClasses, novel: VersionWeights, novel_prior: float | None = None, constants: Constants = CONSTANTS
) -> Scorer:
    """Cheap enough to run whenever a class comes or goes. Columns follow the rows of `novel` that are no negatives."""
    calibration = base.header.calibration
    classes = rows_of(novel.classes, ~novel.classes.negative)
    negatives = rows_of(novel.classes, novel.classes.negative)
    partners = base.partners(classes.ids)
    if novel.training.recipe.method == "published":
        uncalibrated = calibration.model_copy(update={"scale": base.header.scale, "threshold": -1})
        return PublishedScorer(uncalibrated, partners, base.weights, classes.weights, novel_prior)
    base_stream = BaseStream(calibration, base.weights, np.linalg.norm(base.weights, axis=1))
    if not len(classes.ids):
        return CalibratedScorer(calibration, partners, base_stream)
    choice = _choice(classes, negatives, constants)
    novel_stream = NovelStream(calibration, choice, _radii(base, novel, classes, constants))
    border = None if base.is_starter else _border(base, novel, classes, constants)
    return CalibratedScorer(calibration, partners, base_stream, novel_stream, border)


def _expected_cosines(classes: ClassWeights, usual_cohesion: float, prior_shots: float) -> Any:
    """For each class, between a new photo of it and the mean of its shots.

    A few shots say little about how much a class varies. So its own cohesion is mixed with the project's, and the
    project's with the base's.
    """
    own = np.nan_to_num(classes.cohesion)
    evidence = classes.shots - 1
    votes = evidence / classes.shots  # A class of one shot has no vote, a large one nearly one, and the base one.
    project = (own @ votes + usual_cohesion) / (votes.sum() + 1)
    cohesion = ((own * evidence + prior_shots * project) / (evidence + prior_shots)).clip(0, 1)
    length_of_mean = np.sqrt((1 + evidence * cohesion) / classes.shots)
    return cohesion / length_of_mean


def _choice(classes: ClassWeights, negatives: ClassWeights, constants: Constants) -> Choice:
    weights = np.concatenate([classes.weights, negatives.weights])
    spacing = _mean_distance(weights)
    # Among many shots there is one like almost any photo, so a large class would draw in its neighbours' photos.
    allowances = constants.allowance * spacing / classes.shots
    allowances = np.pad(allowances, (0, len(negatives.ids)), "minimum")  # No negative gets more than a class.
    return Choice(weights, allowances.astype(np.float32), constants.steepness / spacing)


def _radii(base: BaseClasses, novel: VersionWeights, classes: ClassWeights, constants: Constants) -> Radii:
    telling = _principal_directions(classes.weights, _MOST_TELLING_DIRECTIONS)
    cohesion = base.header.calibration.cohesion
    if not base.is_starter:  # It was measured on classes that the top was trained on. New ones spread twice as far.
        cohesion **= 2
    usual_distance = max(1 - cohesion, _LEAST_DISTANCE)
    expected = (1 - _expected_cosines(classes, cohesion, constants.prior_shots)) / usual_distance
    direction_count = telling.shape[1]
    # Where whitening brings a class's own photos nearer, it brings other things from the same camera nearer too. That
    # matters less with each telling direction, as those take over from the overall distance.
    shrinkage = novel.training.distance_kept ** (constants.whitening_power / direction_count)
    multiple = constants.radius * shrinkage + constants.radius_growth * (np.sqrt(direction_count) - 1)
    return Radii(
        whitening=novel.directions,
        prototypes=classes.prototypes,
        usual_distance=usual_distance,
        telling=telling,
        telling_weights=unit(classes.weights @ telling),
        telling_factor=constants.telling_factor,
        radii=np.maximum(multiple * expected, _LEAST_DISTANCE).astype(np.float32),
        steepness=constants.steepness,
    )


def _principal_directions(rows: Floats, most: int) -> Floats:
    """[D, R]: an orthonormal basis of the space that the rows span, or of its `most` strongest directions."""
    if len(rows) <= most:
        return np.linalg.qr(rows.T).Q
    directions: Floats = np.linalg.eigh(rows.T @ rows).eigenvectors[:, -most:]
    return np.ascontiguousarray(directions)


def _mean_distance(weights: Floats) -> float:
    """One less the mean cosine between two different weights. A lone class is chosen whatever this is."""
    [cohesion] = np.nan_to_num(cohesions_of(weights, np.zeros(len(weights), np.int64)))
    return max(1 - float(cohesion), _LEAST_DISTANCE)


def _border(base: BaseClasses, novel: VersionWeights, classes: ClassWeights, constants: Constants) -> Border:
    # Fine-tuning has moved each base class as it has moved that class's anchors.
    moved = class_sums(novel.held_out - base.held_out, base.held_out_labels, len(base.weights))
    anchors_per_class = np.bincount(base.held_out_labels, minlength=len(base.weights)).clip(1)
    weights = unit(base.weights + moved / anchors_per_class[:, None]).astype(np.float32)

    # Photos of a base class that lie far from its weight would go to any new class that happens to be near.
    base_spread = 1 - float((base.held_out * base.weights[base.held_out_labels]).sum(1).mean())
    head_start = constants.head_start - constants.allowance * base_spread

    # The head start is lowered until the novel classes take no more than their budget of the anchors.
    is_namesake = base.held_out_labels[:, None] == base.partners(classes.ids)[len(weights) :]
    novel_best = np.where(is_namesake, -1, novel.held_out @ classes.weights.T).max(1)
    base_cosines = novel.held_out @ weights.T
    leads = (novel_best - base_cosines.max(1))[base_cosines.argmax(1) == base.held_out_labels]
    affordable = -float(np.quantile(leads, 1 - constants.anchor_budget, method="higher")) if len(leads) else 0.0
    return Border(weights, min(head_start, affordable - _LEAST_DISTANCE))
