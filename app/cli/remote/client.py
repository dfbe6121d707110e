"""The commands that talk to a running server."""

import json
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlsplit

import httpx

from geoshot.app.admin_key import find_admin_key, local_url
from geoshot.app.process.terminal import as_text, note, progress_display
from geoshot.app.settings import Settings
from geoshot.model.catalogue.folders import MANIFEST, NEGATIVES, walk
from geoshot.model.errors import InputError
from geoshot.model.files import write_atomically
from geoshot.model.names import clean_name

_FILES_PER_REQUEST, _BYTES_PER_REQUEST = 64, 200_000_000
_PIECE = 2**20
_BUSY_TRIES = 30


class Client:
    def __init__(self, settings: Settings, url: str | None, key: str | None, project: str) -> None:
        own = local_url(settings)
        url = url or own
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        local = self._url == own or urlsplit(self._url).hostname in ("localhost", "127.0.0.1", "::1")
        # This machine's admin key is never sent to another one, nor through a proxy.
        key = key or (find_admin_key(settings) if local else None)
        if not key:
            raise InputError(
                f"There is no key for {self._url}. Pass --key, or the server's --data-dir if it runs here."
            )
        self._most_bytes = settings.max_image_mb * 1e6
        self._http = httpx.Client(
            base_url=f"{self._url}/projects/{quote(project, safe='')}",
            headers={b"Authorization": f"Bearer {key.strip()}".encode()},
            timeout=httpx.Timeout(None, connect=10),
            trust_env=not local,
            verify=self._url.startswith("https"),  # Loading the certificates takes longer than a prediction.
        )

    def enroll(self, name: str, paths: list[Path], wait: bool) -> None:
        route, answer, new = f"/classes/{quote(clean_name(name), safe='')}/shots", None, 0
        for files in _in_requests(_images_in(paths)):
            response = self._post_files(route, files)
            if response.status_code in (413, 422):
                # A file that was named must be readable. One that was only found in a folder is skipped.
                files = [file for file in files if file in paths or self._is_readable(file)]
                if not files:
                    continue
                response = self._post_files(route, files)
            answer = _checked(response).json()
            new += sum(not shot["duplicate"] for shot in answer["shots"])
        if answer is None:
            raise InputError("None of the files is a readable image.")
        print(as_text(f"{answer['class']['name']}: {new} new shots, {answer['class']['shots']} in all"), flush=True)
        self._follow(answer["job"], wait)

    def predict(self, paths: list[Path], top_k: int, threshold: float | None, as_json: bool) -> None:
        failed, params = 0, {"top_k": top_k} | ({} if threshold is None else {"threshold": threshold})
        for files in _in_requests(_images_in(paths)):
            for file, result in zip(files, self._results(files, params), strict=True):
                failed += "error" in result
                if as_json:
                    print(json.dumps(result | {"filename": str(file)}))
                elif "error" in result:
                    note(f"{file}: {result['error']}")
                else:
                    label = "(unknown)" if result["label"] is None else result["label"]
                    print(as_text(str(file)), as_text(label), f"{result['confidence']:.3f}", sep="\t")
        if failed:
            raise InputError(f"{failed} of the files could not be read.")

    def import_shots(self, path: Path, wait: bool) -> None:
        with _as_zip(path) as file, progress_display() as progress, self._reachable():
            size = file.seek(0, 2)
            file.seek(0)

            def pieces() -> Iterator[bytes]:
                while piece := file.read(_PIECE):
                    progress("Uploading", file.tell(), size)
                    yield piece

            answer, headers = {}, {"Accept": "application/x-ndjson", "Content-Length": str(size)}
            with self._http.stream("POST", "/import", content=pieces(), headers=headers) as response:
                # Not iter_lines, which also splits at separators that a file name in a note may hold.
                rest = b""
                for piece in _checked(response).iter_bytes():
                    *lines, rest = (rest + piece).split(b"\n")
                    for answer in map(json.loads, lines):
                        if "done" in answer:
                            progress("Storing", answer["done"], answer["total"])
        if "job" not in answer:
            raise InputError(as_text(answer.get("detail", "The server stopped before the import was complete.")))
        for line in answer["notes"]:
            note(line)
        print(
            f"{answer['shots']} new shots in {answer['classes']} classes, {answer['duplicates']} known already",
            flush=True,
        )
        self._follow(answer["job"], wait)

    def export_shots(self, path: Path) -> None:
        with tempfile.TemporaryFile(dir=path.parent) as file, progress_display() as progress, self._reachable():
            with self._http.stream("GET", "/export") as response:
                total = int(_checked(response).headers["x-shot-count"])
                done = 0
                for piece in response.iter_bytes():
                    file.write(piece)
                    done += piece.count(b"PK\x07\x08")  # Each member ends with this mark.
                    progress("Downloading", min(done, total), total)
            file.seek(0)
            write_atomically(path, file)
        print(as_text(f"{path}: {total} shots"))

    def _results(self, files: list[Path], params: dict[str, Any]) -> list[dict[str, Any]]:
        response = self._post_files("/predict", files, params)
        if response.status_code not in (413, 422):
            results: list[dict[str, Any]] = _checked(response).json()["results"]
            return results
        if len(files) == 1:
            return [{"error": _detail(response)}]
        return [result for file in files for result in self._results([file], params)]

    def _follow(self, job: dict[str, Any], wait: bool) -> None:
        if not wait:
            return print(f"Job {job['id']} is {job['status']}")
        with progress_display() as progress, self._reachable():
            while job["status"] in ("queued", "running"):
                progress("Fine-tuning" if job["status"] == "running" else "Waiting for a worker", job["progress"], 1)
                time.sleep(0.1)
                job = _checked(self._http.get(f"/jobs/{job['id']}")).json()
        if job["status"] != "succeeded":
            raise InputError(
                as_text(f"The shots are stored, but the job ended as {job['status']}: {job['error'] or job['note']}")
            )
        print(f"Version {job['version']} is live. {job['note'] or ''}".strip())

    def _post_files(self, route: str, files: list[Path], params: dict[str, Any] | None = None) -> httpx.Response:
        for _ in range(_BUSY_TRIES):
            with ExitStack() as opened, self._reachable():
                form = [("files", (as_text(file.name), opened.enter_context(file.open("rb")))) for file in files]
                response = self._http.post(route, files=form, params=params)
            if response.status_code != 503:
                break
            time.sleep(1)
        return response

    def _is_readable(self, file: Path) -> bool:
        from geoshot.model.images import open_picture

        try:
            if file.stat().st_size > self._most_bytes:
                raise InputError("is too large")
            open_picture(file.read_bytes(), 32)
        except InputError as error:
            note(f"{file} {error}, and was skipped")
            return False
        return True

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise InputError(f"Cannot reach {self._url} ({error}). Is `geoshot serve` running?") from None


def _checked(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        response.read()
        raise InputError(as_text(_detail(response)))
    return response


def _detail(response: httpx.Response) -> str:
    if response.headers.get("content-type") == "application/problem+json":
        return str(response.json()["detail"])
    return f"The server answered {response.status_code} {response.reason_phrase}."


def _images_in(paths: list[Path]) -> list[Path]:
    files = [file for path in paths for file in ([path / name for name in walk(path)[0]] if path.is_dir() else [path])]
    if not files:
        raise InputError(f"There are no images in {paths[0]}.")
    return files


def _in_requests(files: list[Path]) -> Iterator[list[Path]]:
    batch: list[Path] = []
    size = 0
    for file in files:
        own = file.stat().st_size
        if batch and (len(batch) == _FILES_PER_REQUEST or size + own > _BYTES_PER_REQUEST):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += own
    yield batch


@contextmanager
def _as_zip(path: Path) -> Iterator[IO[bytes]]:
    if not path.is_dir():
        with path.open("rb") as file:
            yield file
        return
    names = [*map(str, walk(path)[0])]
    if (path / MANIFEST).exists():  # An unpacked export.
        names += [MANIFEST, *(f"{NEGATIVES}/{file.name}" for file in (path / NEGATIVES).glob("*"))]
    with tempfile.TemporaryFile() as packed:
        with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
            for name in names:
                # Under the folder's own name, which is the class if it holds only images.
                archive.write(path / name, as_text(f"{path.resolve().name.lstrip('.')}/{name}"))
        yield packed
