"""What an episode measures, and how episodes are summed up."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import stats

# One episode's figures by name, each a share from 0 to 1.
type Metrics = dict[str, float]

METRIC_TITLES = {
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


def estimate(values: list[float]) -> Estimate:
    """With Student's interval."""
    if len(values) < 2:
        return Estimate(values[0], None)
    return Estimate(float(np.mean(values)), float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)))


def summarise(episodes: list[Metrics]) -> dict[str, Estimate]:
    """Each metric, over the episodes that have it."""
    values = defaultdict(list)
    for episode in episodes:
        for name, value in episode.items():
            values[name].append(value)
    return {name: estimate(own) for name, own in values.items()}


def describe(episodes: list[Metrics]) -> str:
    """The summary on one line."""
    return ", ".join(f"{name} {value}" for name, value in summarise(episodes).items())


def calibration_error(confidences: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    """How far confidence is from accuracy, on average over the answers, within bins of like confidence."""
    bin_numbers = np.minimum((confidences * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_numbers, confidences - right)).sum() / len(right))
