import zipfile

from geoshot.model.catalogue.contents import ReadOptions
from geoshot.training.data.datasets import load_dataset, load_unlabelled, read_file
from helpers import photo, write_classes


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
    assert "empty has no images" in notes
    assert "cat/broken.jpg is a damaged" in notes
    assert "gone.jpg cannot be read" in notes
    assert "cat/1.jpg, coffee/stray.jpg" in notes


def test_a_photo_that_is_in_two_splits_stays_a_training_photo(tmp_path):
    write_classes(tmp_path / "test", ["cat", "coffee"], 2)
    write_classes(tmp_path / "train", ["cat", "coffee"], 1)
    data = load_dataset(tmp_path)
    assert [shot.id for shot in data.test] == [str(tmp_path / f"test/{name}/1.jpg") for name in ("cat", "coffee")]
    assert len(data.train) == 2
    assert load_dataset(tmp_path, with_test=False).test == []


def test_shots_in_a_zip_from_a_chinese_windows_can_be_read_again(tmp_path):
    path = tmp_path / "photos.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("XXXX/1.jpg", photo("coffee"))
        archive.writestr("cat/1.jpg", photo("cat"))
    path.write_bytes(path.read_bytes().replace(b"XXXX/", "牛奶/".encode("gbk")))
    shots = load_dataset(path, ReadOptions(encoding="gbk")).train
    assert {shot.label: read_file(shot, "gbk") for shot in shots} == {"牛奶": photo("coffee"), "cat": photo("cat")}
    assert [shot.label for shot in load_unlabelled(path, "gbk")] == [None, None]
