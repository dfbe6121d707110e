"""The names in a zip. They are UTF-8 if the zip marks them so, and otherwise in an encoding that it does not state."""

import io
import os
import struct
import zipfile
from typing import IO

from geoshot.model.catalogue.text import decode_text

_UTF8_FLAG = 0x800
# Sizes and places in a zip's two kinds of header, from sections 4.3.7 and 4.3.12 of PKWARE's APPNOTE.
_MEMBER_MAGIC = b"PK\x03\x04"
_MEMBER_HEADER_SIZE = 30
_MEMBER_FLAGS_AT = 6
_DIRECTORY_MAGIC = b"PK\x01\x02"
_DIRECTORY_HEADER_SIZE = 46
_DIRECTORY_FLAGS_AT = 8
_DIRECTORY_LENGTHS_AT = 28


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except UnicodeDecodeError:
        # Some packers mark every name as UTF-8, whatever it is in. zipfile cannot open such a zip as it is.
        return zipfile.ZipFile(_WithoutMarks(file))


def name_of(member: zipfile.ZipInfo, encoding: str) -> str:
    # zipfile replaces the name when an extra field of the member gives it in Unicode.
    has_unicode_field = member.filename != member.orig_filename.replace(os.sep, "/")
    if member.flag_bits & _UTF8_FLAG or has_unicode_field or member.filename.isascii():
        return member.filename
    # zipfile has read an unmarked name as code page 437, which gives its bytes back unchanged.
    name = member.orig_filename.encode("cp437")
    return decode_text(name, encoding, f"The name {name.decode(errors='replace')} in the zip")


class _WithoutMarks(io.BufferedIOBase):
    """A zip with no name marked as UTF-8. zipfile takes the directory in one read, and each member's header too."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        data = bytearray(self._file.read(-1 if size is None else size))
        if len(data) == _MEMBER_HEADER_SIZE and data.startswith(_MEMBER_MAGIC):
            _clear_mark(data, _MEMBER_FLAGS_AT)
        start = 0
        while data.startswith(_DIRECTORY_MAGIC, start) and start + _DIRECTORY_HEADER_SIZE <= len(data):
            _clear_mark(data, start + _DIRECTORY_FLAGS_AT)
            name_extra_and_comment = struct.unpack_from("<3H", data, start + _DIRECTORY_LENGTHS_AT)
            start += _DIRECTORY_HEADER_SIZE + sum(name_extra_and_comment)
        return bytes(data)


def _clear_mark(header: bytearray, flags_at: int) -> None:
    [flags] = struct.unpack_from("<H", header, flags_at)
    struct.pack_into("<H", header, flags_at, flags & ~_UTF8_FLAG)
