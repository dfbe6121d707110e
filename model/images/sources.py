"""A picture file whose header has been read: what decoding it will take, and then its pixels, strip by strip.

The figures for memory follow the peak resident size of a process that decodes one file.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import pillow_heif
from PIL import ExifTags, GifImagePlugin, Image, ImageFile, TiffImagePlugin

from geoshot.model.images import depth
from geoshot.model.images.colour import Nclx

# A fixed list, because Pillow hands some other formats to external programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
# Pillow keeps a pointer to each row, which counts in a picture that is very narrow and tall.
ROW_POINTER_BYTES = 8

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.init()


class _StillGif(GifImagePlugin.GifImageFile):
    """On opening an animation, Pillow makes the full-size background of its second frame, before any budget applies."""

    disposal_method = property(lambda self: 0, lambda self, method: None)


def open_image(data: bytes) -> ImageFile.ImageFile:
    if data.startswith((b"GIF87a", b"GIF89a")):
        return _StillGif(io.BytesIO(data))
    return Image.open(io.BytesIO(data), formats=FORMATS)


class Source:
    """Pillow decodes the whole picture, and strips are then cut from it. Subclasses add what is special to a codec."""

    # Writing this many bytes takes about as long as decoding one pixel.
    work_per_pixel = 8
    # What the codec can divide both sides by while it decodes.
    divisors: tuple[int, ...] = (1,)

    def __init__(self, data: bytes, image: ImageFile.ImageFile) -> None:
        self.data = data
        self.image = image
        self.full_size = image.size
        self.pixels = image.width * image.height
        self.nclx: Nclx | None = None
        self._has_deep_colour = depth.has_deep_colour(image)

    @cached_property
    def orientation(self) -> int:
        """The EXIF orientation of the pixels that `strips` gives."""
        with suppress(Exception):  # Damaged metadata does not spoil the picture.
            # Not the image's own method, which for a PNG would decode all of it in search of more metadata.
            stated = Image.Image.getexif(self.image).get(ExifTags.Base.Orientation)
            if stated is not None and stated in range(2, 9):
                return int(stated)
        return 1

    @property
    def is_sideways(self) -> bool:
        return self.orientation >= 5

    @property
    def upright_size(self) -> tuple[int, int]:
        width, height = self.full_size
        return (height, width) if self.is_sideways else (width, height)

    def shrink_while_decoding(self, least_size: tuple[int, int]) -> None:
        """Of no effect unless the codec can do that."""

    def memory(self) -> float:
        """The most bytes that the codec and its result take at once."""
        # 16-bit colour may have to be decoded twice, for its high bytes and for its low ones.
        return self._image_bytes() * (2 if self._has_deep_colour else 1)

    def load(self) -> None:
        self.image.load()

    def strips(self, rows: int) -> Iterator[Image.Image]:
        """From top to bottom, with 8 bits a channel. Call `load` first."""
        width, height = self.image.size
        boxes = [(0, top, width, min(top + rows, height)) for top in range(0, height, rows)]
        if self.image.mode.startswith(("I", "F")):
            return depth.grey_strips(self.image, boxes)
        if self._has_deep_colour:
            return depth.colour_strips(self.image, boxes, lambda: open_image(self.data))
        return map(self.image.crop, boxes)

    def close(self) -> None:
        self.image.close()
        del self.image  # The decoder of an animation keeps its frames for as long as the image exists.

    def _image_bytes(self) -> int:
        width, height = self.image.size
        if self.image.mode in ("1", "L", "P"):
            pixel_bytes = 1
        elif self.image.mode.startswith("I;16"):
            pixel_bytes = 2
        else:
            pixel_bytes = 4
        return height * (width * pixel_bytes + ROW_POINTER_BYTES)


class Webp(Source):
    def memory(self) -> float:
        """Three copies with four channels, however small the file is, and a plane for transparency."""
        return self.pixels * (13.2 if self.image.has_transparency_data else 12.2)


class Bmp(Source):
    def memory(self) -> float:
        """Pillow unpacks run-length coding into a buffer of its own, and copies that twice."""
        is_packed = self.image.tile[0].codec_name == "bmp_rle"
        return self._image_bytes() * (3 if is_packed else 1)


class Tiff(Source):
    orientation = 1  # Pillow turns it while it loads, and gives its upright size from the start.

    def memory(self) -> float:
        """Besides the picture, one of the file's strips or tiles is held unpacked. That can be all of it."""
        assert isinstance(self.image, TiffImagePlugin.TiffImageFile)
        tags = self.image.tag_v2
        tag = ExifTags.Base
        if tag.TileWidth in tags:
            block_pixels = tags[tag.TileWidth] * tags[tag.TileLength]
        else:
            block_pixels = min(self.pixels, tags[tag.ImageWidth] * tags.get(tag.RowsPerStrip, self.pixels))
        stored_pixel_bytes = tags.get(tag.SamplesPerPixel, 1) * max(tags.get(tag.BitsPerSample, [1])) / 8
        block_bytes: float = block_pixels * max(stored_pixel_bytes, self._image_bytes() / self.pixels)
        upright_copy = 0 if tags.get(tag.Orientation, 1) == 1 else self._image_bytes()
        return super().memory() + block_bytes + upright_copy


class Heif(Source):
    """HEIC and AVIF, which share one container."""

    def __init__(self, data: bytes, image: ImageFile.ImageFile) -> None:
        super().__init__(data, image)
        self._properties: dict[Any, Any] = image.info
        if image.format == "AVIF":
            # Pillow's AVIF reader tells neither depth nor colours. libheif does, though it cannot decode the pixels.
            with suppress(Exception):
                self._properties = pillow_heif.open_heif(data).info
        if stated := self._properties.get("nclx_profile"):
            self.nclx = Nclx(stated["color_primaries"], stated["transfer_characteristics"])

    def memory(self) -> float:
        """The video codec's planes twice, and the picture as RGB. What the file does not state counts as the most."""
        samples = {420: 1.5, 422: 2}.get(self._properties.get("chroma", 444), 3)
        if self.image.has_transparency_data:
            samples += 1
        sample_bytes = 1 if self._properties.get("bit_depth") == 8 else 2
        return self.pixels * (2 * samples * sample_bytes + 5.5)
