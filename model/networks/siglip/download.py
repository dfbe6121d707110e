"""Fetches the vision tower alone. The published file is four times as large, as it holds the text tower too."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import httpx2
from filelock import FileLock
from huggingface_hub import cached_assets_path, hf_hub_url, hf_raise_for_status
from huggingface_hub.constants import HF_HUB_DOWNLOAD_TIMEOUT
from huggingface_hub.utils import build_hf_headers, http_stream_backoff  # type: ignore[attr-defined]

from geoshot.model.networks import WEIGHTS_FILE
from geoshot.model.networks.progress import DownloadBar
from geoshot.model.networks.siglip import NAME, REPOSITORY, REVISION

logger = logging.getLogger(__name__)

PREFIX = "vision_model."
# Of the vision tower's tensors, which lie side by side in the file.
_SHA256 = "18961e504f32bb65c0c1bb0ae3d0b23b7b2d587c733644d3df1be655b4a52fb5"
# A safetensors file starts with the length of its JSON header, in this many bytes.
_LENGTH_BYTES = 8


def vision_tower_file() -> Path:
    """A safetensors file in the hub's cache, downloaded if it is not there yet."""
    path = cached_assets_path("geoshot", NAME, REVISION) / WEIGHTS_FILE
    if not path.is_file():
        download_tensors(hf_hub_url(REPOSITORY, WEIGHTS_FILE, revision=REVISION), PREFIX, _SHA256, path)
    return path


def download_tensors(url: str, prefix: str, sha256: str, path: Path) -> None:
    """Copy the tensors whose names start with `prefix` from a remote safetensors file into a local one.

    What has arrived is kept beside `path`, so a later call goes on where this one stopped.
    """
    header, start, stop = _locate_tensors(url, prefix)
    partial = path.with_suffix(".partial")
    with FileLock(path.with_suffix(".lock")):
        if path.is_file():  # Another process fetched it while this one waited.
            return
        with partial.open("a+b") as file:
            if file.tell() < len(header):
                file.truncate(0)
                file.write(header)
            received = file.seek(0, os.SEEK_END) - len(header)
            _append_range(url, start + received, stop, file)
            file.seek(len(header))
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            os.fsync(file.fileno())
        if digest != sha256:
            partial.unlink()
            raise OSError("the download is damaged")
        partial.replace(path)


def _locate_tensors(url: str, prefix: str) -> tuple[bytes, int, int]:
    """The header of a file that holds only these tensors, and where they start and stop in the remote one."""
    header_length = int.from_bytes(b"".join(_read_range(url, 0, _LENGTH_BYTES)), "little")
    data_start = _LENGTH_BYTES + header_length
    header = json.loads(b"".join(_read_range(url, _LENGTH_BYTES, data_start)))
    wanted = {name: entry for name, entry in header.items() if name.startswith(prefix)}
    first = min(entry["data_offsets"][0] for entry in wanted.values())
    last = max(entry["data_offsets"][1] for entry in wanted.values())
    return _header_bytes(wanted, first), data_start + first, data_start + last


def _header_bytes(entries: dict[str, Any], first: int) -> bytes:
    """A header for a file whose data starts at what was offset `first`."""
    moved = {
        name: entry | {"data_offsets": [offset - first for offset in entry["data_offsets"]]}
        for name, entry in entries.items()
    }
    text = json.dumps(moved).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)  # Keeps the tensors aligned.
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def _append_range(url: str, start: int, stop: int, file: IO[bytes]) -> None:
    """Asks again after a cut connection, for as long as each one brings something."""
    with DownloadBar(desc=f"Downloading {NAME}", total=stop - start, unit="B", unit_scale=True) as bar:
        while start < stop:
            asked_from = start
            try:
                for chunk in _read_range(url, start, stop):
                    start += file.write(chunk)
                    bar.update(len(chunk))
            except httpx2.TransportError as error:
                logger.warning("The download was cut: %s", error)
            if start == asked_from:
                raise OSError("the download was cut, and the next try will go on from there")


def _read_range(url: str, start: int, stop: int) -> Iterator[bytes]:
    headers = build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    with http_stream_backoff("GET", url, headers=headers, timeout=HF_HUB_DOWNLOAD_TIMEOUT, max_retries=2) as answer:
        hf_raise_for_status(answer)
        if "Content-Range" not in answer.headers:
            raise OSError("the server, or a proxy before it, does not send parts of files")
        yield from answer.iter_bytes()
