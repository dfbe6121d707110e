"""`geoshot restore`."""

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


def restore(
    folder: Annotated[Path, Argument(help="The backup.", file_okay=False)],
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    storage_url: StorageUrl = None,
    config: Config = None,
) -> None:
    """Copy a backup into a new data folder, or an empty database and file store."""
    settings = settings_from(config, data_dir=data_dir, database_url=database_url, storage_url=storage_url)
    from geoshot.app.store import backup

    print(backup.restore(settings, folder).summary())
