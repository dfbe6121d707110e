"""Photos to send, and bounded load against a server on loopback."""

import asyncio
import io
import itertools
import time
import warnings
from dataclasses import dataclass

import aiohttp
import numpy as np
from PIL import Image

from stack import KEY

_HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "multipart/form-data; boundary=b"}
_FORM_START = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.jpg"\r\n\r\n'
_FORM_END = b"\r\n--b--\r\n"


@dataclass(frozen=True)
class Timings:
    milliseconds: list[float]
    per_second: float

    @property
    def median(self):
        return np.median(self.milliseconds)

    @property
    def p99(self):
        return np.quantile(self.milliseconds, 0.99)


def predict_for(seconds, url, images, connections=1, most=100_000):
    """Each connection posts one image after another, until the time is up or `most` have been sent."""
    # The forms are made beforehand, since this client shares its cores with the server.
    forms = [_FORM_START + image + _FORM_END for image in images]
    bodies = itertools.islice(itertools.cycle(forms), most)
    milliseconds = []
    began = time.perf_counter()

    async def keep_posting(session):
        for body in bodies:
            sent = time.perf_counter()
            async with session.post(f"{url}/predict", data=body, raise_for_status=True) as answer:
                await answer.read()
            milliseconds.append(1000 * (time.perf_counter() - sent))
            if time.perf_counter() - began > seconds:
                return

    async def run():
        async with aiohttp.ClientSession(headers=_HEADERS) as session:
            await asyncio.gather(*(keep_posting(session) for _ in range(connections)))

    # aiohttp warns of every body over a megabyte.
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        asyncio.run(run())
    return Timings(milliseconds, len(milliseconds) / (time.perf_counter() - began))


def saved(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def phone_photo(data):
    """Twelve megapixels, with enough sensor noise to make a JPEG of about 2.4 MB."""
    large = Image.open(io.BytesIO(data)).convert("RGB").resize((4000, 3000), Image.Resampling.BICUBIC)
    noise = np.random.default_rng(0).normal(0, 3.6, (3000, 4000, 1))
    noisy = (np.asarray(large) + noise).clip(0, 255).astype(np.uint8)
    return saved(Image.fromarray(noisy), quality=90)


def classes_in(folder):
    """Each class's photos."""
    return [[file.read_bytes() for file in sorted(sub.iterdir())] for sub in sorted(folder.iterdir())]
