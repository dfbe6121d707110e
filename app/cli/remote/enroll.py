"""`geoshot enroll`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from geoshot.app.cli.options import Config, DataDir
from geoshot.app.cli.remote.options import Boxes, Key, Paths, Project, Url, Wait, client_from, photos_in
from geoshot.app.cli.remote.printing import follow, say
from geoshot.app.process.terminal import note
from geoshot.model.box import Box, parse_box
from geoshot.model.errors import InputError

if TYPE_CHECKING:
    from geoshot.app.client import Client
    from geoshot.app.client.answers import Enrolled


def enroll(
    name: Annotated[str, Argument(help="The class.")],
    paths: Paths,
    box: Boxes = None,
    wait: Wait = True,
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Post photos of a class to a running server."""
    from geoshot.app.client.photos import in_requests

    client = client_from(url, key, project, data_dir, config)
    boxes = list(map(parse_box, box or []))
    batches = in_requests(photos_in(paths), lambda photo: photo.stat().st_size, len(boxes))
    answers = [answer for batch in batches for answer in _post(client, name, batch, boxes, named=paths)]
    if not answers:
        raise InputError("None of the files is a readable image.")
    shots = [shot for answer in answers for shot in answer.shots]
    for shot in shots:
        for other in shot.also_in:
            note(f"{shot.filename} is also in {'the negatives' if other is None else f'the class {other!r}'}")
    last = answers[-1]
    assert last.class_ is not None
    new = [shot for shot in shots if not shot.duplicate]
    say(f"{last.class_.name}: {len(new)} new shots, {last.class_.shots} in all")
    follow(client, last.job, wait)


def _post(client: "Client", name: str, photos: list[Path], boxes: list[Box], named: list[Path]) -> Iterator["Enrolled"]:
    """A file that was `named` must be readable. One that was only found in a folder is skipped if it is not."""
    from geoshot.app.client import ApiError

    try:
        yield client.enroll(name, photos, boxes=boxes)
    except ApiError as error:
        if not error.blames_the_input or set(photos) <= set(named):
            raise
        if len(photos) == 1:
            note(f"{photos[0]} was skipped: {error.detail.removesuffix(' Nothing was stored.')}")
            return
        half = len(photos) // 2
        yield from _post(client, name, photos[:half], boxes, named)
        yield from _post(client, name, photos[half:], boxes, named)
