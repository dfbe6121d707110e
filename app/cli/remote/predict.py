"""`geoshot predict`."""

from json import dumps
from typing import Annotated

from typer import Option

from geoshot.app.cli.options import Config, DataDir
from geoshot.app.cli.remote.options import Key, Paths, Project, Url, client_from, photos_in
from geoshot.app.cli.remote.printing import say
from geoshot.app.process.terminal import note
from geoshot.model.errors import InputError


def predict(
    paths: Paths,
    top_k: Annotated[int, Option(min=1, max=100, help="How many candidates --json lists.")] = 5,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="Least score for a label; 0 turns unknown off.")
    ] = None,
    json: Annotated[bool, Option("--json", help="One JSON object a line.")] = False,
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
    results = client.predict_many(photos, top_k=top_k, threshold=threshold)
    failed = 0
    for photo, result in zip(photos, results, strict=True):
        if isinstance(result, Unreadable):
            failed += 1
        if json:
            print(dumps(to_builtins(result) | {"filename": str(photo)}))
        elif isinstance(result, Unreadable):
            note(f"{photo}: {result.error}")
        else:
            label = "(unknown)" if result.label is None else result.label
            say(str(photo), label, f"{result.confidence:.3f}")
    if failed:
        raise InputError(f"{failed} of the files could not be read.")
