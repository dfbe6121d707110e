"""The four accuracies of Jung and Lee's tables, at top 1 and top 5."""

import numpy as np
from numpy.typing import NDArray

from geoshot.model.vectors import Floats

NOVEL_PRIOR = 0.8
_TOP_K = (1, 5)
_TITLES = {"novel_alone": "Novel", "both": "Both", "both_with_prior": "Both with prior", "base_alone": "Base"}
PAPER_TITLES = {f"{name}_top{k}": f"{title}, top-{k}" for k in _TOP_K for name, title in _TITLES.items()}


def paper_accuracies(
    scores: Floats, prior_scores: Floats, columns: NDArray[np.int64], base_count: int
) -> dict[str, float]:
    """`columns` are each row's right one, and the first `base_count` columns are base classes.

    Novel and Base choose within their own group. Both chooses among all, and weighs the two groups' images equally.
    """
    is_novel = columns >= base_count
    is_base = ~is_novel
    ranks = {"novel_alone": [_ranks(scores[is_novel, base_count:], columns[is_novel] - base_count)]}
    if is_base.any():
        ranks["base_alone"] = [_ranks(scores[is_base, :base_count], columns[is_base])]
        ranks["both"] = [_ranks(scores[rows], columns[rows]) for rows in (is_novel, is_base)]
        ranks["both_with_prior"] = [_ranks(prior_scores[rows], columns[rows]) for rows in (is_novel, is_base)]
    return {
        f"{name}_top{k}": float(np.mean([(group < k).mean() for group in groups]))
        for name, groups in ranks.items()
        for k in _TOP_K
    }


def _ranks(scores: Floats, columns: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each row, how many other columns the right one fails to beat. A tie is no win, and nor is a NaN."""
    beaten = scores < np.take_along_axis(scores, columns[:, None], 1)
    ranks: NDArray[np.int64] = scores.shape[1] - 1 - beaten.sum(1)
    return ranks
