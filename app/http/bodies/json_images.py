"""Images as base64 strings in JSON."""

import binascii
import codecs
from functools import partial

import msgspec

from geoshot.app.uploads import Limit, Upload
from geoshot.model.errors import InputError, LimitError

# Base64 holds 0.75 bytes a character, and somewhat fewer when it is broken into lines.
_LEAST_BYTES_PER_CHARACTER = 0.7
_URL_SAFE_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
# Besides those between images, a body has commas between its options.
_SPARE_COMMAS = 100
_COUNTED_AT_ONCE = 2**22


class StringLengthGuard:
    """Refuses an image in JSON that is too large, while it still streams in."""

    def __init__(self, size: Limit) -> None:
        self._size = size
        self._since_last_quote = 0

    def check(self, chunk: bytes) -> None:
        if b'"' in chunk:
            self._since_last_quote = len(chunk) - chunk.rfind(b'"')
        else:
            self._since_last_quote += len(chunk)
        self._size.check(self._since_last_quote * _LEAST_BYTES_PER_CHARACTER, "An image in the JSON body")


def parse_json[Body](text: memoryview, kind: type[Body], expected: str, count: Limit) -> Body:
    """`expected` describes a valid body, for the message of a refusal."""
    # Items are counted before parsing, since a gigabyte of "1,1,1" would need many times that in memory.
    starts = range(0, len(text), _COUNTED_AT_ONCE)
    commas = sum(bytes(text[start : start + _COUNTED_AT_ONCE]).count(b",") for start in starts)
    # An image accounts for up to two commas: one after it, and one inside if it is a data URL.
    count.check((commas - _SPARE_COMMAS) / 2, "The request")
    if bytes(text[: len(codecs.BOM_UTF8)]) == codecs.BOM_UTF8:
        text = text[len(codecs.BOM_UTF8) :]
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise InputError(f"The JSON body must be {expected}: {str(error)[:300]}.") from None


def base64_uploads(name: str, strings: list[msgspec.Raw], size: Limit) -> list[Upload]:
    """Each string is decoded only when its turn comes."""
    return [
        Upload(f"{name}[{index}]", len(string), partial(_from_base64, string, size))
        for index, string in enumerate(strings)
    ]


def _from_base64(string: msgspec.Raw, size: Limit) -> bytes:
    """Takes a data URL, either alphabet, line breaks and missing padding."""
    try:
        text = msgspec.json.decode(string, type=str).encode("ascii").strip()
        if text.startswith((b"http:", b"https:", b"file:")):
            raise InputError("is a URL, and the server never fetches one. Send the image itself")
        if text.startswith(b"data:"):
            text = text.partition(b",")[2]
        text = text.translate(_URL_SAFE_TO_STANDARD, delete=b" \t\r\n=")
        text += b"=" * (-len(text) % 4)
        data = binascii.a2b_base64(text, strict_mode=True)
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"is not a base64 string ({error})") from None
    if len(data) > size.most:
        raise LimitError(size.message)
    return data
