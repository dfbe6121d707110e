"""`geoshot serve`."""

from typing import Annotated

from typer import Option

from geoshot.app.cli.options import (
    Config,
    DatabaseUrl,
    DataDir,
    Device,
    Precision,
    StarterNetwork,
    StorageUrl,
    WeightsDir,
    settings_from,
)


def serve(
    host: Annotated[str | None, Option(help="[default: 127.0.0.1]")] = None,
    port: Annotated[int | None, Option(help="[default: 8000]")] = None,
    data_dir: DataDir = None,
    base: Annotated[
        str | None, Option(metavar="FILE|imagenet|none", help="Acts only when it differs from the last one given.")
    ] = None,
    backbone: StarterNetwork = None,
    worker: Annotated[bool | None, Option("--worker/--no-worker", help="Run a worker beside the API.")] = None,
    database_url: DatabaseUrl = None,
    storage_url: StorageUrl = None,
    root_path: Annotated[str | None, Option(help="The path prefix under which a reverse proxy serves it.")] = None,
    weights_dir: WeightsDir = None,
    device: Device = None,
    precision: Precision = None,
    config: Config = None,
) -> None:
    """Serve the API and the dashboard, with one worker."""
    settings = settings_from(**locals())
    from geoshot.app.http import server

    server.serve(settings)
