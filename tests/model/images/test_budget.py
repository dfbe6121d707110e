import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from geoshot.model.images import measure
from geoshot.model.images.budget import Budget, Demand, Lane, memory_for
from helpers import encode

SMALL = Demand(40_000_000, Lane.SMALL)
MEDIUM = Demand(250_000_000, Lane.MEDIUM)
LARGE = Demand(3_000_000_000, Lane.LARGE)


def take_and_give_back(memory):
    with memory:
        pass


def still_waits(future):
    return not wait([future], timeout=0.1).done


def test_smaller_pictures_pass_large_ones_which_take_turns():
    with ThreadPoolExecutor(4) as threads:
        with memory_for(Demand(300_000_000, Lane.LARGE)):
            next_large = threads.submit(take_and_give_back, memory_for(Demand(1, Lane.LARGE)))
            assert still_waits(next_large)
            threads.submit(take_and_give_back, memory_for(MEDIUM)).result(60)
            with memory_for(MEDIUM):
                next_medium = threads.submit(take_and_give_back, memory_for(MEDIUM))
                assert still_waits(next_medium)
                threads.submit(take_and_give_back, memory_for(SMALL)).result(60)
            next_medium.result(60)
        next_large.result(60)


def test_only_small_pictures_pass_the_very_largest():
    with ThreadPoolExecutor(2) as threads, memory_for(LARGE):
        assert still_waits(threads.submit(take_and_give_back, memory_for(MEDIUM)))
        threads.submit(take_and_give_back, memory_for(SMALL)).result(60)


def test_one_that_needs_much_is_not_passed_for_ever():
    budget = Budget(10)
    with ThreadPoolExecutor(2) as threads, budget.hold(1):
        needing_all = threads.submit(take_and_give_back, budget.hold(10))
        assert still_waits(needing_all)
        assert still_waits(threads.submit(take_and_give_back, budget.hold(1)))


SIZE = (4000, 3000)
ULTRAFAST = {"preset": "ultrafast"}


def flat(mode, size=SIZE):
    return Image.new("RGBA", size, (9, 99, 199, 128)).convert(mode)


def deep_heic():
    file = io.BytesIO()
    pillow_heif.from_bytes("RGBA;16", SIZE, bytes(8 * SIZE[0] * SIZE[1])).save(file, enc_params=ULTRAFAST)
    return file.getvalue()


def twelve_bit_tiff_in_one_strip():
    file = io.BytesIO()
    tifffile.imwrite(file, np.full((*SIZE, 3), 999, np.uint16), compression="zlib", rowsperstrip=SIZE[0])
    return file.getvalue()


CODECS = {
    "progressive jpeg": lambda: encode(flat("CMYK"), progressive=True),
    "progressive jpeg without its end": lambda: encode(flat("RGB"), progressive=True)[:-2],
    "png": lambda: encode(flat("RGBA"), "PNG", compress_level=1),
    "streamed png": lambda: encode(flat("RGBA", (6000, 4000)), "PNG", compress_level=1),
    "thin png": lambda: encode(flat("L", (1, 6_000_000)), "PNG", compress_level=1),
    "webp": lambda: encode(flat("RGBA"), "WEBP", lossless=True, method=0),
    "avif": lambda: encode(flat("RGBA"), "AVIF", speed=10, subsampling="4:4:4"),
    "heic": lambda: encode(flat("RGB"), "HEIF", enc_params=ULTRAFAST),
    "deep heic": deep_heic,
    "tiff": twelve_bit_tiff_in_one_strip,
}
PRINT_PEAK_GROWTH = """
import re, sys
from pathlib import Path
from geoshot.model.images import decode

def resident(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

before = resident("VmRSS")
decode(sys.stdin.buffer.read(), 224)
print(resident("VmHWM") - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
@pytest.mark.parametrize("codec", CODECS)
def test_the_estimate_is_what_the_codec_really_takes(codec):
    data = CODECS[codec]()
    peak = int(subprocess.check_output([sys.executable, "-c", PRINT_PEAK_GROWTH], input=data))
    estimate = measure(data).memory
    # The first decoding in a process also loads a few megabytes of code.
    assert peak - 5e6 < estimate < 1.5 * peak + 40e6
