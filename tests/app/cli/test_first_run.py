"""The README's path, on a real server process with the real starter base."""

import stat

import httpx
import psutil
import pytest

from helpers import Server, geoshot, photo, photos

ESPRESSO = photo("coffee")


def has_torch(process):
    return any("libtorch" in library.path for library in process.memory_maps())


@pytest.mark.slow
def test_a_first_start_learns_a_class_beside_imagenet_and_restarts_with_no_network(tmp_path, monkeypatch):
    data_dir = tmp_path / "data"
    with Server(data_dir) as server:
        api = server.api
        assert api.labels([ESPRESSO]) == ["espresso"]
        before = api.predict([ESPRESSO, photo("brick", 9)], stream="base", top_k=100)
        answer = api.enrol("garden wall", photos("brick", 5), wait=False)
        assert answer["class"].items() >= {"name": "garden wall", "kind": "novel", "shots": 5}.items()
        assert api.labels([photo("brick", 9)]) == ["garden wall"]
        assert api.finished(answer["job"])["version"] == 1
        assert api.predict([ESPRESSO, photo("brick", 9)], stream="base", top_k=100) == before
        learnt = api.predict([ESPRESSO, photo("brick", 9)])
        assert [result["label"] for result in learnt] == ["espresso", "garden wall"]
        worker = server.worker()
        assert has_torch(worker)
        assert not has_torch(psutil.Process(server.process.pid))
    assert server.process.returncode == 0
    assert not worker.is_running()
    assert server.key not in server.log.read_text()

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(data_dir / "no hub cache"))
    with Server(data_dir, worker=False) as restarted:
        assert restarted.api.predict([ESPRESSO, photo("brick", 9)]) == learnt


def test_health_and_the_log_name_the_device_that_serves(server):
    ready = httpx.get(f"{server.url}/health/ready", trust_env=False).json()
    assert (ready["device"], ready["precision"]) in (("cpu", "int8"), ("cuda", "fp16"))
    assert f"on {ready['device']} in {ready['precision']}" in server.log.read_text()


def test_the_admin_key_is_for_its_owner_alone(server):
    assert stat.S_IMODE((server.data_dir / "admin-key").stat().st_mode) == 0o600
    printed = server.cli("key")
    assert printed.stdout == f"{server.key}\n"
    assert f"{server.url}/admin/#key=once_" in printed.stderr
    assert server.key not in printed.stderr


def test_the_starter_labels_are_unique(server):
    names = [item["name"].lower() for item in server.api.items("/classes", limit=2000)]
    assert len(set(names)) == 1000
    assert {"crane (bird)", "crane (machine)", "goldfish"} <= set(names)


def test_a_port_in_use_is_named(server, tmp_path):
    result = geoshot("serve", "--port", server.port, data_dir=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"127.0.0.1:{server.port}" in result.stderr
