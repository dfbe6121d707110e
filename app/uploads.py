"""An image that a caller has sent, and the limits on what may be sent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from geoshot.app.process.terminal import as_text
from geoshot.app.settings import Settings
from geoshot.model.box import Box
from geoshot.model.errors import InputError, LimitError

_MAX_FILENAME_LENGTH = 255


@dataclass(frozen=True)
class Upload:
    filename: str
    size: int  # In bytes, as it was sent.
    read: Callable[[], bytes]  # It may wait for the disk, so call it off the event loop.
    boxes: tuple[Box, ...] = ()  # With none, the whole picture is used.

    def blame(self, error: InputError) -> InputError:
        """Makes a sentence of a decoder's message, which starts with its verb: "is empty"."""
        return type(error)(f"{self.filename} {error}.")


@dataclass(frozen=True)
class Limit:
    most: float
    message: str  # It follows the name of whatever is over the limit.

    @classmethod
    def megabytes(cls, settings: Settings, name: str) -> Limit:
        value = getattr(settings, name)
        return cls(value * 1e6, f"is over the limit of {value:,g} MB (GEOSHOT_{name.upper()})")

    @classmethod
    def images(cls, settings: Settings, name: str) -> Limit:
        value = getattr(settings, name)
        return cls(value, f"is over the limit of {value:,} images (GEOSHOT_{name.upper()})")

    def check(self, amount: float, subject: str) -> None:
        if amount > self.most:
            raise LimitError(f"{subject} {self.message}.")


@dataclass(frozen=True)
class ImageLimits:
    size: Limit  # On the bytes of one image.
    total: Limit  # On the bytes of the request.
    count: Limit  # On the number of its images.

    @classmethod
    def of(cls, settings: Settings) -> ImageLimits:
        return cls(
            size=Limit.megabytes(settings, "max_image_mb"),
            total=Limit.megabytes(settings, "max_request_mb"),
            count=Limit.images(settings, "max_request_images"),
        )


def one_for_each_box(uploads: Sequence[Upload]) -> list[Upload]:
    """An upload that has no boxes stays as it is."""
    parts = []
    for upload in uploads:
        parts += [replace(upload, boxes=(box,)) for box in upload.boxes] or [upload]
    return parts


def printable(filename: str) -> str:
    """A file name that is safe to store and to show. A long one keeps its end, where the extension is."""
    return as_text(filename[-_MAX_FILENAME_LENGTH:])
