import re

import httpx
import pytest

from helpers import Api, eventually, photo, photos

PUBLIC = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}


def key_for(server, project, scope):
    return server.api.post("/keys", json={"project": project.name, "scope": scope, "name": scope}).json()


def operations(server):
    for path, methods in server.api.get("/openapi.json").json()["paths"].items():
        yield from ((method, path, re.sub(r"\{\w+\}", "1", path)) for method in methods)


def test_every_route_but_health_needs_a_key(server):
    for key in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": "geoshot=admin.9999999999.0"}):
        with httpx.Client(base_url=server.url, headers=key, trust_env=False) as stranger:
            for method, path, url in operations(server):
                assert stranger.request(method, url).status_code == (200 if path in PUBLIC else 401), path


@pytest.mark.parametrize("scope", ["predict", "enrol"])
def test_a_key_does_only_what_its_scope_allows(server, scope):
    allowed = {"post /predict", "post /embed", "post /detect", "get /me", *(f"get {path}" for path in PUBLIC)}
    allowed |= {f"{method} {path}" for method, path, _ in operations(server) if path.startswith("/v2")}
    if scope == "enrol":
        allowed |= {
            f"post /{path}" for path in ("classes/{name}/shots", "negatives", "import", "explain", "review/{id}")
        }
        allowed |= {
            "post /tests",
            "post /classes/{name}/tests",
            "post /jobs",
            "post /review",
            "post /corrections",
            "post /undo",
            "get /projects",
        }
        for_admins = ("/export", "/keys", "/status", "/metrics", "/versions/{number}/model.onnx", "/projects/{project}")
        allowed |= {
            f"get {path}" for method, path, _ in operations(server) if method == "get" and path not in for_admins
        }
    with server.new_project() as project:
        secret = key_for(server, project, scope)["key"]
    bodies = {"post /projects": {"name": "x"}, "post /keys": {"scope": "admin"}}
    with Api(server.url, secret) as api:
        for method, path, url in operations(server):
            if path.startswith("/projects/{project}/"):  # These are called below, by adding the prefix.
                continue
            outside = path.startswith(("/projects", "/keys", "/me", "/health", "/status", "/v2"))
            url = url.replace("/models/1", f"/models/{project.name}") if outside else f"/projects/{project.name}{url}"
            answer = api.request(method, url, json=bodies.get(f"{method} {path}"))
            assert (answer.status_code != 403) == (f"{method} {path}" in allowed), (method, path, answer.text)


def test_no_key_reaches_another_project_by_name_or_by_id(server, project):
    answer = project.enrol("secret", [photo("cat")], wait=False)
    shot, job, key = answer["shots"][0]["id"], answer["job"]["id"], key_for(server, project, "predict")["id"]
    with server.new_project() as other:
        secret = key_for(server, other, "admin")["key"]
    with Api(server.url, secret, other.name) as own, Api(server.url, secret) as bare:
        for method, path in [
            *(("get", path) for path in (f"/shots/{shot}", f"/shots/{shot}/image", f"/jobs/{job}", "/classes/secret")),
            ("delete", f"/shots/{shot}"),
            ("post", f"/jobs/{job}/cancel"),
        ]:
            assert own.request(method, path).status_code == 404
        assert own.patch(f"/shots/{shot}", json={"class": "mine"}).status_code == 404
        assert bare.delete(f"/keys/{key}").status_code == 404
        for path in ("/classes", f"/projects/{project.name}/classes", "/projects/nowhere/classes", "/metrics"):
            assert bare.get(path).status_code == 403
        assert bare.post("/keys", json={"project": project.name, "scope": "admin"}).status_code == 403
        assert bare.delete(f"/projects/{other.name}").status_code == 403
        assert [item["name"] for item in bare.items("/projects")] == [other.name]
        assert [item["project"] for item in bare.items("/keys")] == [other.name]


def test_a_key_is_stored_hashed_and_stops_working_when_revoked(server, project):
    key = key_for(server, project, "enrol")
    assert not any(key["key"].encode() in file.read_bytes() for file in server.data_dir.glob("geoshot.db*"))
    with (
        Api(server.url, key["key"], project.name) as api,
        httpx.Client(base_url=server.url, trust_env=False) as browser,
    ):
        login = browser.post("/login", json={"key": key["key"]}, headers={"X-Geoshot-Dashboard": "1"})
        assert "httponly" in login.headers["set-cookie"].lower()
        assert key["key"] not in login.headers["set-cookie"]
        assert browser.post(f"/projects/{project.name}/jobs").status_code == 403
        assert (api.get("/classes").status_code, browser.get("/me").status_code) == (200, 200)
        server.api.delete(f"/keys/{key['id']}").raise_for_status()
        assert (api.get("/classes").status_code, browser.get("/me").status_code) == (401, 401)


def test_deleting_a_project_removes_its_files_and_keys(server, project):
    shot = project.enrol("cat", [photo("cat")])["shots"][0]["id"]
    secret = key_for(server, project, "admin")["key"]
    assert server.api.post("/projects", json={"name": project.name}).status_code == 409
    assert server.api.delete("/projects/default").status_code == 409
    server.api.delete(f"/projects/{project.name}").raise_for_status()
    assert not (server.data_dir / "files" / "shots" / shot).exists()
    with Api(server.url, secret) as api:
        assert (project.get("/classes").status_code, api.get("/me").status_code) == (404, 401)


def test_the_review_queue_is_off_until_asked_for_and_turns_a_prediction_into_a_shot(server, project):
    project.enrol("cat", photos("cat", 3), wait=False)
    project.predict([photo("text")])
    server.api.patch(f"/projects/{project.name}", json={"review": True}).raise_for_status()
    project.predict([photo("cat", 1), photo("rocket"), photo("coins"), photo("rocket")])
    items = eventually(
        lambda: len(found := project.items("/review")) == 2 and {item["filename"]: item for item in found}
    )
    assert (items.keys(), items["1.jpg"]["label"]) == ({"1.jpg", "2.jpg"}, None)
    assert project.get(f"/review/{items['1.jpg']['id']}/image").headers["content-type"] == "image/jpeg"
    assert project.post(f"/review/{items['1.jpg']['id']}", json={"class": "rocket"}).json()["class"]["shots"] == 1
    project.post(f"/review/{items['2.jpg']['id']}", json={"class": None}).raise_for_status()
    assert (project.items("/review"), len(project.items("/negatives"))) == ([], 1)
    assert project.labels([photo("rocket")]) == ["rocket"]


def test_status_shows_a_key_only_the_predictions_of_its_own_project(server, project):
    server.api.predict([photo("coffee")])
    with Api(server.url, key_for(server, project, "admin")["key"]) as own:
        idle = own.get("/status").json()
        assert (idle["requests_per_second"], idle["images_per_second"], idle["median_ms"]) == (0, 0, None)
        project.predict(photos("cat", 2))
        status, whole = own.get("/status").json(), server.api.get("/status").json()
    assert status["images_per_second"] == 2 * status["requests_per_second"] > 0
    assert whole["images_per_second"] > status["images_per_second"]
    assert whole["median_ms"] > 0
    eventually(lambda: server.api.get("/status").json()["workers"])
