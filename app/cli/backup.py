"""`geoshot backup`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from geoshot.app.cli.options import (
    Config,
    DatabaseUrl,
    DataDir,
    StorageUrl,
    settings_from,
)


def backup(
    folder: Annotated[Path, Argument(help="The backup.", file_okay=False)],
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    storage_url: StorageUrl = None,
    config: Config = None,
) -> None:
    """Copy all projects, shots and versions to a new folder. The server may be running."""
    settings = settings_from(config, data_dir=data_dir, database_url=database_url, storage_url=storage_url)
    from geoshot.app.store import backup

    print(backup.back_up(settings, folder).summary())
