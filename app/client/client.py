"""The client that programs and the command line use. docs/client.md has examples."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

from msgspec import convert

from geoshot.app.client import answers
from geoshot.app.client.answers import Class, Detection, Job, Prediction, Unreadable
from geoshot.app.client.connection import ApiError, Connection, is_on_this_machine, with_scheme
from geoshot.app.client.exporting import save_export
from geoshot.app.client.importing import Import, Progress, no_progress
from geoshot.app.client.photos import Edges, File, Photo, as_file, as_files, as_form, as_parameter, in_requests
from geoshot.model.catalogue.contents import ClassFrom, ReadOptions
from geoshot.model.errors import InputError
from geoshot.model.names import clean_name

_PAGE = 10_000
_POLL_SECONDS = 0.1


class Client:
    """One project of a running server. Threads may share it.

    `url` and `key` default to GEOSHOT_URL and GEOSHOT_KEY. A refusal raises `ApiError`, and has changed nothing.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        project: str = "default",
        *,
        timeout: float | None = 120,
        use_proxy: bool = True,
    ) -> None:
        url = with_scheme(url or os.environ.get("GEOSHOT_URL") or "127.0.0.1:8000")
        key = key or os.environ.get("GEOSHOT_KEY")
        if not key:
            raise InputError(f"There is no key for {url}. Pass `key`, or set GEOSHOT_KEY.")
        self._connection = Connection(url, key, timeout, use_proxy and not is_on_this_machine(url))
        self._root = f"/projects/{_segment(project)}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def request(self, method: str, route: str, **options: Any) -> Any:
        """Calls any route of the project, and gives its JSON. `options` are those of httpx, such as `params`."""
        return self._connection.request(method, self._root + route, **options)

    # Predictions

    def predict(
        self,
        photo: Photo,
        *,
        box: Edges | None = None,
        top_k: int = 5,
        threshold: float | None = None,
        version: int | None = None,
    ) -> Prediction:
        """`box` uses only that part of the photo. `version` tries one that is not live."""
        params = {"box": _one_box(box), "top_k": top_k, "threshold": threshold, "version": version}
        return self._ask_of_one("/predict", Prediction, photo, params)

    def predict_many(
        self,
        photos: Photo | Iterable[Photo],
        *,
        boxes: Sequence[Edges] = (),
        top_k: int = 5,
        threshold: float | None = None,
        version: int | None = None,
    ) -> Iterator[Prediction | Unreadable]:
        """A result for each photo, or for each box in each, in order as they come in. A bad file costs only itself."""
        params = {"box": as_parameter(boxes), "top_k": top_k, "threshold": threshold, "version": version}
        for files in in_requests(as_files(photos), lambda file: len(file.data), len(boxes)):
            yield from self._ask_of_each("/predict", Prediction, files, params, boxes)

    def detect(self, photo: Photo, *, unknown: bool = False, threshold: float | None = None) -> Detection:
        """The objects of enrolled classes, and with `unknown` the others too."""
        return self._ask_of_one("/detect", Detection, photo, {"unknown": unknown, "threshold": threshold})

    def detect_many(
        self, photos: Photo | Iterable[Photo], *, unknown: bool = False, threshold: float | None = None
    ) -> Iterator[Detection | Unreadable]:
        """As `predict_many`. Each photo takes long enough to be worth a request of its own."""
        for file in as_files(photos):
            yield from self._ask_of_each("/detect", Detection, [file], {"unknown": unknown, "threshold": threshold})

    def embed(self, photo: Photo, *, box: Edges | None = None) -> list[float]:
        answer = self.request("POST", "/embed", params={"box": _one_box(box)}, files=as_form([as_file(photo)]))
        return convert(answer["results"][0]["embedding"], list[float])

    # Classes and shots

    def enroll(
        self, name: str | None, photos: Photo | Iterable[Photo], *, boxes: Sequence[Edges] = (), wait: bool = False
    ) -> answers.Enrolled:
        """Adds shots, all or none, and makes the class if need be. With `name` None they are negatives.

        With `boxes`, each box in each photo is a shot.
        """
        route = "/negatives" if name is None else f"{_class_route(name)}/shots"
        enrolled = convert(self._post_photos(route, photos, boxes), answers.Enrolled)
        if wait:
            enrolled.job = self.wait(enrolled.job)
        return enrolled

    def classes(self, kind: Literal["base", "novel"] | None = None) -> list[Class]:
        return convert(self._all("/classes", kind=kind), list[Class])

    def get_class(self, name: str) -> Class:
        return convert(self.request("GET", _class_route(name)), Class)

    def rename_class(self, name: str, new_name: str) -> Class:
        return convert(self.request("PATCH", _class_route(name), json={"name": new_name}), Class)

    def set_metadata(self, name: str, metadata: dict[str, Any]) -> Class:
        """Replaces all of it."""
        return convert(self.request("PATCH", _class_route(name), json={"metadata": metadata}), Class)

    def merge_class(self, name: str, into: str) -> Job:
        return self._change("POST", f"{_class_route(name)}/merge", json={"into": into})

    def delete_class(self, name: str) -> Job:
        return self._change("DELETE", _class_route(name))

    def shots(self, name: str | None) -> list[answers.Shot]:
        """Those of a class, or with None the negatives."""
        return convert(self._all("/negatives" if name is None else f"{_class_route(name)}/shots"), list[answers.Shot])

    def move_shot(self, shot_id: str, name: str | None) -> Job:
        return self._change("PATCH", f"/shots/{_segment(shot_id)}", json={"class": name})

    def delete_shot(self, shot_id: str) -> Job:
        return self._change("DELETE", f"/shots/{_segment(shot_id)}")

    # Whole catalogues

    def import_catalogue(
        self,
        path: str | os.PathLike[str],
        *,
        class_from: ClassFrom | None = None,
        class_column: str | None = None,
        encoding: str = "utf-8",
        as_tests: bool = False,
        mirror: bool = False,
        force: bool = False,
        dry_run: bool = False,
        wait: bool = False,
        progress: Progress = no_progress,
    ) -> answers.Imported:
        """From a folder or a zip, all or nothing. Only the files that the server lacks are sent."""
        params = {"as": "tests" if as_tests else "shots", "mirror": mirror, "force": force}
        reading = ReadOptions(class_from, class_column, encoding, keep_unlabelled=as_tests)
        imported = Import(self._connection, f"{self._root}/import", params, progress).run(Path(path), reading, dry_run)
        if wait and imported.job:
            imported.job = self.wait(imported.job, progress)
        return imported

    def export(self, path: str | os.PathLike[str], *, progress: Progress = no_progress) -> answers.Exported:
        return save_export(self._connection, f"{self._root}/export", Path(path), progress)

    # Test photos and reports

    def add_tests(
        self, label: str | None, photos: Photo | Iterable[Photo], *, boxes: Sequence[Edges] = ()
    ) -> list[answers.TestPhoto]:
        """With `label` None, they are photos that should get no name."""
        route = "/tests" if label is None else f"{_class_route(label)}/tests"
        return convert(self._post_photos(route, photos, boxes)["tests"], list[answers.TestPhoto])

    def tests(self) -> list[answers.TestPhoto]:
        return convert(self._all("/tests"), list[answers.TestPhoto])

    def relabel_test(self, test_id: str, label: str | None) -> answers.TestPhoto:
        return convert(self.request("PATCH", f"/tests/{_segment(test_id)}", json={"class": label}), answers.TestPhoto)

    def delete_test(self, test_id: str) -> None:
        self.request("DELETE", f"/tests/{_segment(test_id)}")

    def report(self, version: int | None = None) -> answers.Report:
        """How a version does on the test photos: by default the live one. It waits until the report is made."""
        number = self.project().version if version is None else version
        while True:
            answer = self.request("GET", f"/versions/{number}/report", params={"wait": True}, patient=True)
            if answer.get("status") != "running":
                return convert(answer, answers.Report)

    # Jobs, versions and settings

    def job(self, job_id: str) -> Job:
        return convert(self.request("GET", f"/jobs/{_segment(job_id)}"), Job)

    def start_job(self) -> Job:
        """Trains on what the live version lacks. With an admin key, that includes held shots."""
        return convert(self.request("POST", "/jobs"), Job)

    def wait(self, job: Job, progress: Progress = no_progress) -> Job:
        """Until it has succeeded. Raises `ApiError` if it fails or is cancelled, although its change stays stored."""
        while job.status in ("queued", "running"):
            progress("Fine-tuning" if job.status == "running" else "Waiting for a worker", job.progress, 1)
            time.sleep(_POLL_SECONDS)
            job = self.job(job.id)
        if job.status != "succeeded":
            raise ApiError(f"The change is stored, but its job ended as {job.status}: {job.error or job.note}")
        return job

    def versions(self) -> list[answers.Version]:
        """Newest first."""
        return convert(self._all("/versions"), list[answers.Version])

    def version(self, number: int) -> answers.Version:
        return convert(self.request("GET", f"/versions/{number}"), answers.Version)

    def activate(self, number: int) -> answers.Version:
        return convert(self.request("POST", f"/versions/{number}/activate"), answers.Version)

    def project(self) -> answers.Project:
        return convert(self.request("GET", ""), answers.Project)

    def configure(self, **settings: Any) -> answers.Project:
        """Changes settings of the project, such as `max_error=0.02` or `publish="manual"`."""
        return convert(self.request("PATCH", "", json=settings), answers.Project)

    def create_key(self, scope: Literal["predict", "enrol", "admin"], name: str = "") -> str:
        """A key for this project alone. The server shows it only this once."""
        body = {"scope": scope, "name": name, "project": self.project().name}
        return str(self._connection.request("POST", "/keys", json=body)["key"])

    def _ask[Result](
        self, route: str, kind: type[Result], files: list[File], params: dict[str, Any]
    ) -> list[Result | Unreadable]:
        # A server's first detection waits for the download of a network.
        answer = self.request("POST", route, params=params, files=as_form(files), patient=kind is Detection)
        version = {"version": answer["version"]}
        return [
            convert(result, Unreadable) if "error" in result else convert(result | version, kind)
            for result in answer["results"]
        ]

    def _ask_of_one[Result](self, route: str, kind: type[Result], photo: Photo, params: dict[str, Any]) -> Result:
        [result] = self._ask(route, kind, [as_file(photo)], params)
        assert not isinstance(result, Unreadable)  # An unreadable file that comes alone is refused.
        return result

    def _ask_of_each[Result](
        self, route: str, kind: type[Result], files: list[File], params: dict[str, Any], boxes: Sequence[Edges] = ()
    ) -> list[Result | Unreadable]:
        """One file that is too large gets a whole request refused, and then the files go one by one."""
        try:
            return self._ask(route, kind, files, params)
        except ApiError as error:
            if error.status == 413 and len(files) > 1:
                return [result for file in files for result in self._ask_of_each(route, kind, [file], params, boxes)]
            if error.blames_the_input and len(files) == 1:
                return [Unreadable(files[0].name, error.detail)] * max(1, len(boxes))
            raise

    def _post_photos(self, route: str, photos: Photo | Iterable[Photo], boxes: Sequence[Edges]) -> Any:
        return self.request("POST", route, params={"box": as_parameter(boxes)}, files=as_form(as_files(photos)))

    def _change(self, method: str, route: str, **options: Any) -> Job:
        return convert(self.request(method, route, **options)["job"], Job)

    def _all(self, route: str, **params: Any) -> list[Any]:
        items: list[Any] = []
        while True:
            page = self.request("GET", route, params=params | {"limit": _PAGE, "offset": len(items)})
            items += page["items"]
            if not page["items"] or len(items) >= page["total"]:
                return items


def _one_box(box: Edges | None) -> list[str]:
    return as_parameter([] if box is None else [box])


def _segment(text: str) -> str:
    return quote(text, safe="")


def _class_route(name: str) -> str:
    return f"/classes/{_segment(clean_name(name))}"
