"""JPEG, which can be decoded at a fraction of its size, and which cheap cameras send without its end marker.

A JPEG's pixels come in one scan, or in several that each refine the whole picture. If it is given an end marker,
libjpeg fills in whatever is missing without an error. So a file that lacks one has to be shown whole in other ways.
"""

import re
from collections.abc import Iterator
from itertools import product

from PIL import JpegImagePlugin

from geoshot.model.images.sources import Source, open_image

SIGNATURE = b"\xff\xd8\xff"
_START_OF_SCAN = b"\xff\xda"
_END = b"\xff\xd9"
# Any marker that ends a scan. The bytes that are left out can also follow 0xFF inside of one.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
# libjpeg reads 64 bits ahead, and only for that does a file of one scan need anything after its pixels.
# Set bits are no valid code, so they can stand in for two blocks of 8 x 8 pixels at most.
_READ_AHEAD = b"\xff\x00" * 8
_NOISE = bytes(range(255))
_COEFFICIENTS_PER_BLOCK = 64
_COEFFICIENT_BYTES = 2


class Jpeg(Source):
    image: JpegImagePlugin.JpegImageFile
    work_per_pixel = 2
    divisors = (1, 2, 4, 8)

    def __init__(self, data: bytes) -> None:
        super().__init__(data, open_image(data))
        components_in_first_scan = next(_scan_headers(data))[0]
        self._has_many_scans = "progressive" in self.image.info or components_in_first_scan < self.image.layers
        self._needs_proof = False
        if data.endswith(_END):
            return
        if not self._has_many_scans:
            self._reopen(data + _READ_AHEAD)
        elif not any(marker == _END for marker, _ in _segments(data)):
            self._needs_proof = True
            self._reopen(data + _END)

    def shrink_while_decoding(self, least_size: tuple[int, int]) -> None:
        self.image.draft(None, least_size)

    def memory(self) -> float:
        """With many scans, all coefficients are held until the last one, however small the result is."""
        if not self._has_many_scans:
            return super().memory()
        # Colour is often stored for only every second or fourth pixel.
        densities = [across * down for _, across, down, _ in self.image.layer]
        coefficients = self.pixels * sum(densities) / max(densities)
        full_size_trial = 4 * self.pixels if self._needs_proof else 0
        return super().memory() + _COEFFICIENT_BYTES * coefficients + full_size_trial

    def load(self) -> None:
        if self._needs_proof and not (self._has_every_scan() and self._last_scan_is_whole()):
            raise OSError("image file is truncated")
        super().load()

    def _reopen(self, completed: bytes) -> None:
        image = open_image(completed)
        assert isinstance(image, JpegImagePlugin.JpegImageFile)
        self.image = image

    def _has_every_scan(self) -> bool:
        """Whether some scan brings the lowest bit of each coefficient of each component."""
        finished: set[tuple[int, int]] = set()
        for header in _scan_headers(self.data):
            components = header[1:-3:2]
            first, last, bits = header[-3:]
            if bits & 0x0F == 0:
                finished.update(product(components, range(first, last + 1)))
        return len(finished) == self.image.layers * _COEFFICIENTS_PER_BLOCK

    def _last_scan_is_whole(self) -> bool:
        """Noise after a whole scan is skipped. After one that was cut, it is taken for pixels."""
        return open_image(self.data + _END).histogram() == open_image(self.data + _NOISE + _END).histogram()


def _scan_headers(data: bytes) -> Iterator[bytes]:
    return (content for marker, content in _segments(data) if marker == _START_OF_SCAN)


def _segments(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each marker and its content. Contents are stepped over, since a thumbnail in one has markers of its own."""
    position = 0
    while found := _MARKER.search(data, position):
        start = found.end()
        position = start + int.from_bytes(data[start : start + 2])
        yield found[0], data[start + 2 : position]
