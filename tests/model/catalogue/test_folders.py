from pathlib import PurePosixPath

import pytest

from geoshot.model.catalogue.folders import sort_into_classes
from geoshot.model.errors import InputError
from geoshot.training.data.datasets import load_dataset
from helpers import photo, write_classes


def classes(*paths):
    return {
        str(entry.path): (entry.label, entry.split) for entry in sort_into_classes(map(PurePosixPath, paths)).entries
    }


def test_clutter_is_passed_over_in_silence():
    clutter = [".DS_Store", "a/Thumbs.db", "__MACOSX/a/._1.jpg", "a/.hidden.jpg", "README.md", "a/README", ".git/x/y"]
    listing = sort_into_classes(map(PurePosixPath, [*clutter, "a/1.JPG", "b/no extension"]))
    assert [entry.label for entry in listing.entries] == ["a", "b"]
    assert listing.notes == []


def test_sub_folders_belong_to_their_class():
    assert classes("a/monday/1.jpg", "a/2.jpg", "b/x/y/3.jpg") == {
        "a/monday/1.jpg": ("a", None),
        "a/2.jpg": ("a", None),
        "b/x/y/3.jpg": ("b", None),
    }


def test_wrapping_folders_are_looked_through():
    assert [*classes("My data/v2/a/1.jpg", "My data/v2/b/1.jpg", "My data/README.txt").values()] == [
        ("a", None),
        ("b", None),
    ]


def test_one_class_alone_is_no_wrapping_folder():
    assert [*classes("a/1.jpg", "a/2.jpg").values()] == [("a", None)] * 2
    assert [*classes("a/1.jpg", "a/more/2.jpg").values()] == [("a", None)] * 2


def test_splits_are_recognised():
    found = classes("set/Train/a/1.jpg", "set/valid/A/2.jpg", "set/test/b/3.jpg")
    assert sorted(found.values()) == [("a", "train"), ("a", "val"), ("b", "test")]
    assert [*classes("train/a/1.jpg").values()] == [("a", "train")]


def test_a_class_may_be_called_train_or_license():
    found = classes("train/1.jpg", "car/old/1.jpg", "license/1.jpg")
    assert sorted(found.values()) == [("car", None), ("license", None), ("train", None)]


def test_an_image_outside_any_class_is_reported():
    assert "'loose.jpg' was skipped" in sort_into_classes(map(PurePosixPath, ["loose.jpg", "a/1.jpg"])).notes[0]


def test_what_cannot_be_used_is_left_out_and_reported(tmp_path):
    write_classes(tmp_path, ["cat", "coffee"], 2)
    (tmp_path / "empty").mkdir()
    (tmp_path / "cat" / "broken.jpg").write_bytes(photo("cat")[:3000])
    (tmp_path / "cat" / "copy.jpg").write_bytes(photo("cat", 0))
    (tmp_path / "coffee" / "stray.jpg").write_bytes(photo("cat", 1))
    (tmp_path / "coffee" / "gone.jpg").symlink_to(tmp_path / "nowhere")
    (tmp_path / "coffee" / "circle").symlink_to(tmp_path)
    data = load_dataset(tmp_path)
    assert [shot.label for shot in data.train] == ["cat"] * 2 + ["coffee"] * 3
    notes = "\n".join(data.notes)
    for expected in (
        "empty has no images",
        "cat/broken.jpg is a damaged",
        "gone.jpg cannot be read",
        "cat/1.jpg, coffee/stray.jpg",
    ):
        assert expected in notes


def test_a_folder_without_classes_says_what_is_expected(tmp_path):
    (tmp_path / "1.jpg").write_bytes(photo("cat"))
    with pytest.raises(InputError, match="sub-folder"):
        load_dataset(tmp_path)
