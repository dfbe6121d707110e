"""`geoshot worker`."""

from geoshot.app.cli.options import (
    Config,
    DatabaseUrl,
    DataDir,
    Device,
    Precision,
    StorageUrl,
    settings_from,
)


def worker(
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    storage_url: StorageUrl = None,
    device: Device = None,
    precision: Precision = None,
    config: Config = None,
) -> None:
    """Run a worker alone."""
    settings = settings_from(**locals())
    from geoshot.app.worker.queue import run_worker

    run_worker(settings)
