"""A full run of stage 1: how long and how strongly it trains. The loss search ends with the very same runs."""

import copy
import math
from dataclasses import replace

from geoshot.training.stage1.context import TrainOptions
from geoshot.training.stage1.preparation import Prepared
from geoshot.training.stage1.rate_choice import RATES, SCRATCH_RATE, TRUNK_RATE, choose_rate
from geoshot.training.stage1.trainer import BATCH, Classifier, default_steps

_SCRATCH_EPOCHS = 30
_LEAST_SCRATCH_STEPS = 1000
_TRUNK_EPOCHS = 5
# Enough for a mean of the features, without a pass over every image.
_ROWS_FOR_A_MEAN = 2000
_STEPS_AFTER_CENTRING = 300


def train_top(prepared: Prepared, options: TrainOptions) -> Classifier:
    """On cached activations. Frozen class means take its place if they do better on the validation images."""
    stage = prepared.stage
    start = stage.initial_classifier(prepared.train)
    trained = stage.fit(start, prepared.train, top_rate(prepared, options), top_steps(prepared, options))
    trained = _with_useful_weights(prepared, trained)
    if stage.published or not len(prepared.val):
        return trained
    frozen = stage.class_means(prepared.plain, whitened=False)
    return max(trained, frozen, key=lambda classifier: stage.accuracy(classifier, prepared.val))


def top_steps(prepared: Prepared, options: TrainOptions) -> int:
    return default_steps(len(prepared.train)) if options.epochs is None else _steps_of(options.epochs, prepared)


def top_rate(prepared: Prepared, options: TrainOptions) -> float:
    if options.learning_rate is not None:
        return options.learning_rate
    if prepared.stage.published:
        return RATES[-1]
    if not len(prepared.val):
        return 0.0  # Nothing could show that training helps.
    return choose_rate(prepared.stage, prepared.train, prepared.plain, prepared.val, top_steps(prepared, options))


def train_whole(prepared: Prepared, options: TrainOptions) -> Classifier:
    """On pixels."""
    rate = whole_rate(prepared, options)
    steps = whole_steps(prepared, options)
    return prepared.stage.fit(whole_start(prepared), prepared.train, rate, steps, "Training the network")


def whole_start(prepared: Prepared) -> Classifier:
    stage = prepared.stage
    return stage.initial_classifier(prepared.train.even_sample(max(_ROWS_FOR_A_MEAN, 5 * stage.classes)))


def whole_steps(prepared: Prepared, options: TrainOptions) -> int:
    if options.epochs is not None:
        return _steps_of(options.epochs, prepared)
    if prepared.stage.from_scratch:
        return max(_LEAST_SCRATCH_STEPS, _steps_of(_SCRATCH_EPOCHS, prepared))
    return max(default_steps(0), _steps_of(_TRUNK_EPOCHS, prepared))


def whole_rate(prepared: Prepared, options: TrainOptions) -> float:
    if options.learning_rate is not None:
        return options.learning_rate
    return SCRATCH_RATE if prepared.stage.from_scratch else TRUNK_RATE


def centred(prepared: Prepared, whole: Classifier) -> Classifier:
    """The classifier that `whole` has become, on activations, and with its features measured from their mean.

    Training from scratch leaves all features in a narrow cone, where a new class's mean is near everything.
    """
    stage = prepared.stage
    is_centred = stage.top.centre.any()
    if stage.published or is_centred:
        return _with_useful_weights(prepared, replace(whole, top=stage.top))
    top = copy.deepcopy(stage.top)
    top.centre = stage.activations.features(top, prepared.plain.even_sample(_ROWS_FOR_A_MEAN).rows).mean(0)
    start = replace(stage, top=top).class_means(prepared.train, whitened=False)
    steps = _STEPS_AFTER_CENTRING if stage.loss.cosine else 0
    settled = stage.fit(replace(start, scale=whole.scale), prepared.train, RATES[1], steps)
    return replace(settled, rate=whole.rate)


def _with_useful_weights(prepared: Prepared, classifier: Classifier) -> Classifier:
    """Only the cosine loss fits the weights for classifying. Without it, they become the class means."""
    if prepared.stage.loss.cosine:
        return classifier
    means = replace(prepared.stage, top=classifier.top).class_means(prepared.train, whitened=False)
    return replace(classifier, weights=means.weights)


def _steps_of(epochs: int, prepared: Prepared) -> int:
    return math.ceil(epochs * len(prepared.train) / (BATCH * prepared.stage.processes.size))
