"""`geoshot import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from geoshot.app.cli.options import (
    Config,
    DataDir,
)
from geoshot.app.cli.remote.options import Key, Project, Url, Wait, client_from


def import_(
    path: Annotated[Path, Argument(help="A zip of class folders, or a folder of them.", exists=True)],
    wait: Wait = True,
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Enrol many classes at once on a running server."""
    client_from(url, key, project, data_dir, config).import_shots(path, wait)
