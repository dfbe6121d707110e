"""`geoshot export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from geoshot.app.cli.options import Config, DataDir
from geoshot.app.cli.remote.options import Key, Project, Url, client_from
from geoshot.app.cli.remote.printing import say
from geoshot.app.process.terminal import note, progress_display


def export(
    path: Annotated[Path, Argument(help="The zip to write.", dir_okay=False)],
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Save all shots and test photos of a running server as a zip of class folders."""
    client = client_from(url, key, project, data_dir, config)
    with progress_display() as progress:
        exported = client.export(path, progress=progress)
    for damaged in exported.left_out:
        note(f"{damaged} was left out, as its stored file is lost or damaged. Post the photo again to mend it.")
    say(f"{path}: {exported.shots} shots" + (f" and {exported.tests} test photos" if exported.tests else ""))
