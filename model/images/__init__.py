"""The one decoder and the one preprocessing, shared by training, enrolment and prediction."""

from geoshot.model.images.decoding import (
    Pixels,
    decode,
    decode_boxes,
    measure,
    open_boxes,
    open_picture,
    open_thumbnail,
    to_pixels,
    upright_size,
)

__all__ = [
    "Pixels",
    "decode",
    "decode_boxes",
    "measure",
    "open_boxes",
    "open_picture",
    "open_thumbnail",
    "to_pixels",
    "upright_size",
]
