"""`geoshot export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from geoshot.app.cli.options import (
    Config,
    DataDir,
)
from geoshot.app.cli.remote.options import Key, Project, Url, client_from


def export(
    path: Annotated[Path, Argument(help="The zip to write.", dir_okay=False)],
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Save all shots of a running server as a zip of class folders."""
    client_from(url, key, project, data_dir, config).export_shots(path)
