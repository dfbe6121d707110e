"""Finds the directions in which the images of one class differ, so that cosines can discount them."""

import torch
from torch import Tensor


def whitening_directions(features: Tensor, labels: Tensor, count: int) -> Tensor:
    """[D, count] for `whiten`, which then scales the direction of variance v by 1 / sqrt(1 + v / mean variance).

    That is linear discriminant analysis with the within-class scatter shrunk towards a sphere.
    """
    sizes = torch.bincount(labels)
    means = (
        features.new_zeros(len(sizes), features.shape[1]).index_add(0, labels, features) / sizes.clamp(min=1)[:, None]
    )
    spread = features - means[labels]
    # With fewer rows than columns, the Gram matrix has the same eigenvalues and is smaller.
    few = len(spread) < spread.shape[1]
    variances, vectors = torch.linalg.eigh(spread @ spread.T if few else spread.T @ spread)
    mean_variance = variances.sum() / spread.shape[1] + 1e-6
    variances, vectors = variances[-count:].clamp(min=0), vectors[:, -count:]
    if few:
        vectors = torch.nn.functional.normalize(spread.T @ vectors, dim=0)
    directions: Tensor = vectors * (1 - (1 + variances / mean_variance).rsqrt()).sqrt()
    return torch.nn.functional.pad(directions, (count - directions.shape[1], 0))
