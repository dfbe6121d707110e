"""The Python client of a running server. It loads neither torch nor ONNX Runtime."""

from geoshot.app.client.client import Client
from geoshot.app.client.connection import ApiError

__all__ = ["ApiError", "Client"]
