import numpy as np
import pytest

from geoshot.app.projects.contents import LabelledPhoto
from geoshot.app.serving.quality.comparing import why_worse
from geoshot.app.serving.quality.error_cap import cap_for
from geoshot.app.serving.quality.measuring import Measurement


def measurement(scores, right, known=None, also_shots=False):
    count = len(scores)
    photos = [LabelledPhoto(str(number), "", None, "") for number in range(count)]
    flags = [
        np.broadcast_to(np.array(each, bool), count) for each in (right, right if known is None else known, also_shots)
    ]
    return Measurement(photos, ["name"] * count, np.array(scores, float), *flags)


def test_the_rate_holds_on_the_whole_population_in_nine_draws_of_ten():
    # A photo with the score s is wrong with the chance (1 - s) / 2, so the threshold t has the rate (1 - t) / 4.
    random = np.random.default_rng(0)
    rates = []
    for _ in range(300):
        scores = random.uniform(0, 1, 1500)
        right = random.uniform(0, 1, 1500) > (1 - scores) / 2
        cap = cap_for(measurement(scores, right), 0.1, derived_threshold=0.3)
        assert cap.why_not is None
        rates.append((1 - cap.threshold) / 4)
    assert np.mean(np.array(rates) <= 0.1) >= 0.9
    assert np.median(rates) > 0.07


def test_with_no_promise_the_threshold_keeps_a_margin():
    scores = np.linspace(0.99, 0.6, 42)
    right = np.arange(42) < 40  # All 42 would meet 5% too, but only just.
    cap = cap_for(measurement(scores, right), 0.05, derived_threshold=0.3)
    assert ((scores >= cap.threshold).sum(), "too few" in cap.why_not) == (40, True)


def test_photos_that_are_all_of_known_classes_never_loosen_the_threshold():
    assert cap_for(measurement(np.linspace(0.1, 0.9, 200), True), 0.05, derived_threshold=0.5).threshold >= 0.5


def test_photos_that_are_also_shots_promise_nothing():
    cap = cap_for(measurement(np.linspace(0.6, 0.9, 200), True, also_shots=True), 0.05, derived_threshold=0.5)
    assert (cap.threshold, "too few" in cap.why_not) == (0.5, True)


@pytest.mark.parametrize(
    ("photos", "lost", "gained", "is_worse"),
    [(10, 4, 0, True), (10, 3, 0, False), (400, 14, 6, False), (400, 20, 2, True), (5000, 10, 0, False)],
)
def test_a_loss_counts_when_it_is_neither_chance_nor_tiny(photos, lost, gained, is_worse):
    numbers = np.arange(photos)
    before = measurement(np.ones(photos), numbers >= gained, known=True)
    after = measurement(np.ones(photos), numbers < photos - lost, known=True)
    assert bool(why_worse(before, 0.5, after, 0.5)) == is_worse


def test_learning_a_class_badly_is_no_worse_than_not_knowing_it():
    before = measurement(np.zeros(20), False, known=False)
    after = measurement(np.zeros(20), True, known=True)
    assert why_worse(before, 0.5, after, 0.5) is None
