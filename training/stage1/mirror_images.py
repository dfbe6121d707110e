"""Lets a base tell apart classes that are each other's mirror image, such as a left and a right arrow."""

import copy
from dataclasses import replace

import numpy as np
import torch.nn.functional as F

from geoshot.training.stage1.preparation import Prepared
from geoshot.training.stage1.trainer import Classifier
from geoshot.training.stage2.mirrors import emphasise_sides


def with_sides(prepared: Prepared, classifier: Classifier) -> Classifier:
    """The classifier with the left-right term that stage 2 also uses, if there are such classes and it does no harm.

    Training alone cannot tell them apart, as a transformer's top is blind to where its tokens lie.
    """
    stage = prepared.stage
    if not prepared.leans or stage.published or classifier.top.sides is None:
        return classifier
    top = copy.deepcopy(classifier.top)
    emphasise_sides(top, np.stack(list(prepared.leans.values())))
    # Each weight moves as the centre of its class does, and so keeps what it has learnt.
    before = replace(stage, top=classifier.top).class_means(prepared.plain, whitened=False)
    after = replace(stage, top=top).class_means(prepared.plain, whitened=False)
    sided = replace(classifier, top=top, weights=F.normalize(classifier.weights + after.weights - before.weights))
    # Two classes can lean apart by chance, and the term then only unsettles the others.
    photos = prepared.plain + prepared.val
    return sided if stage.accuracy(sided, photos) >= stage.accuracy(classifier, photos) else classifier
