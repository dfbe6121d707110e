"""The README's path, on a real server process with the real starter base."""

import shutil
import stat

import httpx
import psutil

from helpers import Server, geoshot, photo, photos

ESPRESSO = photo("coffee")


def test_a_class_is_learnt_beside_imagenet_and_survives_a_restart_with_no_network_and_no_cache(data_dir, monkeypatch):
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
        for process, has_torch in ((psutil.Process(server.process.pid), False), (worker, True)):
            assert any("libtorch" in library.path for library in process.memory_maps()) == has_torch
    assert server.process.returncode == 0
    assert not worker.is_running()
    assert server.key not in server.log.read_text()

    shutil.rmtree(data_dir / "cache")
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
    assert f"{server.url}/admin/#key={server.key}" in printed.stderr


def test_the_starter_labels_are_unique(server):
    names = [item["name"].lower() for item in server.api.items("/classes", limit=2000)]
    assert len(set(names)) == 1000
    assert {"crane (bird)", "crane (machine)", "goldfish"} <= set(names)


def test_a_port_in_use_is_named(server, tmp_path):
    result = geoshot("serve", "--port", server.port, data_dir=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"127.0.0.1:{server.port}" in result.stderr
