"""The largest pictures that a server accepts, many at once: its peak memory, and how long a small photo waits.

usage: python benchmarks/fault_pictures.py PHOTO [--seconds 120] [--connections 12] [--data-dir FOLDER]

It runs `geoshot serve` with its default settings, and needs Linux. PHOTO is a small JPEG. The exit status is 1 if the
server ends, or refuses a picture.
"""

import argparse
import itertools
import math
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from load import predict_for, saved
from PIL import Image

from fault_run.record import Repeater
from geoshot.app.settings import Settings
from geoshot.model.images import measure
from geoshot.model.images.decoding import MAX_MEGAPIXELS
from stack import Replica, eventually

_DEFAULTS = Settings.model_construct()
# Several pictures of this size are decoded at once.
_MEDIUM_MB = 125
# The colour mode, the format and its options.
_KINDS = {
    "PNG": ("RGB", "PNG", {"compress_level": 1}),
    "PNG, grey": ("L", "PNG", {"compress_level": 1}),
    "JPEG": ("RGB", "JPEG", {}),
    "JPEG, progressive": ("RGB", "JPEG", {"progressive": True, "subsampling": 0}),
    "WebP": ("RGBA", "WEBP", {"lossless": True, "method": 0, "quality": 0}),
    "AVIF": ("RGB", "AVIF", {"speed": 10}),
    "HEIC": ("RGB", "HEIF", {"enc_params": {"preset": "ultrafast"}}),
    "TIFF": ("RGB", "TIFF", {"compression": "tiff_adobe_deflate"}),
    "GIF": ("P", "GIF", {}),
}


def plain_picture(kind, pixels):
    mode, file_format, options = _KINDS[kind]
    side = math.isqrt(int(pixels))
    return saved(Image.new(mode, (side, side), "#80604080"[: 9 if mode == "RGBA" else 7]), file_format, **options)


def largest_picture(kind, megabytes):
    """Of the pictures that take no more than `megabytes` to decode, about the largest."""
    few, many = (2e6, 4e6)
    low, high = (measure(plain_picture(kind, pixels)).memory for pixels in (few, many))
    bytes_per_pixel = max((high - low) / (many - few), 1e-3)
    pixels = min(many + (megabytes * 1e6 - high) / bytes_per_pixel, MAX_MEGAPIXELS * 1e6)
    while measure(picture := plain_picture(kind, pixels)).memory > megabytes * 1e6:
        pixels *= 0.95
    return picture


def pictures_in(folder):
    """They are slow to make, so they are kept there."""
    folder.mkdir(exist_ok=True)
    makers = {"PNG, the most pixels": partial(plain_picture, "PNG", MAX_MEGAPIXELS * 1e6)}
    for kind, megabytes in itertools.product(_KINDS, (_DEFAULTS.max_decode_mb, _MEDIUM_MB)):
        makers[f"{kind}, {megabytes:g} MB"] = partial(largest_picture, kind, megabytes)
    for name, make in makers.items():
        if not (folder / name).exists():
            (folder / name).write_bytes(make())
    pictures = {path.name: path.read_bytes() for path in folder.iterdir()}
    side = math.isqrt(int(_DEFAULTS.max_image_mb * 1e6) // 3) - 4
    pictures["BMP, the largest file"] = saved(Image.new("RGB", (side, side)), "BMP")
    return pictures


class MemoryPeaks(Repeater):
    """Counts what the kernel cannot take back under a cap, so not the libraries and files that are only mapped."""

    pause = 0.02

    def __init__(self, server):
        super().__init__()
        self.megabytes = Counter()
        self._api = psutil.Process(server.process.pid)
        self._children = self._api.children(recursive=True)

    def step(self):
        api = self._anonymous(self._api)
        together = api + sum(map(self._anonymous, self._children))
        self.megabytes |= {"the API process": api, "with its worker": together}

    @staticmethod
    def _anonymous(process):
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            return round((memory.rss - memory.shared) / 1e6)
        return 0


def flood(server, pictures, seconds, seed):
    """Posts one picture after another, and gives the names of those that were answered."""
    chance = random.Random(seed)
    deadline = time.monotonic() + seconds
    answered = []
    while time.monotonic() < deadline:
        name = chance.choice(sorted(pictures))
        answer = server.http.post("/predict", content=pictures[name], timeout=None)
        assert answer.is_success, f"{name}: {answer.text}"
        answered.append(name)
    return answered


def measure_server(server, photo, pictures, options):
    eventually(lambda: "The worker is ready" in server.printed())
    time.sleep(6)  # Until both have given back what starting took.
    with MemoryPeaks(server) as resting:
        alone = predict_for(10, server.url, [photo])
    with MemoryPeaks(server) as flooded, ThreadPoolExecutor(options.connections) as pool:
        floods = [pool.submit(flood, server, pictures, options.seconds, seed) for seed in range(options.connections)]
        beside = predict_for(options.seconds, server.url, [photo])
        answered = Counter(name for each in floods for name in each.result())
    print(f"{answered.total()} large pictures were answered, of {len(answered)} of the {len(pictures)} kinds")
    for name, timings, peaks in (("Alone", alone, resting), ("Among them", beside, flooded)):
        count = len(timings.milliseconds)
        print(f"{name}: a small photo's median is {timings.median:.0f} ms and p99 {timings.p99:.0f} ms, of {count}")
        print(f"    peak memory in MB: {dict(peaks.megabytes)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--connections", type=int, default=12, help="That send large pictures")
    parser.add_argument("--data-dir", type=Path, help="It also keeps the pictures. By default a temporary folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        data_dir = options.data_dir or Path(temporary)
        data_dir.mkdir(parents=True, exist_ok=True)
        pictures = pictures_in(data_dir / "pictures")
        with Replica(data_dir / "log", worker=True, data_dir=data_dir) as server:
            measure_server(server.wait(), options.photo.read_bytes(), pictures, options)


if __name__ == "__main__":
    main()
