import shutil

import hypothesis
import pytest

from helpers import SUBJECTS, Server, geoshot, write_classes

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def started_folder(tmp_path_factory):
    """A data folder after a real first start, with both starter bases built."""
    with Server(tmp_path_factory.mktemp("started") / "data", worker=False) as server:
        server.api.delete(f"/projects/{server.new_project('none').name}").raise_for_status()
    return server.data_dir


@pytest.fixture
def data_dir(started_folder, tmp_path):
    """For a test that needs a server of its own."""
    yield shutil.copytree(started_folder, tmp_path / "data")
    shutil.rmtree(tmp_path / "data")


@pytest.fixture(scope="session")
def server(started_folder, tmp_path_factory):
    """Shared, so each test works in a project of its own and leaves `default` as it is."""
    with Server(shutil.copytree(started_folder, tmp_path_factory.mktemp("shared") / "data")) as running:
        yield running


@pytest.fixture
def project(server):
    """With no base classes."""
    with server.new_project() as api:
        yield api
    server.api.delete(f"/projects/{api.name}")


@pytest.fixture(scope="session")
def trained_base(tmp_path_factory):
    """From `geoshot train` on the first four subjects."""
    root = tmp_path_factory.mktemp("trained")
    result = geoshot("train", write_classes(root / "classes", SUBJECTS[:4], 20), "--out", root / "four.geoshot")
    assert result.returncode == 0, result.stderr
    return root / "four.geoshot"


@pytest.fixture(scope="session")
def cache_dir(tmp_path_factory):
    """For graphs and activations, so that the tests build each once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def cuda():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA GPU")
