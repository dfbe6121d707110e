"""Getting weights: from a model hub on loopback, through a proxy, and from a folder."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import close_session, constants
from safetensors.numpy import load_file, save

from geoshot.model.errors import InputError
from geoshot.model.networks import siglip
from geoshot.model.networks.backbones import SHORT_NAMES, load_pretrained
from geoshot.model.networks.hub import REVISIONS, find_weights
from geoshot.model.networks.siglip import download

VISION = {"vision_model.a": np.arange(3000, dtype="f").reshape(2, -1), "vision_model.b": np.ones(5, "f")}
VISION_BYTES = b"".join(tensor.tobytes() for tensor in VISION.values())
FILE = save({"text_model.a": np.zeros(100_000, "f"), **VISION})
REPOSITORIES = {"siglip2-b": siglip.REPOSITORY, "vit-s": f"timm/{SHORT_NAMES['vit-s']}"}
both_downloaders = pytest.mark.parametrize("name", REPOSITORIES)


class Hub(ThreadingHTTPServer):
    """Serves `file` under any address. It is also a proxy that refuses everyone."""

    file = FILE
    status = None  # If set, the answer to every request, with an empty body.
    cut_after = None  # Bytes of each answer.
    total_limit = None  # Bytes of all answers together.
    sent = 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.paths = []


class Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)

    def do_HEAD(self):
        hub = self.server
        hub.paths.append(self.path)
        if hub.status:
            self._start(hub.status, {"X-Error-Code": "EntryNotFound"} if hub.status == 404 else {})
            return b""
        first, _, last = self.headers.get("Range", "0-").removeprefix("bytes=").partition("-")
        part = hub.file[int(first) : int(last) + 1 if last else None]
        revision = self.path.split("/")[-2].replace("main", "0" * 40)
        headers = {"X-Repo-Commit": revision, "ETag": "1", "Content-Length": len(part)}
        if "Range" in self.headers:
            headers["Content-Range"] = f"bytes {first}-{int(first) + len(part) - 1}/{len(hub.file)}"
        self._start(206 if "Range" in self.headers else 200, headers)
        return part

    def do_GET(self):
        hub = self.server
        body = self.do_HEAD()[: hub.cut_after]
        if hub.total_limit:
            body = body[: hub.total_limit - hub.sent]
        hub.sent += len(body)
        self.wfile.write(body)

    def _start(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Stands in for the real one, with an empty cache and no pauses between tries."""
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)  # As the command line has it.
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1000)
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
    monkeypatch.setattr(download, "_SHA256", hashlib.sha256(VISION_BYTES).hexdigest())
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        point_at(f"http://{server.address}", monkeypatch)
        yield server
        server.shutdown()
    close_session()


def point_at(endpoint, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")
    close_session()  # Its client reads the proxy variables when it is made.


def fetch(name):
    return find_weights(name, REPOSITORIES[name], None)


@pytest.mark.slow
def test_a_download_works_with_the_timeout_of_decades_that_some_mirrors_ask_for(hub, tmp_path):
    variables = {
        "HF_ENDPOINT": f"http://{hub.address}",
        "HF_HOME": str(tmp_path),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
    }
    program = "from geoshot.model.networks.hub import find_weights; find_weights('a', 'timm/a', None)"
    subprocess.run([sys.executable, "-c", program], env=os.environ | variables, check=True)
    assert hub.sent == len(FILE)


def test_every_short_name_is_pinned():
    assert {f"timm/{name}" for name in SHORT_NAMES.values()} <= REVISIONS.keys()


@both_downloaders
def test_the_pinned_revision_is_asked_for_and_only_once(hub, name):
    repository = REPOSITORIES[name]
    first = fetch(name)
    assert set(hub.paths) == {f"/{repository}/resolve/{REVISIONS[repository]}/model.safetensors"}
    hub.paths.clear()
    assert fetch(name) == first
    assert hub.paths == []


def test_only_the_vision_tower_is_downloaded(hub, capsys):
    np.testing.assert_equal(load_file(fetch("siglip2-b")), VISION)
    assert hub.sent < len(VISION_BYTES) + 1000
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "needed"), [("siglip2-b", len(VISION_BYTES)), ("vit-s", len(FILE))])
def test_a_cut_download_goes_on_where_it_stopped(hub, name, needed):
    hub.cut_after = needed // 3000 * 1000
    np.testing.assert_equal(load_file(fetch(name))["vision_model.a"], VISION["vision_model.a"])
    assert hub.sent < needed + 1000


def test_the_next_start_goes_on_with_a_download_that_failed(hub):
    hub.total_limit = 8000
    with pytest.raises(InputError, match="was cut"):
        fetch("siglip2-b")
    hub.total_limit = None
    np.testing.assert_equal(load_file(fetch("siglip2-b")), VISION)
    assert hub.sent < len(VISION_BYTES) + 1000


def test_a_download_that_differs_from_the_pinned_one_is_thrown_away(hub):
    hub.file = FILE[:-1] + b"x"
    with pytest.raises(InputError, match="damaged"):
        fetch("siglip2-b")
    hub.file = FILE
    np.testing.assert_equal(load_file(fetch("siglip2-b")), VISION)


@both_downloaders
@pytest.mark.parametrize(
    ("status", "cause"),
    [(200, "--weights-dir"), (403, "403.*--weights-dir"), (502, "502.*--weights-dir"), (404, "has no model")],
)
def test_a_refusal_or_a_login_page_is_a_message(hub, name, status, cause):
    hub.status = status
    with pytest.raises(InputError, match=cause):
        fetch(name)


@both_downloaders
@pytest.mark.parametrize(("scheme", "cause"), [("http", "407"), ("gopher", "proxy URL")])
def test_a_proxy_that_fails_is_a_message(hub, monkeypatch, name, scheme, cause):
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://user:secret@{hub.address}")
    point_at(f"https://{hub.address}", monkeypatch)
    with pytest.raises(InputError, match=f"{cause}.*--weights-dir") as refusal:
        fetch(name)
    assert "secret" not in str(refusal.value)


def test_weights_outside_the_timm_organisation_are_found(hub):
    name = "cspnext_tiny.rsb_a1_in1k"
    published = timm.create_model(name).state_dict()
    hub.file = safetensors.torch.save(published)
    backbone, whole = load_pretrained(name, 224)
    assert hub.paths[0] == f"/munehiro-k/{name}/resolve/main/model.safetensors"
    assert backbone.name == name
    torch.testing.assert_close(whole.state_dict(), published)


def test_a_network_that_borrows_the_weights_of_another_keeps_its_own_name(tmp_path):
    with pytest.raises(InputError, match=r"clip_quickgelu_224\.openai.model.*timm/vit_base_patch32_clip_224\.openai"):
        load_pretrained("vit_base_patch32_clip_quickgelu_224.openai", 224, tmp_path)


def put_weights(folder, content):
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(content)


def test_a_folder_of_weights_stands_in_for_the_hub(hub, tmp_path):
    name = "test_resnet.r160_in1k"
    with pytest.raises(InputError, match=r"model\.safetensors is missing"):
        load_pretrained(name, 160, tmp_path)
    published = timm.create_model(name).state_dict()
    put_weights(tmp_path / name, safetensors.torch.save(published))
    _, whole = load_pretrained(name, 160, tmp_path)
    torch.testing.assert_close(whole.state_dict(), published)
    assert hub.paths == []


@pytest.mark.parametrize("name", ["siglip2-b", "test_vit.r160_in1k"])
@pytest.mark.parametrize("content", [FILE, FILE[:100], b"<html>"], ids=["another", "cut", "a page"])
def test_a_wrong_file_in_the_folder_of_weights_is_named(tmp_path, name, content):
    put_weights(tmp_path / name, content)
    with pytest.raises(InputError, match=r"model\.safetensors is damaged"):
        load_pretrained(name, 160, tmp_path)
