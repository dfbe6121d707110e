"""What other programs rely on: the OpenAPI document, strict parameters and calls from other origins."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from geoshot.app.http.api import allowed_origins
from geoshot.model.errors import InputError
from helpers import Server, as_files
from stack import swatch

pytestmark = pytest.mark.slow

TILL = "https://till.example"


@pytest.fixture(scope="module")
def tiny_server(tiny_base, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("openapi") / "data"
    shutil.copytree(tiny_base.with_name("cache"), data_dir / "cache")
    with Server(data_dir, worker=False, base=tiny_base, backbone="", cors_origins=f"{TILL}/") as server:
        yield server


@pytest.fixture(scope="module")
def operations(tiny_server):
    paths = tiny_server.api.get("/openapi.json").json()["paths"]
    return {(method, path): operation for path, methods in paths.items() for method, operation in methods.items()}


def test_every_upload_route_documents_a_file_form(operations):
    for path in ("/predict", "/embed", "/explain", "/negatives", "/classes/{name}/shots"):
        form = operations["post", path]["requestBody"]["content"]["multipart/form-data"]["schema"]
        assert form["properties"]["files"]["items"]["format"] == "binary"


def test_operation_ids_are_short_and_unique_and_any_project_can_be_called(operations):
    ids = [operation["operationId"] for operation in operations.values()]
    assert len(set(ids)) == len(ids)
    assert max(map(len, ids)) <= 32
    assert operations["post", "/predict"]["operationId"] == "predict"
    in_project = operations["post", "/projects/{project}/predict"]
    assert in_project["operationId"] == "predict_in_project"
    assert {"project", "top_k"} <= {parameter["name"] for parameter in in_project["parameters"]}


def test_every_route_refuses_a_parameter_that_it_does_not_know(tiny_server, operations):
    for method, path in operations:
        answer = tiny_server.api.request(method, re.sub(r"{\w+}", "default", path), params={"colour": "red"})
        assert (answer.status_code, "no parameter 'colour'" in answer.text) == (422, True), path


@pytest.mark.parametrize(
    ("query", "cause"), [("treshold=0.9", "Did you mean 'threshold'?"), ("top_k=1&top_k=2", "given 2 times")]
)
def test_a_mistaken_parameter_is_explained(tiny_server, query, cause):
    answer = tiny_server.api.post(f"/predict?{query}", files=as_files([swatch("red", 0)]))
    assert answer.status_code == 422
    assert cause in answer.json()["detail"]


def test_a_link_to_the_dashboard_may_carry_parameters(tiny_server):
    assert tiny_server.api.get("/?utm_source=mail").is_redirect


def test_only_a_listed_origin_may_call_and_only_with_a_key(tiny_server):
    def preflight(origin, header):
        asked = {"Origin": origin, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": header}
        return httpx.options(f"{tiny_server.url}/predict", headers=asked, trust_env=False, verify=False)

    allowed = preflight(TILL, "authorization, content-type")
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, TILL)
    assert "access-control-allow-credentials" not in allowed.headers
    assert "access-control-allow-origin" not in preflight("https://other.example", "authorization").headers
    assert preflight(TILL, "x-geoshot-dashboard").status_code == 400
    refused = tiny_server.api.get("/classes", headers={"Origin": TILL, "Authorization": "Bearer wrong"})
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, TILL)


def test_origins_are_taken_as_people_type_them():
    assert allowed_origins(" HTTPS://Till.example:443/, http://localhost:3000,") == [TILL, "http://localhost:3000"]
    with pytest.raises(InputError, match="cors_origins"):
        allowed_origins("till.example")


def test_no_generated_request_gets_a_server_error(tiny_server, tmp_path):
    for name in ("cat", "0"):
        tiny_server.api.enrol(name, [swatch("red", name)], wait=False)
    # With no worker, each request that drew wait=true would take a minute.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = false\n')
    # Copies of other routes, and those that may build a network.
    slow = "_in_project$|^(export_version|put_base|create_project)$"
    command = [
        *(shutil.which("schemathesis", path=Path(sys.executable).parent), "run", f"{tiny_server.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {tiny_server.key}", "--seed", "1", "--max-examples", "8"),
        *("--checks", "not_a_server_error,response_schema_conformance", "--phases", "fuzzing"),
        *("--exclude-operation-id-regex", slow, "--request-timeout", "120"),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-6000:]
    assert " 202 " in tiny_server.log.read_text()
    assert "Traceback" not in tiny_server.log.read_text()
