import shutil
import subprocess
import sys
from pathlib import Path

from helpers import Server, photos


def test_every_upload_route_documents_a_file_form(server):
    paths = server.api.get("/openapi.json").json()["paths"]
    for path in ("/predict", "/embed", "/explain", "/negatives", "/classes/{name}/shots"):
        form = paths[path]["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]
        assert form["properties"]["files"]["items"]["format"] == "binary"


def test_no_generated_request_gets_a_server_error(data_dir, tmp_path):
    with Server(data_dir, worker=False, base="none") as server:
        for name in ("cat", "0"):
            server.api.enrol(name, photos("cat", 2), wait=False)
        # With no worker, each request that drew wait=true would take a minute.
        (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = false\n')
        command = [
            *(shutil.which("schemathesis", path=Path(sys.executable).parent), "run", f"{server.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {server.key}", "--seed", "1", "--max-examples", "12"),
            *("--checks", "not_a_server_error,response_schema_conformance", "--phases", "fuzzing"),
            *("--exclude-path", "/versions/{number}/model.onnx", "--request-timeout", "120"),
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-6000:]
    assert " 202 " in server.log.read_text()
    assert "Traceback" not in server.log.read_text()
