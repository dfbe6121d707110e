"""A quick measure of how well features would serve classes that are enrolled later."""

from statistics import fmean

import torch
from torch import Tensor

from geoshot.model.centres import class_centres
from geoshot.training.data.sampling import shuffled_by_class
from geoshot.training.losses.geometric import cosines

_SHOTS = (1, 3)
_DRAWS = 15


def few_shot_accuracy(features: Tensor, labels: Tensor, held_out: Tensor | None = None) -> float:
    """The accuracy among all classes of centres made of one or three rows, on the other rows.

    The classes in the mask `held_out` count for half of the result, however few they are.
    """
    features = features.cpu()
    labels = labels.cpu()
    class_sizes = torch.bincount(labels)
    held_out = torch.ones(len(class_sizes), dtype=torch.bool) if held_out is None else held_out.cpu()
    generator = torch.Generator().manual_seed(0)
    accuracies = []
    for shots in _SHOTS * _DRAWS:
        order, place_in_class = shuffled_by_class(labels, generator)
        # A class keeps one row back to be asked about, unless it has only one.
        is_shot = place_in_class < (class_sizes[labels[order]] - 1).clamp(1, shots)
        support = order[is_shot]
        queries = order[~is_shot]
        centres = class_centres(features[support], labels[support])
        right = cosines(features[queries], centres).argmax(1) == labels[queries]
        is_held_out = held_out[labels[queries]]
        accuracies += [right[group].float().mean().item() for group in (is_held_out, ~is_held_out) if group.any()]
    return fmean(accuracies) if accuracies else 0.0
