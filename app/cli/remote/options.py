"""The options that every command for a running server has."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from geoshot.app.cli.options import (
    settings_from,
)

if TYPE_CHECKING:
    from geoshot.app.cli.remote.client import Client

Url = Annotated[str | None, Option(help="[default: the server on this machine]")]
Key = Annotated[str | None, Option(help="[default: the admin key of the server on this machine]")]
Project = Annotated[str, Option()]
Wait = Annotated[bool, Option(help="Wait until the fine-tuned version serves.")]
Paths = Annotated[list[Path], Argument(help="Images, or folders of them.", exists=True, metavar="PATH...")]


def client_from(url: str | None, key: str | None, project: str, data_dir: Path | None, config: Path | None) -> "Client":
    from geoshot.app.cli.remote.client import Client

    return Client(settings_from(config, data_dir=data_dir), url, key, project)
