"""Finds the directions in which the images of one class differ, so that cosines can discount them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from geoshot.model.centres import class_sums


def whitening_directions(features: Tensor, labels: Tensor, count: int) -> Tensor:
    """[D, count] for `whiten`, which then scales the direction of variance v by 1 / sqrt(1 + v / mean variance).

    That is linear discriminant analysis with the within-class scatter shrunk towards a sphere.
    """
    class_means = class_sums(features, labels) / torch.bincount(labels).clamp(min=1)[:, None]
    deviations = features - class_means[labels]
    rows, width = deviations.shape
    # With fewer rows than columns, the Gram matrix has the same eigenvalues as the scatter, and is smaller.
    by_gram_matrix = rows < width
    products = deviations @ deviations.T if by_gram_matrix else deviations.T @ deviations
    # Each class of one row gives a row of zeros. With many of those, the solver fails to converge in fp32.
    variances, vectors = (part.float() for part in torch.linalg.eigh(products.double()))
    mean_variance = variances.sum() / width + 1e-6
    variances = variances[-count:].clamp(min=0)
    vectors = vectors[:, -count:]
    if by_gram_matrix:
        vectors = F.normalize(deviations.T @ vectors, dim=0)
    directions: Tensor = vectors * (1 - (1 + variances / mean_variance).rsqrt()).sqrt()
    return F.pad(directions, (count - directions.shape[1], 0))
