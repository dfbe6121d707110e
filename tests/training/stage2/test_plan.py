from dataclasses import replace

import numpy as np
import pytest

from geoshot.model.scoring.erasure import without_shots
from geoshot.model.scoring.initial import group_shots, initial_class, with_classes
from geoshot.model.version import Recipe, Shot, ShotRecords, TrainingRecord, VersionWeights
from geoshot.training.stage2.plan import LARGE_PROJECT, make_plan

PUBLISHED = Recipe(method="published")


def shots_of(classes):
    return [Shot(f"{name}.{number}", str(name), "") for name in classes for number in range(2)]


def trained_on(shots, recipe):
    features = np.ones((len(shots), 4), np.float32)
    empty = VersionWeights.empty(features[:0], recipe)
    classes = [initial_class(empty, own, features[:2], features[:2]) for own in group_shots(shots).values()]
    ids = np.array([shot.id for shot in shots])
    groups = np.array([shot.group for shot in shots])
    records = ShotRecords(ids, groups, features, features, np.ones(len(shots), bool), groups)
    training = TrainingRecord(recipe=recipe, trained_shots=len(shots))
    return replace(with_classes(empty, [], classes), shots=records, training=training)


LARGE = shots_of(range(LARGE_PROJECT + 4))
NEW = shots_of(["new"])


@pytest.mark.parametrize(
    ("shots", "encoded", "due"),
    [
        pytest.param(LARGE + NEW, {"new"}, False, id="a new class"),
        pytest.param([*LARGE, Shot("more", "3", "")], {"3"}, True, id="a correction"),
        pytest.param([*LARGE[1:], replace(LARGE[0], label="3")], {"3"}, True, id="a move"),
        pytest.param(LARGE[3:] + NEW, {"new"}, True, id="a deletion beside a new class"),
        pytest.param(LARGE + shots_of("abcdefghijk"), set("abcdefghijk"), True, id="much growth"),
    ],
)
def test_new_shots_in_a_large_project_wait_for_no_training(shots, encoded, due):
    plan = make_plan(shots, trained_on(LARGE, Recipe()), Recipe())
    assert (plan.steps, set(plan.groups), plan.previous.training.retraining_due) == (0, encoded, due)
    assert plan.previous.shots.groups_by_id().items() <= {(shot.id, shot.group) for shot in shots}


def test_retraining_stays_due_until_a_job_has_no_new_shots():
    erased = without_shots(trained_on(LARGE, Recipe()), [LARGE[0].id])
    assert make_plan(LARGE[1:] + NEW, erased, Recipe()).previous.training.retraining_due
    assert make_plan(LARGE[1:], erased, Recipe()).previous is None
    assert make_plan(LARGE[1:], trained_on(LARGE, Recipe()), Recipe()).previous is None


def test_a_small_project_or_a_changed_recipe_trains_afresh():
    assert make_plan(LARGE[:6] + NEW, trained_on(LARGE[:6], Recipe()), Recipe()).previous is None
    assert make_plan(LARGE + NEW, trained_on(LARGE, Recipe()), Recipe(flip=False)).previous is None


def test_the_published_method_goes_on_from_the_last_top_unless_a_shot_was_removed():
    previous = trained_on(LARGE[:6], PUBLISHED)
    assert make_plan(LARGE[:6] + NEW, previous, PUBLISHED).previous is previous
    assert make_plan(LARGE[1:6] + NEW, previous, PUBLISHED).previous is None
    assert make_plan(LARGE[1:6] + NEW, without_shots(previous, [LARGE[0].id]), PUBLISHED).previous is None
