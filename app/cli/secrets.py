"""`geoshot secrets`."""

from pathlib import Path
from typing import Annotated

from typer import Argument


def secrets(folder: Annotated[Path, Argument(help="Gets the files password and pgpass.", file_okay=False)]) -> None:
    """Make a random password for a new PostgreSQL server, unless the folder has one."""
    from geoshot.app.store.database_password import ensure_database_password

    ensure_database_password(folder)
