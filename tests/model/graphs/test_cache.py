import pytest

from geoshot.model.graphs.cache import Report, read_graphs, write_graphs

REPORT = Report(precision="int8", agreement=0.99, image_size=224, top_weights=["centre"])


@pytest.mark.parametrize("name", ["trunk.onnx", "top.onnx", "report.json"])
def test_damaged_or_missing_graphs_are_not_read(tmp_path, name):
    written = write_graphs(tmp_path, b"trunk 224", b"top 224", REPORT)
    assert read_graphs(tmp_path) == written
    file = tmp_path / name
    file.write_bytes(file.read_bytes().replace(b"224", b"324"))
    assert read_graphs(tmp_path) is None
    file.unlink()
    assert read_graphs(tmp_path) is None
