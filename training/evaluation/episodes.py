"""Episodes of enrolment against a base, scored by the code that serves."""

import copy
import random
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from geoshot.model.base import Base
from geoshot.model.errors import InputError
from geoshot.model.graphs.encoder import Encoder
from geoshot.model.names import name_key
from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.fitting import make_scorer
from geoshot.model.scoring.initial import group_shots, initial_class, with_classes
from geoshot.model.scoring.published import with_prior
from geoshot.model.scoring.rule import Scorer, Scores, is_known
from geoshot.model.vectors import Floats
from geoshot.model.version import Recipe, Shot, VersionWeights
from geoshot.training.data.activations import Activations, torch_device
from geoshot.training.data.datasets import Progress, counted, no_progress
from geoshot.training.evaluation.paper_protocol import NOVEL_PRIOR, PAPER_NAMES, paper_accuracies

type Metrics = dict[str, float]

METRIC_NAMES = {
    "base": "Base accuracy",
    "novel": "Novel accuracy",
    "joint": "Joint accuracy",
    "harmonic_mean": "Harmonic mean",
    "base_lost": "Base accuracy lost",
    "recall": "Novel recall (by label)",
    "false_claims": "Other classes given an enrolled name",
    "known_null": "Known classes called unknown",
    "unrelated_null": "Unrelated photos called unknown",
    "auroc": "AUROC against other classes",
    "ece": "Expected calibration error",
}


@dataclass(frozen=True)
class Estimate:
    """A mean over episodes, and half the width of its 95% interval (None for a single episode)."""

    mean: float
    interval: float | None

    def __str__(self) -> str:
        return f"{100 * self.mean:.1f}" + ("" if self.interval is None else f" ± {100 * self.interval:.1f}")


def draw_episodes(pool: list[Shot], base: Base, ways: int, shots: int, count: int, seed: int) -> Iterator[list[Shot]]:
    """Shots of classes that the base lacks. Classes are dealt like cards, so that each comes up equally often."""
    taken = {name_key(label) for label in base.header.labels}
    classes = {name: group for name, group in sorted(group_shots(pool).items()) if name_key(name) not in taken}
    names = [name for name, group in classes.items() if len(group) >= shots]
    if len(names) < ways:
        raise InputError(
            f"An episode needs {ways} classes that are not in the base and have {shots} images; there are {len(names)}."
        )
    draw, deck = random.Random(seed), list[str]()
    for _ in range(count):
        if len(deck) < ways:
            deck = draw.sample(names, len(names))
        yield [shot for name in [deck.pop() for _ in range(ways)] for shot in draw.sample(classes[name], shots)]


class TestSet:
    """Test images, run through the trunk once. A shot without a label is an unrelated photo."""

    def __init__(self, base: Base, encoder: Encoder, images: list[Shot], progress: Progress = no_progress) -> None:
        self.base_classes = BaseClasses.of(base)
        self.encoder = encoder
        self.runtime = encoder.runtime
        encoded = counted(encoder.encode(images), len(images), progress)
        self.activations = Activations(encoded, len(images), torch_device("cpu")).tensor.numpy()
        self.base_top = self.runtime.open_top(base.arrays("top"))
        self.base_features = self.runtime.top_features(self.activations, self.base_top)
        self.truth = np.array([name_key(image.label or "") for image in images])
        self.digests = np.array([image.digest for image in images])
        self.base_names = np.array([name_key(label) for label in base.header.labels], np.str_)
        self.is_base = np.isin(self.truth, self.base_names)

    def sample(self, shots: list[Shot], queries: int, draw: np.random.Generator) -> "TestSet":
        """As in the papers: up to `queries` images of each base and enrolled class, and no others."""
        rows = draw.permutation(np.flatnonzero(np.logical_or(*self.groups(shots))))
        rows = rows[self.truth[rows].argsort(kind="stable")]
        rows = rows[np.arange(len(rows)) - np.searchsorted(self.truth[rows], self.truth[rows]) < queries]
        part = copy.copy(self)
        for name in ("activations", "base_features", "truth", "digests", "is_base"):
            setattr(part, name, getattr(self, name)[rows])
        return part

    def without_fine_tuning(self, shots: list[Shot], recipe: Recipe) -> VersionWeights:
        """What serves between a post and its job: each class's initial weight."""
        novel, groups = VersionWeights.empty(self.base_classes.held_out, recipe), list(group_shots(shots).values())
        encoded = np.stack(list(self.encoder.encode([shot for group in groups for shot in group])))
        features = np.split(self.runtime.top_features(encoded, self.base_top), np.cumsum([len(g) for g in groups])[:-1])
        return with_classes(novel, [], [initial_class(novel, g, f, f) for g, f in zip(groups, features, strict=True)])

    def novel_features(self, novel: VersionWeights) -> Floats:
        if not novel.top:
            return self.base_features
        return self.runtime.top_features(self.activations, self.runtime.open_top(novel.top))

    def measure(
        self, novel: VersionWeights, shots: list[Shot], novel_prior: float | None = None, shared_top: bool = False
    ) -> Metrics:
        """With `shared_top` the base classes too are scored by the fine-tuned top: the paper's single stage."""
        features = self.novel_features(novel)
        base_features = features if shared_top else self.base_features
        scorer = make_scorer(self.base_classes, novel, novel_prior)
        result = scorer.score(base_features, features)
        enrolled = [name_key(name) for name in novel.classes.ids[~novel.classes.negative]]
        names = np.array([*self.base_names, *enrolled])
        answers = names[result.scores.argmax(1)]
        best = result.scores.max(1)
        known = is_known(best, scorer.calibration.threshold)
        is_base, is_novel = self.groups(shots)
        in_scope, right = is_base | is_novel, answers == self.truth
        is_other = (self.truth != "") & ~self.is_base & ~np.isin(self.truth, enrolled)
        metrics = self.accuracies(answers, shots) | _means(
            recall=(right & known)[is_novel],
            false_claims=(known & np.isin(answers, enrolled))[is_other],
            known_null=~known[in_scope],
            unrelated_null=~known[self.truth == ""],
        )
        if is_base.any():
            alone = self.base_names[result.cosines[:, : len(self.base_names)].argmax(1)] == self.truth
            metrics["base_lost"] = float(alone[is_base].mean()) - metrics["base"]
        if is_other.any():
            metrics["auroc"] = auroc(best[in_scope], best[is_other])
        order, scored = names.argsort(), (base_features[in_scope], features[in_scope])
        columns = order[np.searchsorted(names, self.truth[in_scope], sorter=order)]
        both = make_scorer(self.base_classes, novel).score(*scored)
        metrics |= paper_accuracies(
            both.scores, self._with_prior(both, scorer, novel_prior), columns, len(self.base_names)
        )
        return metrics | {"ece": calibration_error(result.probabilities.max(1)[in_scope], right[in_scope])}

    def _with_prior(self, result: Scores, scorer: Scorer, novel_prior: float | None) -> Floats:
        base, novel = np.split(result.cosines, [len(self.base_names)], axis=1)
        prior = novel_prior or NOVEL_PRIOR
        scores: Floats = with_prior(base, novel, prior, scorer.calibration.scale) if base.size else novel
        return scores

    def groups(self, shots: list[Shot]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which images are of a base class, and which of an enrolled one without being one of its shots."""
        unseen = ~np.isin(self.digests, [shot.digest for shot in shots])
        is_novel = np.isin(self.truth, [name_key(shot.label) for shot in shots if shot.label]) & unseen
        if not is_novel.any():
            raise InputError("An episode's classes have no test images. Use fewer shots, or give --test.")
        return self.is_base, is_novel

    def accuracies(self, answers: NDArray[np.str_], shots: list[Shot]) -> Metrics:
        """Of the joint argmax, whatever gave it."""
        (is_base, is_novel), right = self.groups(shots), answers == self.truth
        metrics = _means(base=right[is_base], novel=right[is_novel], joint=right[is_base | is_novel])
        if "base" in metrics:
            base, novel = metrics["base"], metrics["novel"]
            metrics["harmonic_mean"] = 2 * base * novel / (base + novel) if base + novel else 0.0
        return metrics


def summarise(episodes: list[Metrics]) -> dict[str, Estimate]:
    columns = {name: [episode[name] for episode in episodes if name in episode] for name in METRIC_NAMES | PAPER_NAMES}
    return {name: estimate(values) for name, values in columns.items() if values}


def auroc(positives: np.ndarray, negatives: np.ndarray) -> float:
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives, "left") + np.searchsorted(ordered, positives, "right")
    return float(below.mean() / (2 * len(ordered)))


def calibration_error(confidences: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    numbers = np.minimum((confidences * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(numbers, confidences - right)).sum() / len(right))


def estimate(values: list[float]) -> Estimate:
    if len(values) < 2:
        return Estimate(values[0], None)
    # Student's t: exact for one and two degrees of freedom, and by the Cornish-Fisher series beyond.
    z, freedom = NormalDist().inv_cdf(0.975), len(values) - 1
    series = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    t = {1: 12.706, 2: 4.303}.get(freedom, series)
    return Estimate(float(np.mean(values)), float(t * np.std(values, ddof=1) / len(values) ** 0.5))


def _means(**flags: NDArray[np.bool_]) -> Metrics:
    return {name: float(values.mean()) for name, values in flags.items() if values.size}
