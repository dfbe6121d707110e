import json
import shutil

import pytest

from geoshot.model.base import read_base, write_base
from helpers import SUBJECTS, write_classes

EPISODES = ["--classes", 2, "--shots", 2, "--episodes", 2]
NEW_CLASSES = SUBJECTS[7:]


@pytest.fixture
def evaluate(run, tmp_path):
    """Gives what the command printed, and its one case."""

    def run_evaluate(folder, base, *options):
        printed = run("evaluate", folder, "--base", base, *EPISODES, "--json", tmp_path / "out.json", *options)
        [case] = json.loads((tmp_path / "out.json").read_text())["cases"]
        return printed, case

    return run_evaluate


def write_split(folder, subjects, first, count):
    """The photos from number `first` on. The trained base has seen those below 20 of its four subjects."""
    write_classes(folder, subjects, first + count)
    for path in list(folder.glob("*/*.jpg")):
        if int(path.stem) < first:
            path.unlink()
    return folder


def test_evaluate_reports_a_table_and_the_same_json_for_the_same_seed(evaluate, trained_base, tmp_path):
    write_split(tmp_path / "data/train", NEW_CLASSES, 0, 2)
    write_split(tmp_path / "data/test", [*SUBJECTS[:2], *NEW_CLASSES], 20, 3)
    printed, case = evaluate(tmp_path / "data", trained_base)
    assert evaluate(tmp_path / "data", trained_base)[1] == case
    assert "Harmonic mean" in printed
    assert "Novel, top-1" in printed
    assert "Left out" not in printed
    for name in ("base", "novel", "joint", "harmonic_mean", "auroc", "novel_alone_top1", "both_top1"):
        assert case[name]["mean"] > 0.9, name
    assert case["joint"]["interval"] is not None


def test_wrong_labels_show_as_wrong_answers(evaluate, trained_base, tmp_path):
    write_split(tmp_path / "data/train", NEW_CLASSES[:2], 0, 2)
    tests = write_split(tmp_path / "data/test", [*SUBJECTS[:2], *NEW_CLASSES[:2]], 20, 3)
    (tests / SUBJECTS[0]).rename(tests / SUBJECTS[2])
    shutil.rmtree(tests / NEW_CLASSES[1])
    (tests / NEW_CLASSES[0]).rename(tests / NEW_CLASSES[1])
    _, case = evaluate(tmp_path / "data", trained_base, "--no-fine-tune")
    assert [case[name]["mean"] for name in ("base", "novel", "harmonic_mean")] == [0.5, 0, 0]
    assert case["joint"]["mean"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("split", ["val", "test"])
def test_images_that_the_base_was_trained_or_chosen_on_are_left_out(evaluate, trained_base, tmp_path, split):
    write_split(tmp_path / "data/train", NEW_CLASSES, 0, 2)
    tests = write_split(tmp_path / "data" / split, NEW_CLASSES, 20, 2)
    # Under another class's name, so that each would count as a mistake. The base has seen all but the last two.
    write_classes(tmp_path / "seen", SUBJECTS[:1], 20).joinpath(SUBJECTS[0]).rename(tests / SUBJECTS[1])
    write_split(tmp_path / "fresh", SUBJECTS[2:3], 20, 2).joinpath(SUBJECTS[2]).rename(tests / SUBJECTS[2])
    printed, case = evaluate(tmp_path / "data", trained_base, "--no-fine-tune")
    assert "Left out 20 of 28 test images, as the base was trained or chosen on them" in printed
    assert case["base"]["mean"] == 1


def test_a_test_folder_that_the_base_was_trained_on_is_refused(run, trained_base, tmp_path):
    shots = write_classes(tmp_path / "shots", NEW_CLASSES, 2)
    printed = run("evaluate", shots, "--test", trained_base.with_name("classes"), "--base", trained_base, fails=True)
    assert "No test images are left, as the base was trained or chosen on them" in printed


def test_a_base_with_no_record_of_its_images_is_tested_only_on_a_test_split(evaluate, trained_base, tmp_path):
    base = read_base(trained_base)
    groups = {group: base.arrays(group) for group in ("trunk", "top", "head", "anchors")}
    old = write_base(tmp_path / "old.geoshot", base.header, **groups).path
    write_split(tmp_path / "data/train", NEW_CLASSES, 0, 2)
    val = write_split(tmp_path / "data/val", [SUBJECTS[2], *NEW_CLASSES], 20, 2)
    printed, case = evaluate(tmp_path / "data", old, "--no-fine-tune")
    assert "Left out 2 of 8 test images, as this base is from an earlier release" in printed
    assert "base" not in case
    val.rename(val.with_name("test"))
    _, case = evaluate(tmp_path / "data", old, "--no-fine-tune")
    assert case["base"]["mean"] == 1
