from collections import Counter

from geoshot.model.version import Shot
from geoshot.training.evaluation.episodes import sample_of_each_class


def test_a_sample_caps_each_class_and_keeps_every_unrelated_photo():
    labels = ["oat"] * 9 + ["soy"] + [None] * 3
    images = [Shot(str(number), label, "") for number, label in enumerate(labels)]
    sample = sample_of_each_class(images, 2)
    assert Counter(image.label for image in sample) == {"oat": 2, "soy": 1, None: 3}
    assert sample == sample_of_each_class(images, 2)
    assert sample_of_each_class(images, None) == images
