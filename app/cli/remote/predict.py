"""`geoshot predict`."""

from json import dumps
from typing import Annotated

from typer import Option

from geoshot.app.cli.options import Config, DataDir
from geoshot.app.cli.remote.options import (
    Boxes,
    Json,
    Key,
    Paths,
    Project,
    Threshold,
    Url,
    client_from,
    photos_in,
)
from geoshot.app.cli.remote.printing import UNKNOWN, say
from geoshot.app.process.terminal import note
from geoshot.model.box import parse_box
from geoshot.model.errors import InputError


def predict(
    paths: Paths,
    top_k: Annotated[int, Option(min=1, max=100, help="How many candidates --json lists.")] = 5,
    threshold: Threshold = None,
    box: Boxes = None,
    json: Json = False,
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Classify photos with a running server."""
    from msgspec import to_builtins

    from geoshot.app.client.answers import Unreadable

    client = client_from(url, key, project, data_dir, config)
    photos = photos_in(paths)
    boxes = list(map(parse_box, box or []))
    results = client.predict_many(photos, boxes=boxes, top_k=top_k, threshold=threshold)
    failed = set()
    once_for_each_box = [photo for photo in photos for _ in range(len(boxes) or 1)]
    for photo, result in zip(once_for_each_box, results, strict=True):
        if isinstance(result, Unreadable):
            failed.add(photo)
        if json:
            print(dumps(to_builtins(result) | {"filename": str(photo)}))
        elif isinstance(result, Unreadable):
            note(f"{photo}: {result.error}")
        else:
            edges = [",".join(map(str, result.box))] if result.box else []
            say(str(photo), result.label or UNKNOWN, f"{result.confidence:.3f}", *edges)
    if failed:
        raise InputError(f"{len(failed)} of the files could not be read.")
