import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from safetensors.numpy import load_file, save

from geoshot.model.errors import InputError
from geoshot.model.networks.backbones import load_pretrained
from geoshot.model.networks.siglip.download import download_tensors

TENSORS = {
    "text.a": np.zeros(100_000, "f"),
    "vision.a": np.arange(6, dtype="f").reshape(2, 3),
    "vision.b": np.ones(5, "f"),
}
FILE = save(TENSORS)
DIGEST = hashlib.sha256(TENSORS["vision.a"].tobytes() + TENSORS["vision.b"].tobytes()).hexdigest()


@pytest.fixture
def hub():
    """Serves FILE by ranges, and counts the bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            part = FILE[first : last + 1]
            server.sent += len(part)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(FILE)}")
            self.end_headers()
            self.wfile.write(part)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.sent, server.url = 0, f"http://127.0.0.1:{server.server_port}/model.safetensors"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_wanted_tensors_are_downloaded(hub, tmp_path, capsys):
    download_tensors(hub.url, "vision.", DIGEST, tmp_path / "part")
    np.testing.assert_equal(load_file(tmp_path / "part"), {name: TENSORS[name] for name in ("vision.a", "vision.b")})
    assert hub.sent < 1000
    assert "100%" in capsys.readouterr().err


def test_a_download_that_differs_from_the_pinned_one_leaves_no_file(hub, tmp_path):
    with pytest.raises(OSError, match="damaged"):
        download_tensors(hub.url, "vision.", "0" * 64, tmp_path / "part")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("content", [FILE, FILE[:100]])
def test_a_wrong_file_in_the_folder_of_weights_is_named(tmp_path, content):
    (tmp_path / "siglip2-b").mkdir()
    (tmp_path / "siglip2-b" / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=r"model\.safetensors is damaged"):
        load_pretrained("siglip2-b", 224, tmp_path)
