"""Checks a photo before it is stored, and shows a stored one to browsers."""

import io
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from PIL import Image

from geoshot.app.projects.lanes import in_lane
from geoshot.app.settings import Settings
from geoshot.app.store.caches import thumbnail_path
from geoshot.app.uploads import Upload
from geoshot.model.box import Box
from geoshot.model.files import write_atomically
from geoshot.model.images import open_picture, open_thumbnail

# The size that lists show. It is the only one that is cached.
THUMBNAIL = 256
# A check decodes every pixel, and keeps as few as it can.
_CHECKED_SIZE = 32
_CUT_OUT_SIZE = 1024
_JPEG_END = b"\xff\xd9"
# A page asks for many pictures at once, and each original is in memory while it waits to be decoded.
# They are not read in the lanes of uploads, where a slow file store would hold up predictions.
_originals_in_memory = threading.BoundedSemaphore(4)


def checked(settings: Settings, upload: Upload) -> Future[bytes]:
    """The upload's file, once it is known to be a whole picture within the limits. Otherwise an `InputError`."""

    def check(data: bytes) -> bytes:
        open_picture(data, _CHECKED_SIZE)
        return data

    return in_lane(settings, upload, check)


def cut_out(upload: Upload) -> Upload:
    """An upload's one box as a photo of its own, which is made only if it is read."""
    if not upload.boxes:
        return upload
    [box] = upload.boxes
    return Upload(upload.filename, upload.size, lambda: _encoded(open_thumbnail(upload.read(), _CUT_OUT_SIZE, box)))


def as_jpeg(settings: Settings, digest: str, read: Callable[[], bytes], size: int, box: Box | None = None) -> bytes:
    """Upright, and no larger than `size` on either side. It is encoded anew, so no metadata or location is left."""
    path = thumbnail_path(settings, digest, size)
    with suppress(OSError):
        cached = path.read_bytes()
        if cached.endswith(_JPEG_END):
            return cached
    with _originals_in_memory:
        data = _encoded(open_thumbnail(read(), size, box))
    if size == THUMBNAIL:
        with suppress(OSError):  # A full disk costs only the cache.
            write_atomically(path, data)
    return data


def _encoded(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=88)
    return file.getvalue()
