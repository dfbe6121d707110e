"""Measures a version on test images, with the graphs and the scoring rule that serve."""

import copy
from statistics import harmonic_mean
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from geoshot.model.base import Base
from geoshot.model.errors import InputError
from geoshot.model.graphs.encoder import Encoder
from geoshot.model.names import name_key
from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.fitting import make_scorer
from geoshot.model.scoring.initial import group_shots, initial_class, with_classes
from geoshot.model.scoring.published import with_prior
from geoshot.model.scoring.rule import is_known
from geoshot.model.vectors import Floats
from geoshot.model.version import Recipe, Shot, VersionWeights
from geoshot.training.data.activations import stack_rows
from geoshot.training.evaluation.metrics import Metrics, calibration_error
from geoshot.training.evaluation.paper_protocol import NOVEL_PRIOR, paper_accuracies
from geoshot.training.progress import Progress, counted, no_progress

type Mask = NDArray[np.bool_]


class TestSet:
    """Test images, run through the trunk once for all episodes. One without a label is an unrelated photo.

    Names are compared by their keys. `truth` has each image's, and is empty for an unrelated photo.
    """

    __test__ = False  # pytest would take it for a class of tests.

    def __init__(self, base: Base, encoder: Encoder, images: list[Shot], progress: Progress = no_progress) -> None:
        self.base_classes = BaseClasses.of(base)
        self.base_names = np.array([name_key(label) for label in base.header.labels], np.str_)
        self.encoder = encoder
        self.runtime = encoder.runtime
        self.base_top = self.runtime.open_top(base.arrays("top"))
        self.activations = stack_rows(counted(encoder.encode(images), len(images), progress), len(images))
        self.base_features = self.runtime.top_features(self.activations, self.base_top)
        self.truth = np.array([name_key(image.label or "") for image in images])
        self.digests = np.array([image.digest for image in images])
        self.is_base = np.isin(self.truth, self.base_names)

    def sample(self, shots: list[Shot], queries: int, draw: np.random.Generator) -> Self:
        """As in the papers: up to `queries` images of each base and enrolled class, and no others."""
        rows = draw.permutation(np.flatnonzero(self.is_base | self.is_novel(shots)))
        rows = rows[self.truth[rows].argsort(kind="stable")]
        place_in_class = np.arange(len(rows)) - np.searchsorted(self.truth[rows], self.truth[rows])
        rows = rows[place_in_class < queries]
        part = copy.copy(self)
        for name in ("activations", "base_features", "truth", "digests", "is_base"):
            setattr(part, name, getattr(self, name)[rows])
        return part

    def is_novel(self, shots: list[Shot]) -> Mask:
        """Which images are of an enrolled class, without being one of its shots."""
        is_enrolled = np.isin(self.truth, [name_key(shot.label) for shot in shots if shot.label])
        is_novel = is_enrolled & ~np.isin(self.digests, [shot.digest for shot in shots])
        if not is_novel.any():
            raise InputError("An episode's classes have no test images. Use fewer shots, or give --test.")
        return is_novel

    def without_fine_tuning(self, shots: list[Shot], recipe: Recipe) -> VersionWeights:
        """What serves between a post and its job: each class's initial weight."""
        empty = VersionWeights.empty(self.base_classes.held_out, recipe)
        [features] = self.encoder.features(shots, [self.base_top])
        groups = np.array([shot.group for shot in shots])
        classes = []
        for group, own_shots in group_shots(shots).items():
            own_features = features[groups == group]
            classes.append(initial_class(empty, own_shots, own_features, own_features))
        return with_classes(empty, [], classes)

    def novel_features(self, novel: VersionWeights) -> Floats:
        if not novel.top:
            return self.base_features
        return self.runtime.top_features(self.activations, self.runtime.open_top(novel.top))

    def measure(
        self, novel: VersionWeights, shots: list[Shot], novel_prior: float | None = None, shared_top: bool = False
    ) -> Metrics:
        """With `shared_top` the base classes too are scored by the fine-tuned top: the paper's single stage."""
        novel_features = self.novel_features(novel)
        base_features = novel_features if shared_top else self.base_features
        scorer = make_scorer(self.base_classes, novel, novel_prior)
        result = scorer.score(base_features, novel_features)
        enrolled = [name_key(name) for name in novel.classes.ids[~novel.classes.negative]]
        names = np.array([*self.base_names, *enrolled])
        answers = names[result.scores.argmax(1)]
        best_scores = result.scores.max(1)
        named = is_known(best_scores, scorer.calibration.threshold)
        right = answers == self.truth

        is_novel = self.is_novel(shots)
        is_answerable = self.is_base | is_novel
        is_unrelated = self.truth == ""
        is_other_class = ~is_unrelated & ~np.isin(self.truth, names)
        metrics = self.accuracies(answers, shots) | _shares(
            recall=(right & named)[is_novel],
            false_claims=(named & np.isin(answers, enrolled))[is_other_class],
            known_null=~named[is_answerable],
            unrelated_null=~named[is_unrelated],
        )
        if self.is_base.any():
            base_answers = self.base_names[result.cosines[:, : len(self.base_names)].argmax(1)]
            metrics["base_lost"] = float((base_answers == self.truth)[self.is_base].mean()) - metrics["base"]
        if is_other_class.any():
            ranked = is_answerable | is_other_class
            metrics["auroc"] = float(roc_auc_score(is_answerable[ranked], best_scores[ranked]))
        metrics["ece"] = calibration_error(result.probabilities.max(1)[is_answerable], right[is_answerable])

        column_of = {name: column for column, name in enumerate(names)}
        columns = np.array([column_of[name] for name in self.truth[is_answerable]])
        features = (base_features[is_answerable], novel_features[is_answerable])
        return metrics | self._paper_accuracies(novel, features, columns, novel_prior or NOVEL_PRIOR)

    def accuracies(self, answers: NDArray[np.str_], shots: list[Shot]) -> Metrics:
        """Of the best name for each image, whatever gave it."""
        is_novel = self.is_novel(shots)
        right = answers == self.truth
        metrics = _shares(base=right[self.is_base], novel=right[is_novel], joint=right[self.is_base | is_novel])
        if "base" in metrics:
            metrics["harmonic_mean"] = float(harmonic_mean([metrics["base"], metrics["novel"]]))
        return metrics

    def _paper_accuracies(
        self, novel: VersionWeights, features: tuple[Floats, Floats], columns: NDArray[np.int64], novel_prior: float
    ) -> Metrics:
        """The paper reports both without a prior and with one, so this scores without it and then adds it."""
        scorer = make_scorer(self.base_classes, novel)
        result = scorer.score(*features)
        base_count = len(self.base_names)
        prior_scores = result.cosines
        if base_count:
            base_cosines, novel_cosines = np.split(result.cosines, [base_count], axis=1)
            prior_scores = with_prior(base_cosines, novel_cosines, novel_prior, scorer.calibration.scale)
        return paper_accuracies(result.scores, prior_scores, columns, base_count)


def _shares(**masks: Mask) -> Metrics:
    """The share that is true in each mask. An empty one is left out."""
    return {name: float(mask.mean()) for name, mask in masks.items() if mask.size}
