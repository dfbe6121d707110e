"""The four accuracies of Jung and Lee's tables, at top 1 and top 5."""

import numpy as np
from numpy.typing import NDArray

from geoshot.model.vectors import Floats

NOVEL_PRIOR = 0.8
_TITLES = {"novel_alone": "VersionWeights", "both": "Both", "both_with_prior": "Both with prior", "base_alone": "Base"}
PAPER_NAMES = {f"{name}_top{k}": f"{title}, top-{k}" for k in (1, 5) for name, title in _TITLES.items()}


def paper_accuracies(scores: Floats, with_prior: Floats, columns: NDArray[np.int64], base: int) -> dict[str, float]:
    """`columns` are each row's right one, and the first `base` columns are base classes.

    Novel and Base choose within their own group. Both chooses among all, and weighs the two groups' images equally.
    """
    novel = columns >= base
    ranks = {"novel_alone": [_ranks(scores[novel, base:], columns[novel] - base)]}
    if not novel.all():
        ranks["base_alone"] = [_ranks(scores[~novel, :base], columns[~novel])]
        for name, joint in (("both", scores), ("both_with_prior", with_prior)):
            ranks[name] = [_ranks(joint[group], columns[group]) for group in (novel, ~novel)]
    return {
        f"{name}_top{k}": float(np.mean([(group < k).mean() for group in groups]))
        for name, groups in ranks.items()
        for k in (1, 5)
    }


def _ranks(scores: Floats, columns: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many other columns are not below the right one: a tie is no win."""
    ranks: NDArray[np.int64] = (~(scores < np.take_along_axis(scores, columns[:, None], 1))).sum(1) - 1
    return ranks
