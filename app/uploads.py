"""An image that a caller has sent, and the limits on what may be sent."""

from collections.abc import Callable
from dataclasses import dataclass

from geoshot.app.process.terminal import as_text
from geoshot.app.settings import Settings
from geoshot.model.errors import InputError, LimitError


@dataclass(frozen=True)
class Upload:
    """`read` waits for the disk, so call it off the event loop."""

    filename: str
    read: Callable[[], bytes]

    def blame(self, error: InputError) -> InputError:
        return type(error)(f"{self.filename} {error}.")


@dataclass(frozen=True)
class Limit:
    most: float
    message: str

    @classmethod
    def megabytes(cls, settings: Settings, name: str) -> Limit:
        value = getattr(settings, name)
        return cls(value * 1e6, f"is over the limit of {value:,g} MB (GEOSHOT_{name.upper()})")

    def check(self, amount: float, subject: str) -> None:
        if amount > self.most:
            raise LimitError(f"{subject} {self.message}.")


@dataclass(frozen=True)
class ImageLimits:
    """On one image's bytes, on a request's bytes, and on its number of images."""

    size: Limit
    total: Limit
    count: Limit

    @classmethod
    def of(cls, settings: Settings) -> ImageLimits:
        most = settings.max_request_images
        count = Limit(most, f"is over the limit of {most:,} images (GEOSHOT_MAX_REQUEST_IMAGES)")
        return cls(Limit.megabytes(settings, "max_image_mb"), Limit.megabytes(settings, "max_request_mb"), count)


def printable(filename: str) -> str:
    return as_text(filename[-255:])
