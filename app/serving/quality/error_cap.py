"""Turns a project's `max_error` into a threshold, from its test photos."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geoshot.app.serving.quality.measuring import Measurement

# A threshold passes if one that is really too lax would have done as well on the test photos at most this often.
_LUCK = 0.04


@dataclass(frozen=True)
class Cap:
    """If the test photos cannot promise the rate, `why_not` says so, and the threshold is the nearest to a promise."""

    threshold: float
    why_not: str | None = None


def cap_for(measured: Measurement, max_error: float, derived_threshold: float) -> Cap:
    # A photo that is also a shot is recognised too easily to count.
    counted = ~measured.also_shots & np.isfinite(measured.scores)
    # Only photos that should get null show what a laxer threshold would let in.
    laxest = 0 if (counted & ~measured.known).any() else derived_threshold
    thresholds, named, wrong = error_curve(measured.scores[counted], ~measured.guessed_right[counted], laxest)
    luck = chance_of_doing_as_well(named, wrong, max_error)
    if luck.min() <= _LUCK:
        return Cap(float(thresholds[luck <= _LUCK].min()))

    # The laxest threshold that meets the rate here would miss it on every second set of fresh photos.
    met = wrong <= max_error * named
    best_supported = float(thresholds[met & (luck == luck[met].min())].min())
    threshold = max(derived_threshold, best_supported)
    needed = math.ceil(math.log(_LUCK) / math.log(1 - max_error))
    if named.max() < needed:
        why_not = (
            f"There are too few test photos to promise an error rate of {100 * max_error:g}%. That takes at least "
            f"{needed} that get a name, with none of them wrong, and {named.max()} get one. Add more test photos."
        )
    else:
        why_not = (
            f"An error rate of {100 * max_error:g}% cannot be promised: at each threshold, there are too few test "
            "photos for the number that are wrong. Add shots of the confused classes, or more test photos."
        )
    return Cap(threshold, why_not)


def error_curve(
    scores: NDArray[np.float64], is_wrong: NDArray[np.bool_], laxest: float
) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]:
    """Thresholds from 1 down to `laxest`, with how many photos each names and how many of those wrongly.

    They lie halfway between scores, so that no rounding can tip a test photo over one.
    """
    distinct = np.unique(scores[scores > laxest])
    halfway = (distinct[1:] + distinct[:-1]) / 2
    # Below the lowest score, the photos show nothing.
    lowest = max(laxest, 0.99 * distinct[0]) if len(distinct) else laxest
    thresholds = np.array([1, *halfway[::-1], lowest])
    order = np.argsort(-scores)
    named = np.searchsorted(-scores[order], -thresholds, side="right")
    wrong = np.concatenate([[0], np.cumsum(is_wrong[order])])[named]
    return thresholds, named, wrong


def chance_of_doing_as_well(named: NDArray[np.int64], wrong: NDArray[np.int64], rate: float) -> NDArray[np.float64]:
    """For each threshold, the chance of so few wrong names if the true error rate were `rate`: a binomial test."""
    from scipy.special import bdtr  # Here, since most servers never need it and it is slow to import.

    chances: NDArray[np.float64] = bdtr(wrong, named, rate)
    return chances
