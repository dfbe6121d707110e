"""The options that every command for a running server has, and the client that they give."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from geoshot.app.cli.options import settings_from
from geoshot.model.errors import InputError

if TYPE_CHECKING:
    from geoshot.app.client import Client

Url = Annotated[str | None, Option(help="[default: the server on this machine]")]
Key = Annotated[str | None, Option(help="[default: the admin key of the server on this machine]")]
Project = Annotated[str, Option()]
Wait = Annotated[bool, Option(help="Wait until the fine-tuned version is made.")]
Threshold = Annotated[float | None, Option(min=0, max=1, help="Least score for a label; 0 turns unknown off.")]
Json = Annotated[bool, Option("--json", help="One JSON object a line.")]
Boxes = Annotated[
    list[str] | None, Option("--box", help="Use only this part, in pixels; may be repeated.", metavar="L,T,R,B")
]
Paths = Annotated[list[Path], Argument(help="Images, or folders of them.", exists=True, metavar="PATH...")]


def client_from(url: str | None, key: str | None, project: str, data_dir: Path | None, config: Path | None) -> "Client":
    from geoshot.app.admin_key import find_admin_key, local_url
    from geoshot.app.client import Client
    from geoshot.app.client.connection import is_on_this_machine, with_scheme

    settings = settings_from(config, data_dir=data_dir)
    own_url = local_url(settings)
    url = with_scheme(url or own_url)
    # This machine's admin key is never sent to another one, nor through a proxy.
    is_local = url == own_url or is_on_this_machine(url)
    if not key and is_local:
        key = find_admin_key(settings)
    if not key:
        raise InputError(f"There is no key for {url}. Pass --key, or the server's --data-dir if it runs here.")
    return Client(url, key, project, timeout=None, use_proxy=not is_local)


def photos_in(paths: list[Path]) -> list[Path]:
    from geoshot.model.catalogue.sources import FolderSource

    photos = []
    for path in paths:
        photos += [path / photo for photo in FolderSource(path).photos] if path.is_dir() else [path]
    if not photos:
        raise InputError(f"There are no images in {paths[0]}.")
    return photos
