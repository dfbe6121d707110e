"""Stored photos as browsers get them: upright JPEGs, re-encoded so that no metadata, and no location, is left."""

import io
from collections.abc import Callable
from contextlib import suppress

from geoshot.app.settings import Settings
from geoshot.app.store.caches import thumbnail_path
from geoshot.model.files import write_atomically
from geoshot.model.images import open_picture

THUMBNAIL = 256


def as_jpeg(settings: Settings, digest: str, read: Callable[[], bytes], size: int) -> bytes:
    """No larger than `size` on either side."""
    path = thumbnail_path(settings, digest, size)
    with suppress(OSError):
        if (cached := path.read_bytes()).endswith(b"\xff\xd9"):
            return cached
    picture, file = open_picture(read(), size), io.BytesIO()
    picture.thumbnail((size, size))
    picture.info.clear()
    picture.save(file, "JPEG", quality=88)
    if size == THUMBNAIL:
        with suppress(OSError):
            write_atomically(path, file.getvalue())
    return file.getvalue()
