"""`geoshot predict`."""

from typing import Annotated

from typer import Option

from geoshot.app.cli.options import (
    Config,
    DataDir,
)
from geoshot.app.cli.remote.options import Key, Paths, Project, Url, client_from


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
    client_from(url, key, project, data_dir, config).predict(paths, top_k, threshold, json)
