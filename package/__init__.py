"""An image classifier that learns new classes from a few photos while it runs.

`from geoshot import Client` gives the client of a running server.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from geoshot.app.client import ApiError, Client

__all__ = ["ApiError", "Client"]


def __getattr__(name: str) -> Any:
    """Every module of geoshot runs this file first, so the client is loaded only when it is asked for."""
    if name not in __all__:
        raise AttributeError(f"module 'geoshot' has no attribute {name!r}")
    from geoshot.app import client

    return getattr(client, name)
