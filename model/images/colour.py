"""Turns a picture's colours into opaque sRGB, which is what the networks were trained on."""

import io
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

type _Light = NDArray[np.floating]


class Nclx(NamedTuple):
    """Colours stated by two numbers from ITU-T H.273, in place of a profile. PNG calls this cICP."""

    primaries: int
    transfer: int


# The chromaticities (x, y) of red, green and blue, by their number. Any other number counts as sRGB.
_SRGB = ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060))
_P3 = ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
_NTSC = ((0.630, 0.340), (0.310, 0.595), (0.155, 0.070))
_PAL = ((0.640, 0.330), (0.290, 0.600), (0.150, 0.060))
_BT2020 = ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046))
_PRIMARIES = {5: _PAL, 6: _NTSC, 7: _NTSC, 9: _BT2020, 11: _P3, 12: _P3}
_DAYLIGHT = (0.3127, 0.3290)

# Transfer curves, by their number. Any other counts as that of sRGB, as the curves of ordinary video do in browsers.
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_PQ = 16
_HLG = 18
# How bright white paper is in an HDR picture, by ITU-R BT.2408. Anything brighter becomes white too.
_PAPER_NITS = 203


def on_white(picture: Image.Image) -> Image.Image:
    """Gives an opaque picture in L, RGB or CMYK."""
    if picture.has_transparency_data:
        cutout = picture.convert("RGBA")
        opaque = Image.new("RGB", picture.size, "white")
        opaque.paste(cutout, mask=cutout)
        return opaque
    return picture if picture.mode in ("L", "RGB", "CMYK") else picture.convert("RGB")


def to_srgb(picture: Image.Image, profile: object, nclx: Nclx | None) -> Image.Image:
    if profile and isinstance(profile, bytes):
        transform = _profile_transform(profile, picture.mode)
        if transform is not None:
            return transform.apply(picture)
    picture = picture.convert("RGB")
    if nclx and (nclx.primaries in _PRIMARIES or nclx.transfer in (*_GAMMAS, _PQ, _HLG)):
        return _from_nclx(picture, nclx)
    return picture


@lru_cache(maxsize=8)
def _profile_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a damaged profile or one for another colour space, which viewers ignore too."""
    try:
        # Threads share the transform, and its one-pixel cache is not safe for that.
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:
        return None


def _from_nclx(picture: Image.Image, nclx: Nclx) -> Image.Image:
    to_xyz = _rgb_to_xyz(_PRIMARIES.get(nclx.primaries, _SRGB))
    light_of_value = _to_light(np.linspace(0, 1, 256), nclx.transfer).astype(np.float32)
    light: _Light = light_of_value[np.asarray(picture)]
    if nclx.transfer == _HLG:
        # HLG records the light of the scene. This is how a display of 1,000 nits shows it, by ITU-R BT.2100.
        luminance = light @ to_xyz[1]
        light *= luminance[..., None] ** 0.2 * (1000 / _PAPER_NITS)
    to_srgb_primaries = np.linalg.solve(_rgb_to_xyz(_SRGB), to_xyz)
    light = (light @ to_srgb_primaries.T).clip(0, 1)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray(np.rint(255 * encoded).astype(np.uint8))


def _to_light(signal: _Light, transfer: int) -> _Light:
    """Undoes a transfer curve. The constants are those of H.273."""
    if transfer in _GAMMAS:
        return signal ** _GAMMAS[transfer]
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        nits: _Light = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
        return nits / _PAPER_NITS
    if transfer == _HLG:
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _rgb_to_xyz(primaries: tuple[tuple[float, float], ...]) -> NDArray[np.float32]:
    """The matrix whose columns are the primaries, each as strong as it must be for their sum to be daylight."""
    *columns, white = [(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _DAYLIGHT)]
    unscaled = np.transpose(columns)
    return np.asarray(unscaled * np.linalg.solve(unscaled, white), np.float32)
