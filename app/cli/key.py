"""`geoshot key`."""

import sys
from typing import Annotated

from typer import Option

from geoshot.app.cli.options import Config, DataDir, settings_from


def key(
    reset: Annotated[bool, Option("--reset", help="Replace the key. The old one stops working at once.")] = False,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Print the admin key and a link that logs in to the dashboard once."""
    from geoshot.app.admin_key import ensure_admin_key, local_url, login_link

    settings = settings_from(config, data_dir=data_dir)
    admin_key = ensure_admin_key(settings, reset)
    print(admin_key, flush=True)
    # Not on standard output, so that $(geoshot key) is the key alone.
    print(f"Dashboard: {login_link(local_url(settings), admin_key)}", file=sys.stderr)
