from dataclasses import replace

import numpy as np
from safetensors.numpy import load, save

from geoshot.model.scoring.erasure import without_shots
from geoshot.model.scoring.initial import group_shots, initial_class, with_classes
from geoshot.model.vectors import unit
from geoshot.model.version import Recipe, Shot, ShotRecords, TrainingRecord, VersionWeights

WIDTH = 16
SHOTS = [Shot(f"{name}{number}", name, "") for name in ("oat", "soy", "rice") for number in range(3)]
SHOTS.append(Shot("negative", None, ""))


def features(shots, top):
    """Made up, and the same for a shot whichever version it is in."""
    rows = [np.random.default_rng([top, SHOTS.index(shot)]).normal(size=WIDTH) for shot in shots]
    return unit(np.array(rows)).astype(np.float16)


def version_of(shots):
    version = VersionWeights.empty(np.zeros((0, WIDTH), np.float32), Recipe(flip=True))
    version = replace(version, directions=0.7 * np.eye(WIDTH, 2, dtype=np.float32), top={"centre": np.ones(WIDTH)})
    classes = [
        initial_class(version, own, features(own, 0).astype(np.float32), features(own, 1).astype(np.float32))
        for own in group_shots(shots).values()
    ]
    records = ShotRecords(
        ids=np.array([shot.id for shot in shots]),
        groups=np.array([shot.group for shot in shots]),
        before=features(shots, 0),
        after=features(shots, 1),
        tested=np.array([shot.label is not None for shot in shots]),
        taken_for=np.array([{"oat1": "rice", "oat2": "soy"}.get(shot.id, shot.label or "") for shot in shots]),
    )
    return replace(with_classes(version, [], classes), shots=records)


def test_the_classes_are_as_if_the_erased_shots_had_never_been_posted():
    erased = {"oat0", "soy0", "soy1", "rice0", "rice1", "rice2"}
    whole = version_of(SHOTS)
    result = without_shots(whole, erased)
    expected = version_of([shot for shot in SHOTS if shot.id not in erased])
    np.testing.assert_equal(vars(result.classes), vars(expected.classes))
    assert result.shots.ids.tolist() == ["oat1", "oat2", "soy2", "negative"]
    assert result.shots.taken_for.tolist() == ["", "soy", "", ""]
    assert result.shots.tested.tolist() == [True, True, False, False]
    assert result.training.retraining_due
    assert whole.to_bytes() == version_of(SHOTS).to_bytes()


def test_erasing_a_part_of_a_class_leaves_the_given_version_as_it_was():
    whole = version_of(SHOTS)
    assert without_shots(whole, ["oat0"]).classes.shots.tolist() == [2, 3, 3, 1]
    assert whole.to_bytes() == version_of(SHOTS).to_bytes()


def test_a_version_without_the_shots_stays_and_one_of_nothing_else_becomes_empty():
    whole = version_of(SHOTS)
    assert without_shots(whole, ["another"]) is whole
    empty = without_shots(whole, [shot.id for shot in SHOTS])
    assert empty.to_bytes() == VersionWeights.empty(whole.held_out, Recipe(flip=True)).to_bytes()


def test_a_file_of_format_1_loses_the_names_and_the_features():
    tensors = load(version_of(SHOTS).to_bytes())
    tensors["fit"] = np.frombuffer(b'{"format": 1, "recipe": {"flip": true}, "generation": 2, "drift": 0.1}', np.uint8)
    tensors["classes.rival"] = np.zeros(4, np.float32)
    data = without_shots(VersionWeights.from_bytes(save(tensors)), {"rice0", "rice1", "rice2"}).to_bytes()
    traces = [b"rice", features(SHOTS[6:7], 0).tobytes(), tensors["classes.weights"][2].tobytes()]
    assert [trace in save(tensors) for trace in traces] == [True] * 3
    assert [trace in data for trace in traces] == [False] * 3
    assert VersionWeights.from_bytes(data).training == TrainingRecord(recipe=Recipe(flip=True), retraining_due=True)
