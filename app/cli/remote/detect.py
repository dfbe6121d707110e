"""`geoshot detect`."""

from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Option

from geoshot.app.cli.options import Config, DataDir
from geoshot.app.cli.remote.options import Json, Key, Paths, Project, Threshold, Url, client_from, photos_in
from geoshot.app.cli.remote.printing import UNKNOWN, say
from geoshot.app.process.terminal import note
from geoshot.model.errors import InputError


def detect(
    paths: Paths,
    draw: Annotated[
        Path | None, Option(help="Also write the photos here, with their boxes.", file_okay=False, metavar="FOLDER")
    ] = None,
    unknown: Annotated[bool, Option("--unknown", help="Also give the objects that got no name.")] = False,
    threshold: Threshold = None,
    json: Json = False,
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Find the objects of enrolled classes in photos, with a running server. Its first time, it downloads a network."""
    from msgspec import to_builtins

    from geoshot.app.cli.remote.drawing import drawing_paths, save_drawing
    from geoshot.app.client.answers import Unreadable

    client = client_from(url, key, project, data_dir, config)
    photos = photos_in(paths)
    drawings = drawing_paths(photos, draw) if draw else {}
    failed = 0
    for photo, result in zip(photos, client.detect_many(photos, unknown=unknown, threshold=threshold), strict=True):
        if json:
            print(dumps(to_builtins(result) | {"filename": str(photo)}), flush=True)
        if isinstance(result, Unreadable):
            failed += 1
            note(f"{photo}: {result.error}")
            continue
        if not result.objects:
            note(f"{photo}: nothing was found")
        for found in [] if json else result.objects:
            say(str(photo), found.label or UNKNOWN, f"{found.confidence:.3f}", ",".join(map(str, found.box)))
        if draw:
            save_drawing(photo, result, drawings[photo])
    if failed:
        raise InputError(f"{failed} of the files could not be read.")
