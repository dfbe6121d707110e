"""Shared fixtures. They import the server's code and libraries only when used, as the CUDA tests run without them."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import hypothesis
import pytest

from helpers import SUBJECTS, Server, geoshot, program, write_classes
from kept import kept
from stack import write_tiny_base

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Tests run side by side, and threads that spin while they wait would take each other's cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

_SLOW_FIXTURES = {"started_folder", "trained_base", "cache_dir", "postgres", "s3"}


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by these marks.
def pytest_collection_modifyitems(items):
    for item in items:
        if _SLOW_FIXTURES & set(item.fixturenames) or _runs_on_postgresql(item):
            item.add_marker(pytest.mark.slow)


def _runs_on_postgresql(item):
    return hasattr(item, "callspec") and item.callspec.params.get("backend") == "postgresql"


@pytest.fixture(scope="session")
def started_folder(cache_dir):
    """A data folder after a first start, with both starter bases built. Copy it before you change it."""

    def start(folder):
        with Server(folder / "data", worker=False) as server:
            server.api.delete(f"/projects/{server.new_project('none').name}").raise_for_status()
        for graphs in (folder / "data/cache").glob("*/report.json"):
            with suppress(FileExistsError):
                shutil.copytree(graphs.parent, cache_dir / graphs.parent.name)

    return kept("started", start) / "data"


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
def trained_base(cache_dir):
    """From `geoshot train` on the first four subjects, which lie in `classes` beside it."""

    def train(folder):
        classes = write_classes(folder / "classes", SUBJECTS[:4], 20)
        # On the starter's trunk, so that it shares its graphs with the test servers.
        options = ["--backbone", "vit-s", "--cache-dir", cache_dir]
        result = geoshot("train", classes, "--out", folder / "four.geoshot", *options)
        assert result.returncode == 0, result.stderr

    return kept("trained", train) / "four.geoshot"


@pytest.fixture(scope="session")
def cache_dir():
    """For graphs and activations, so that each is built once. Tests may add to it, and must not count on it empty."""
    return kept("cache", lambda folder: None)


@pytest.fixture(scope="session")
def proposer_cache(cache_dir):
    """Holds the graph that /detect needs. Copy it into a data folder's cache, or the server builds its own."""

    def build(folder):
        from geoshot.app.process.builder import run_builder
        from geoshot.app.settings import Settings

        run_builder(Settings(data_dir=folder), "proposer", device="cpu")

    return kept("proposer", build) / "cache"


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    from backends import Postgres

    program("postgres")
    log = tmp_path_factory.mktemp("postgres") / "log"
    # Not under pytest's folder, which is closed to the account that the server runs as.
    memory = "/dev/shm" if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 2e9 else None
    with tempfile.TemporaryDirectory(dir=memory) as folder, Postgres(Path(folder), log) as running:
        yield running.wait()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    from backends import S3

    program("weed")
    folder = tmp_path_factory.mktemp("s3")
    with S3(folder, folder / "log") as running:
        yield running.wait()


@pytest.fixture(scope="session", autouse=True)
def s3_in_good_time(request):
    """The S3 server takes no write in its first seconds. Starting it early lets them pass during other tests."""
    if shutil.which("weed") and any(map(_runs_on_postgresql, request.session.items)):
        request.getfixturevalue("s3")


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request, monkeypatch):
    """Gives the settings of a new, empty deployment at each call: SQLite and a folder, or PostgreSQL and S3."""
    if request.param == "sqlite":
        return dict
    bucket = request.getfixturevalue("s3")
    database = request.getfixturevalue("postgres")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in bucket.variables.items():
        monkeypatch.setenv(name, value)
    return lambda: {"database_url": database.new_database(), "storage_url": bucket.new_prefix()}


@pytest.fixture(scope="session")
def tiny_base():
    """A base file that is quick to run, with its graphs in `cache` beside it."""
    return kept("tiny", lambda folder: write_tiny_base(folder / "tiny.geoshot")) / "tiny.geoshot"


@pytest.fixture
def store(backend, tiny_base, tmp_path):
    """With a default project on the tiny base, and no server or worker."""
    import torch

    from geoshot.app.projects.bases import keep_base
    from geoshot.app.projects.lifecycle import DEFAULT, create_project
    from geoshot.app.settings import Settings
    from geoshot.app.store.store import Store
    from geoshot.app.store.tables import BaseRow

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # At this size, threads only wait for each other.
    opened = Store.open(Settings(data_dir=tmp_path / "data", device="cpu", **backend()))
    shutil.copytree(tiny_base.with_name("cache"), opened.settings.cache_dir, dirs_exist_ok=True)
    create_project(opened, DEFAULT, keep_base(opened, tiny_base, BaseRow(name="tiny")))
    yield opened
    opened.database.engine.dispose()
    torch.set_num_threads(threads)


@pytest.fixture
def failing_gpu(monkeypatch):
    """A GPU that passes the probe and then fails on the real network, as ONNX Runtime does where there is none."""
    import torch

    if torch.cuda.is_available():
        pytest.skip("the GPU works")
    monkeypatch.setattr("geoshot.model.graphs.devices._has_gpu", lambda: True)
    monkeypatch.setattr("geoshot.model.graphs.devices._try_gpu", lambda: None)


@pytest.fixture
def cuda():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA GPU")
