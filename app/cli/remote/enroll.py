"""`geoshot enroll`."""

from typing import Annotated

from typer import Argument

from geoshot.app.cli.options import (
    Config,
    DataDir,
)
from geoshot.app.cli.remote.options import Key, Paths, Project, Url, Wait, client_from


def enroll(
    name: Annotated[str, Argument(help="The class.")],
    paths: Paths,
    wait: Wait = True,
    url: Url = None,
    key: Key = None,
    project: Project = "default",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Post photos of a class to a running server."""
    client_from(url, key, project, data_dir, config).enroll(name, paths, wait)
