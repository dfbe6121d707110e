"""Chooses the test images. One that the base was trained or chosen on would flatter it, and so is never among them."""

from collections.abc import Callable

from geoshot.model.base import Base
from geoshot.model.errors import InputError
from geoshot.model.names import name_key
from geoshot.model.version import Shot
from geoshot.training.data.datasets import Dataset
from geoshot.training.data.seen import lacks_seen_record, unseen_by


def choose_test_images(base: Base, data: Dataset, unrelated: list[Shot], note: Callable[[str], None]) -> list[Shot]:
    """The `test` split, or else `val`, or else all; and the unrelated photos. `note` hears what is left out."""
    candidates = (data.test or data.val or data.train) + unrelated
    base_names = {name_key(label) for label in base.header.labels}
    if lacks_seen_record(base) and not data.test:
        # `train` never reads a test split, but may have read any other image of the base's classes.
        images = [image for image in candidates if name_key(image.label or "") not in base_names]
        cause = "this base is from an earlier release, and does not record which images it was trained on"
        advice = "Train it again, or put images that it has not seen in a `test` split."
    else:
        images = unseen_by(base, candidates)
        cause = "the base was trained or chosen on them"
        advice = "Give other images in a `test` split, or with --test."
    if not any(image.label for image in images):
        raise InputError(f"No test images are left, as {cause}. {advice}")
    if len(images) < len(candidates):
        note(f"Left out {len(candidates) - len(images):,} of {len(candidates):,} test images, as {cause}. {advice}")
    return images
