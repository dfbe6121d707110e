"""PNG, whose metadata can be far larger than Pillow accepts, and whose rows can be decoded a few at a time."""

import io
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from PIL import Image, PngImagePlugin

from geoshot.model.images.colour import Nclx
from geoshot.model.images.sources import Source, open_image

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_ESSENTIAL = (b"IHDR", b"PLTE", b"tRNS")
_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
# The chunks, and the titles of texts, that can say how the picture is turned or what its colours mean.
_METADATA = (b"eXIf", b"iCCP", b"cICP", b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")
_LONGEST_TITLE = 79
_MAX_METADATA_BYTES = 4_000_000
# Smaller pictures are decoded in one piece, which is quicker.
_STREAMED_FROM_PIXELS = 16_000_000
_INFLATED_AT_ONCE = 2**16
_UNFILTERED = b"\0"

PngImagePlugin.MAX_TEXT_CHUNK = _MAX_METADATA_BYTES


class _Chunk(NamedTuple):
    kind: bytes
    whole: memoryview  # Four bytes of length, four of kind, the content, and four of checksum.

    @property
    def content(self) -> memoryview:
        return self.whole[8 : 8 + int.from_bytes(self.whole[:4])]


class Png(Source):
    def __init__(self, data: bytes) -> None:
        header = _header_chunks(data)
        slim = io.BytesIO()
        slim.write(SIGNATURE)
        slim.writelines(chunk.whole for chunk in header.values())
        slim.writelines(chunk.whole for chunk in _chunks(data) if chunk.kind == b"IDAT")
        data = slim.getvalue()
        super().__init__(data, open_image(data))
        if b"cICP" in header:
            self.nclx = Nclx(*header[b"cICP"].content[:2])
        # The other kinds either take little memory, or do not store their rows as Pillow holds them.
        has_plain_rows = self.image.tile[0].args in ("RGB", "RGBA", "LA") and "interlace" not in self.image.info
        self._is_streamed = has_plain_rows and self.pixels >= _STREAMED_FROM_PIXELS

    def memory(self) -> float:
        return 0 if self._is_streamed else super().memory()

    def load(self) -> None:
        if not self._is_streamed:
            super().load()

    def strips(self, rows: int) -> Iterator[Image.Image]:
        return self._streamed_strips(rows) if self._is_streamed else super().strips(rows)

    def _streamed_strips(self, rows: int) -> Iterator[Image.Image]:
        """A row is stored as its difference from the row above, so each strip is decoded below the last row done."""
        mode = self.image.mode
        width, height = self.image.size
        row_bytes = len(_UNFILTERED) + width * Image.getmodebands(mode)
        row_above = bytes(row_bytes)
        stored_strips = _inflated(self.data, rows * row_bytes)
        for top in range(0, height, rows):
            count = min(rows, height - top)
            stored = next(stored_strips, b"")
            if len(stored) < count * row_bytes:
                raise OSError("image file is truncated")
            # Pillow's decoder takes only a zlib stream, so the rows are wrapped in one again, without compression.
            decoded = Image.frombytes(mode, (width, 1 + count), zlib.compress(row_above + stored, 0), "zip", mode)
            decoded.info = self.image.info  # It may name a colour that stands for transparent.
            row_above = _UNFILTERED + decoded.crop((0, count, width, 1 + count)).tobytes()
            yield decoded.crop((0, 1, width, 1 + count))


def _chunks(data: bytes) -> Iterator[_Chunk]:
    view = memoryview(data)
    start = len(SIGNATURE)
    while start < len(data):
        kind = data[start + 4 : start + 8]
        if kind == b"IEND":
            return
        end = start + 12 + int.from_bytes(view[start : start + 4])
        yield _Chunk(kind, view[start:end])
        start = end


def _header_chunks(data: bytes) -> dict[bytes, _Chunk]:
    """The chunks that bear on the pixels, wherever in the file they are. Editing history and the like are left out."""
    first_of_each: dict[bytes, _Chunk] = {}
    for chunk in _chunks(data):
        name = chunk.kind
        if name in _TEXTS:
            name, _, _ = bytes(chunk.content[:_LONGEST_TITLE]).partition(b"\0")
        if chunk.kind in _ESSENTIAL or name in _METADATA:
            first_of_each.setdefault(name, chunk)
    return {name: chunk for name, chunk in first_of_each.items() if name in _ESSENTIAL or _is_readable(chunk)}


def _is_readable(metadata: _Chunk) -> bool:
    """Pillow refuses the whole picture for one chunk that is damaged or unpacks to too much, so each is tried first."""
    if len(metadata.content) > _MAX_METADATA_BYTES:
        return False
    if zlib.crc32(metadata.whole[4:-4]).to_bytes(4) != bytes(metadata.whole[-4:]):
        return False
    try:
        PngImagePlugin.PngStream(io.BytesIO(metadata.content)).call(metadata.kind, 0, len(metadata.content))
    except AttributeError:  # Pillow does not know this kind, and will step over it.
        return True
    except (ValueError, SyntaxError, OSError):
        return False
    return True


def _inflated(data: bytes, size: int) -> Iterator[bytearray]:
    """The stored rows, `size` bytes at a time, and then what is left."""
    inflater = zlib.decompressobj()
    piece = bytearray()
    for packed in _packed_pixels(data):
        while unpacked := inflater.decompress(packed, size - len(piece)):
            packed = memoryview(inflater.unconsumed_tail)
            piece += unpacked
            if len(piece) == size:
                yield piece
                piece = bytearray()
    yield piece


def _packed_pixels(data: bytes) -> Iterator[memoryview]:
    """In small pieces, because zlib copies the input that is left each time that it stops."""
    for chunk in _chunks(data):
        if chunk.kind == b"IDAT":
            for start in range(0, len(chunk.content), _INFLATED_AT_ONCE):
                yield chunk.content[start : start + _INFLATED_AT_ONCE]
