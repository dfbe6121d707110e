"""The one decoder and the one preprocessing, shared by training, enrolment and prediction."""

from geoshot.model.images.decoding import Pixels, decode, measure, open_picture, open_thumbnail, to_pixels

__all__ = ["Pixels", "decode", "measure", "open_picture", "open_thumbnail", "to_pixels"]
