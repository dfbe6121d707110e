import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from onnxruntime import InferenceSession

from geoshot.model.images import decode
from helpers import Server, eventually, photo, photos

CAT = photo("cat", 9)


def version(api):
    return api.post("/predict", content=CAT).json()["version"]


def test_a_burst_is_one_run_and_later_shots_make_another(server, project):
    with server.paused_worker():
        jobs = [
            project.enrol(name, [photo(name, n)], wait=False)["job"] for name in ("cat", "rocket") for n in range(2)
        ]
    assert len({job["id"] for job in jobs}) == 1
    job = project.finished(jobs[0])
    assert (job["progress"], job["version"], version(project)) == (1, 1, 1)
    assert job["losses"][0].keys() == {"cross_entropy", "wcfc", "aws"}
    project.enrol("cat", [photo("cat", 2)])
    second, first, _ = project.items("/versions")
    assert first.items() >= {"classes_added": 2, "shots": 4, "continued": False, "active": False}.items()
    assert second.items() >= {"shots_added": 1, "changed_classes": ["cat"], "continued": False, "active": True}.items()
    assert project.get("/versions/2").json()["recall"] == {"cat": 1, "rocket": 1}
    assert project.enrol("cat", [photo("cat", 2)])["job"]["version"] == 2


def test_versions_go_live_without_dropping_a_request(project):
    project.enrol("cat", photos("cat", 5), wait=False)
    done = threading.Event()

    def predict_until_done():
        answers = []
        while not done.wait(0.2):
            answers.append(project.post("/predict", content=CAT).raise_for_status().json())
        return [*answers, project.post("/predict", content=CAT).json()]

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(predict_until_done)
        try:
            last = [project.enrol(name, photos(name, 5))["job"]["version"] for name in ("rocket", "coins")][-1]
        finally:
            done.set()
    assert {answer["results"][0]["label"] for answer in watcher.result()} == {"cat"}
    seen = [answer["version"] for answer in watcher.result()]
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == (0, last)


def test_a_damaged_shot_is_left_out_and_named_until_it_is_posted_again(server, project):
    project.enrol("cat", photos("cat", 2))
    with server.paused_worker():
        answer = project.enrol("text", photos("text", 2, 40), wait=False)
        file = server.data_dir / "files" / "shots" / answer["shots"][0]["id"]
        file.write_bytes(b"rotted")
    job = project.finished(answer["job"])
    assert job["left_out"] == [{"id": file.name, "filename": "0.jpg"}]
    assert f"0.jpg ({file.name})" in job["note"]
    assert [shot["id"] for shot in project.items("/shots", damaged=True)] == [file.name]
    assert project.labels([CAT, photo("text", 9)]) == ["cat", "text"]

    again = project.enrol("text", [photo("text", 40)])
    assert file.read_bytes() == photo("text", 40)
    assert (again["class"]["shots"], again["class"]["damaged_shots"], again["job"]["left_out"]) == (2, 0, [])
    assert project.items("/versions")[0]["shots"] == 4


def test_a_job_survives_a_killed_worker_and_shots_posted_meanwhile_are_not_lost(server, project):
    job = project.running(project.enrol("cat", photos("cat", 5, 20), wait=False)["job"])
    with server.paused_worker() as worker:
        later = project.enrol("rocket", photos("rocket", 2), wait=False)["job"]
        assert project.get(f"/jobs/{job['id']}").json()["status"] == "running"
        worker.kill()
    assert later["id"] != job["id"]
    project.finished(job), project.finished(later)
    assert project.items("/versions")[0]["shots"] == 7


def test_a_class_deleted_during_a_job_is_never_predicted_again_even_after_a_rollback(server, project):
    project.enrol("cat", photos("cat", 2))
    job = project.running(project.enrol("rocket", photos("rocket", 5, 20), wait=False)["job"])

    def candidates():
        return [entry["label"] for entry in project.predict([CAT])[0]["top"]]

    with server.paused_worker():
        deletion = project.delete("/classes/cat").json()["job"]
        assert candidates() == ["rocket"]
    project.finished(job), project.finished(deletion)
    assert [(item["number"], item["shots"]) for item in project.items("/versions")] == [(2, 5), (1, 2), (0, 0)]
    assert project.post("/versions/1/activate").json()["active"]
    assert (version(project), candidates()) == (1, [])


def test_cancelling_and_rolling_back_lose_no_shot(server, project):
    project.enrol("cat", photos("cat", 2))
    job = project.running(project.enrol("coins", photos("coins", 5, 20), wait=False)["job"])
    with server.paused_worker():
        assert project.post(f"/jobs/{job['id']}/cancel").json()["status"] == "cancelled"
        assert project.post(f"/jobs/{job['id']}/cancel").status_code == 409
        queued = project.enrol("rocket", photos("rocket", 2), wait=False)["job"]
        project.post("/versions/0/activate").raise_for_status()
    project.finished(queued, "cancelled")
    assert len(project.items("/shots", held=True)) == 9
    assert project.post("/jobs?wait=true").json()["version"] == 2
    assert project.labels([CAT, photo("coins", 9), photo("rocket", 9)]) == ["cat", "coins", "rocket"]
    assert project.items("/versions")[0].items() >= {"shots": 9, "continued": False}.items()


def test_the_published_method_with_its_prior_is_a_setting(server):
    with server.new_project("imagenet") as api:
        server.api.patch(f"/projects/{api.name}", json={"method": "published", "novel_prior": 0.8}).raise_for_status()
        api.enrol("wall", photos("brick", 2))
        assert api.items("/versions")[0]["method"] == "published"
        assert api.predict([CAT])[0]["top"][0]["probability"] == pytest.approx(0.8, abs=1e-3)


@pytest.mark.parametrize("base", ["imagenet", "trained"])
def test_an_exported_model_agrees_with_predict_under_plain_onnx_runtime(server, trained_base, base):
    with server.new_project("imagenet") as api:
        if base == "trained":
            api.put("/base", content=trained_base.read_bytes()).raise_for_status()
        api.post("/negatives", content=photo("grass")).raise_for_status()
        number = api.enrol("50% gravel", photos("gravel", 3))["job"]["version"]
        exported = api.get(f"/versions/{number}/model.onnx", params={"precision": "fp32"} if base == "trained" else {})
        images = [photo(name, 30) for name in ("gravel", "coffee", "text", "grass")]
        expected = api.predict(images)
    session = InferenceSession(exported.content, providers=["CPUExecutionProvider"])
    about = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    assert len(exported.content) < 110e6  # The anchors would add 14 MB.
    for image, served in zip(images, expected, strict=True):
        [column], [confidence], *_ = session.run(None, {"pixels": decode(image, about["preprocessing"]["size"])[None]})
        assert (about["labels"][column] if column >= 0 else None) == served["label"]
        assert confidence == pytest.approx(served["confidence"], abs=0.05)
    assert expected[0]["label"] == "50% gravel"


def test_replacing_the_base_enrols_all_shots_again_and_a_restart_keeps_it(data_dir, trained_base):
    with Server(data_dir, base="imagenet", kept_versions=2) as server:
        api = server.api
        api.enrol("wall", photos("brick", 3))
        refused = api.put("/base", files={"file": ("half.geoshot", trained_base.read_bytes()[:99_999])})
        assert "half.geoshot is truncated" in refused.json()["detail"]
        tried = api.put("/base?starter=none&dry_run=true").json()
        assert (tried["job"], len(tried["vanishing_labels"]), len(api.items("/jobs"))) == (None, 1000, 1)
        with server.paused_worker():
            api.post(f"/jobs/{api.put('/base?starter=none').json()['job']['id']}/cancel").raise_for_status()
        assert api.post("/jobs?wait=true").json()["version"] == 1
        with server.paused_worker():
            answer = api.put("/base", files={"file": ("four.geoshot", trained_base.read_bytes())}).json()
            assert (api.get("/base").json()["name"], api.labels([photo("coffee")])) == ("imagenet", ["espresso"])
        assert (len(answer["vanishing_labels"]), answer["base"]["classes"]) == (1000, 4)
        api.finished(answer["job"])
        assert api.labels([photo("coffee", 50), photo("brick", 9), photo("text")]) == ["coffee", "wall", None]
        assert api.items("/versions")[0]["anchors_changed"] == 0
        api.post("/versions/1/activate").raise_for_status()
        assert api.labels([photo("coffee"), photo("brick", 9)]) == ["espresso", "wall"]
        api.post("/versions/2/activate").raise_for_status()
        api.enrol("wall", [photo("brick", 3)])
        assert api.post("/versions/1/activate").status_code == 410
        eventually(lambda: len(list((data_dir / "files" / "versions").iterdir())) == 2)
    with Server(data_dir, base="imagenet", worker=False) as server:
        assert server.api.get("/base").json()["name"] == "four.geoshot"
    with Server(data_dir, base="none") as server:
        eventually(lambda: server.api.get("/base").json()["name"] == "none")
        assert server.api.labels([photo("brick", 9)]) == ["wall"]
