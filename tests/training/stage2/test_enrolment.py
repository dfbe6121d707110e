import hashlib
from dataclasses import replace

import numpy as np
import pytest

from geoshot.app.cli.offline.bases import open_base
from geoshot.app.settings import Settings
from geoshot.model.scoring.fitting import make_scorer
from geoshot.model.scoring.initial import group_shots
from geoshot.model.version import Recipe, Shot, VersionWeights
from geoshot.training.evaluation.measuring import TestSet as Photos
from geoshot.training.optimise import Rates
from geoshot.training.progress import no_progress
from geoshot.training.stage2 import plan, trainer
from geoshot.training.stage2.mirrors import mirror_classes
from geoshot.training.stage2.quality import anchors_changed, passes_check, recall_by_class
from geoshot.training.stage2.reporting import Reporter
from helpers import SUBJECTS, arrow, photo

# On some CPUs a top's last digits depend on which views were read together.
ROUNDING = 1e-4


@pytest.fixture(scope="module")
def shots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shots")

    def make(subject, count, start=0, label=...):
        made = []
        for number in range(start, start + count):
            (path := folder / f"{subject}{number}.jpg").write_bytes(
                data := (arrow if subject in ("left", "right") else photo)(subject, number)
            )
            made.append(Shot(str(path), subject if label is ... else label, hashlib.sha256(data).hexdigest()))
        return made

    return make


@pytest.fixture(scope="module")
def trained(trained_base, cache_dir):
    with open_base(Settings(device="cpu"), str(trained_base), cache_dir) as opened:
        yield opened


@pytest.fixture(scope="module")
def no_base(cache_dir):
    with open_base(Settings(device="cpu", backbone="vit-s"), "none", cache_dir) as opened:
        yield opened


def measure(opened, novel, enrolled, images):
    return Photos(opened[0], opened[1].encoder, images).measure(novel, enrolled)


def same(first, second, within=0):
    return all(np.allclose(array, second.top[name], rtol=0, atol=within) for name, array in first.top.items())


def test_a_run_trains_a_copy_with_all_its_losses_and_keeps_the_base_classes(trained, shots):
    (base, enroller), curves = trained, []
    enrolled = shots("brick", 5) + shots("coins", 5)
    outcome = enroller.enrol(enrolled, None, Recipe(), on_losses=curves.append)
    assert outcome.fine_tuned
    assert curves[0].keys() == {"cross_entropy", "wcfc", "aws", "anchor"}
    assert sum(curves[-1].values()) < sum(curves[0].values())
    assert not np.array_equal(outcome.novel.top["body.key"], base.arrays("top")["body.key"])
    assert np.array_equal(enroller.top.body.key.detach(), base.arrays("top")["body.key"])
    assert (outcome.anchors_changed, recall_by_class(outcome.novel)) == (0, {"brick": 1, "coins": 1})
    images = [shot for subject in (*SUBJECTS[:4], "brick", "coins") for shot in shots(subject, 2, 50)]
    metrics = measure(
        trained, VersionWeights.from_bytes(outcome.novel.to_bytes()), enrolled, images + shots("text", 2, 50, None)
    )
    assert (metrics["base"], metrics["recall"], metrics["unrelated_null"]) == (1, 1, 1)


def test_centring_and_then_fine_tuning_each_set_new_photos_further_apart(no_base, shots):
    base, enroller = no_base
    enrolled = shots("brick", 5) + shots("gravel", 5)
    tests = Photos(base, enroller.encoder, shots("brick", 2, 50) + shots("gravel", 2, 50))

    def mean_lead(features, weights):
        """Of the right class's cosine over the other's."""
        return np.mean(features @ (weights[0] - weights[1]) * [1, 1, -1, -1])

    untrained = enroller.enrol(enrolled, None, Recipe(), tuning=trainer.Tuning(rates=Rates(top=0, head=0))).novel
    tuned = enroller.enrol(enrolled, None, Recipe()).novel
    plain = mean_lead(tests.base_features, tests.without_fine_tuning(enrolled, Recipe()).classes.weights)
    before = mean_lead(tests.novel_features(untrained), untrained.classes.weights)
    after = mean_lead(tests.novel_features(tuned), tuned.classes.weights)
    assert before > plain + 0.2
    assert after > before + 0.02


def test_a_version_depends_on_the_shots_and_not_on_how_they_came(no_base, shots):
    enroller, first = no_base[1], shots("brick", 5) + shots("coins", 4)
    before = enroller.enrol(first, None, Recipe()).novel
    more = enroller.enrol(first + shots("coins", 1, 4), before, Recipe()).novel
    assert not same(more, before, within=ROUNDING)
    assert same(more, enroller.enrol(first + shots("coins", 1, 4), None, Recipe()).novel)
    assert same(enroller.enrol(first, more, Recipe()).novel, before, within=ROUNDING)


def test_the_published_method_goes_on_from_the_last_top_unless_a_shot_was_removed(no_base, shots):
    enroller, recipe, first = no_base[1], Recipe(method="published"), shots("brick", 2) + shots("coins", 2)
    more = enroller.enrol(first + shots("coins", 1, 4), enroller.enrol(first, None, recipe).novel, recipe)
    assert more.continued
    assert not same(more.novel, enroller.enrol(first + shots("coins", 1, 4), None, recipe).novel, within=ROUNDING)
    assert not enroller.enrol(first, more.novel, recipe).continued


def test_the_check_notices_one_class_whose_weight_is_wrong(no_base, shots):
    enroller = no_base[1]
    good = enroller.enrol(shots("brick", 30) + shots("coins", 30) + shots("text", 1), None, Recipe()).novel
    weights = good.classes.weights * np.array([[1], [1], [-1]], np.float32)
    spoilt = replace(good, classes=replace(good.classes, weights=weights))
    assert passes_check(enroller.base_classes, good, good, Reporter(no_progress))
    assert not passes_check(enroller.base_classes, spoilt, good, Reporter(no_progress))


def test_mirror_classes_are_found_among_others_and_told_apart_unless_flip_is_set(no_base, shots):
    enroller = no_base[1]
    enrolled = [shot for name in ("left", "cat", "right", "coffee") for shot in shots(name, 5)]
    assert mirror_classes(group_shots(enrolled), enroller.encoder, enroller.top).keys() == {"left", "right"}
    images = shots("left", 10, 50) + shots("right", 10, 50)
    learnt, forced = (enroller.enrol(enrolled, None, Recipe(flip=flip)).novel for flip in (None, True))
    assert measure(no_base, learnt, enrolled, images)["novel"] >= 0.95
    assert measure(no_base, forced, enrolled, images)["novel"] < 0.8


@pytest.mark.parametrize("rate", [3.0, float("inf")])
def test_a_run_that_goes_wrong_gives_the_initial_weights(trained, shots, monkeypatch, rate):
    monkeypatch.setattr(trainer, "_RATE", rate)
    enrolled = shots("brick", 5) + shots("coins", 5)
    outcome = trained[1].enrol(enrolled, None, Recipe())
    assert not outcome.fine_tuned
    assert measure(trained, outcome.novel, enrolled, shots("brick", 2, 50) + shots("cat", 2, 50))["harmonic_mean"] == 1


def test_one_shot_of_one_class_with_no_base_does_not_claim_everything(no_base, shots):
    enrolled = shots("cat", 1)
    others = [shot for subject in ("coffee", "brick", "rocket") for shot in shots(subject, 2, 50)]
    metrics = measure(no_base, no_base[1].enrol(enrolled, None, Recipe()).novel, enrolled, shots("cat", 2, 50) + others)
    assert (metrics["recall"], metrics["false_claims"]) == (1, 0)


def test_a_class_that_copies_a_base_class_takes_no_more_than_its_budget(trained, shots):
    base = trained[1].base_classes
    novel = trained[1].enrol(shots("cat", 5, 50, "copycat"), None, Recipe()).novel
    uncapped = novel.held_out @ novel.classes.weights[0] + 0.05 > (base.held_out @ base.weights.T).max(1)
    assert anchors_changed(base, novel) == 0 < uncapped.mean()


def test_shots_under_a_base_label_cost_the_other_classes_nothing(trained, shots):
    enroller, names = trained[1], {"twin": "Cat", "brick": "brick"}
    outcome = enroller.enrol(shots("brick", 5) + shots("cat", 5, 50, "twin"), None, Recipe(), names=names)
    assert (outcome.anchors_changed, recall_by_class(outcome.novel)) == (0, {"brick": 1, "twin": 1})
    as_namesake = make_scorer(enroller.base_classes.with_names(names), outcome.novel)
    as_rival = make_scorer(enroller.base_classes, outcome.novel)
    assert as_namesake.border.head_start > as_rival.border.head_start


def test_a_project_of_negatives_alone_has_a_version(no_base, shots):
    novel = no_base[1].enrol(shots("text", 2, label=None), None, Recipe()).novel
    assert (novel.classes.negative.tolist(), recall_by_class(novel)) == ([True, True], {})


def test_the_published_method_uses_no_anchor_and_no_calibration(trained, shots):
    curves = []
    novel = trained[1].enrol(shots("brick", 5), None, Recipe(method="published"), on_losses=curves.append).novel
    assert curves[0].keys() == {"cross_entropy", "wcfc", "aws"}
    result = make_scorer(trained[1].base_classes, novel).score(trained[1].base_classes.held_out, novel.held_out)
    np.testing.assert_allclose(result.scores, result.cosines, atol=1e-6)


def test_a_published_weight_starts_as_the_sum_of_twenty_unit_features(trained, shots, monkeypatch):
    starts = []
    monkeypatch.setattr(trainer, "optimise", lambda top, head, *_: starts.append(head[0].detach()))
    trained[1].enrol(shots("brick", 5), None, Recipe(method="published"))
    assert 10 < starts[0].norm() <= 20


def test_the_papers_ablations_turn_losses_off_skip_training_and_draw_their_queries(trained, shots):
    (base, enroller), curves, enrolled = trained, [], shots("brick", 5) + shots("coins", 5)
    published, tuning = Recipe(method="published"), trainer.Tuning(cross_entropy=0, wcfc=0, margin=-1)
    enroller.enrol(enrolled, None, published, on_losses=curves.append, tuning=tuning)
    assert curves[0]["cross_entropy"] == curves[0]["wcfc"] == 0 != curves[0]["aws"]
    images = [shot for subject in ("cat", "brick", "coins", "text") for shot in shots(subject, 2, 50)]
    tests = Photos(base, enroller.encoder, enrolled + images + shots("cat", 1, 52))
    asked = tests.sample(enrolled, 2, np.random.default_rng(0))
    assert asked.truth.tolist() == ["brick", "brick", "cat", "cat", "coins", "coins"]
    assert not set(asked.digests) & {shot.digest for shot in enrolled}
    initial = tests.without_fine_tuning(enrolled, published)
    assert (initial.top, asked.measure(initial, enrolled)["both_top1"]) == ({}, 1)


def test_a_large_project_keeps_its_top_for_new_shots_and_retrains_in_a_later_job(no_base, shots, monkeypatch):
    monkeypatch.setattr(plan, "LARGE_PROJECT", 4)
    monkeypatch.setattr(plan, "VIEWS_PER_CLASS", 3)
    enroller, old = no_base[1], [shot for subject in SUBJECTS[:8] for shot in shots(subject, 3)]
    before = enroller.enrol(old, None, Recipe()).novel
    after = enroller.enrol(enrolled := old + shots("text", 2), before, Recipe()).novel
    assert same(after, before)
    assert sorted(after.shots.ids) == sorted(shot.id for shot in enrolled)
    assert recall_by_class(after).keys() == {*SUBJECTS[:8], "text"}
    assert measure(no_base, after, enrolled, [shots(name, 1, 50)[0] for name in after.classes.ids])["novel"] == 1
    assert not after.training.retraining_due

    moved = replace(enrolled[3], label=SUBJECTS[0])
    changed = [moved, *enrolled[:3], *enrolled[4:-2]]
    corrected = enroller.enrol(changed, after, Recipe()).novel
    assert same(corrected, before)
    assert corrected.shots.groups_by_id() == {shot.id: shot.group for shot in changed}
    assert corrected.classes.ids.repeat(corrected.classes.shots).tolist() == corrected.shots.groups.tolist()
    assert corrected.training.retraining_due

    retrained = enroller.enrol(changed, corrected, Recipe()).novel
    assert not same(retrained, before, within=ROUNDING)
    assert not retrained.training.retraining_due


def test_on_cuda_a_run_learns_the_same_classes(cuda, trained_base, shots, cache_dir):
    with open_base(Settings(device="cuda"), str(trained_base), cache_dir) as opened:
        outcome = opened[1].enrol(enrolled := shots("brick", 5) + shots("coins", 5), None, Recipe())
        images = [shot for subject in ("cat", "brick", "coins") for shot in shots(subject, 2, 50)]
        assert (opened[1].device.type, outcome.fine_tuned) == ("cuda", True)
        assert measure(opened, outcome.novel, enrolled, images)["harmonic_mean"] == 1
