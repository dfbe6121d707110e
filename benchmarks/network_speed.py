"""How quickly a network runs as it is served, and how far its quick precision is from fp32. No server is involved.

usage: python benchmarks/network_speed.py FOLDER [--backbone NAME] [--device cpu|cuda] [--weights-dir DIR]

FOLDER holds JPEG photos, at any depth. Decoding is not timed.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from geoshot.model.cores import usable_cores
from geoshot.model.graphs.export import build_graphs
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.images import decode
from geoshot.model.networks.backbones import arrays_of, new_network

PHOTOS = 256
RUNS = 30


def read_photos(folder, size):
    paths = sorted(folder.rglob("*.jpg"))
    evenly_spread = paths[:: max(1, len(paths) // PHOTOS)][:PHOTOS]
    return np.stack([decode(path.read_bytes(), size) for path in evenly_spread])


def features_in_batches(runtime, top, pixels, batch):
    starts = range(0, len(pixels), batch)
    return np.concatenate([runtime.features(pixels[start : start + batch], [top], alone=True)[0] for start in starts])


def median_seconds(runtime, tops, pixels):
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        runtime.features(pixels, tops, alone=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure(network, device, precision, pixels):
    """Prints the times, and returns the features of `pixels`."""
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        graphs = build_graphs(network, Path(folder), device, precision)
    built = time.perf_counter()
    runtime = Runtime(graphs, device, usable_cores(), for_latency=True)
    # A project with enrolled classes runs two tops: its base's and its version's.
    tops = [runtime.open_top(arrays_of(network.top)) for _ in range(2)]
    runtime.warm(tops)
    print(f"{graphs.report.precision}: built in {built - began:.1f} s, opened in {time.perf_counter() - built:.1f} s")

    for batch in runtime.batch_sizes:
        seconds = median_seconds(runtime, tops, pixels[:batch])
        print(f"  batch of {batch}: {1000 * seconds:.2f} ms, {batch / seconds:.0f} images a second")

    features = features_in_batches(runtime, tops[0], pixels, runtime.max_batch)
    if runtime.max_batch > 1:
        report_agreement("  alone against in a batch", features_in_batches(runtime, tops[0], pixels, 1), features)
    return features


def report_agreement(title, first, second):
    cosines = (first * second).sum(1)
    print(f"{title}: cosine {cosines.mean():.6f} on average, {cosines.min():.6f} at least, over {len(cosines)} photos")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backbone", default="siglip2-b")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--weights-dir", type=Path)
    options = parser.parse_args()

    network = new_network(options.backbone, None, options.weights_dir)
    pixels = read_photos(options.folder, network.backbone.image_size)
    quick = measure(network, options.device, None, pixels)
    exact = measure(network, options.device, "fp32", pixels)
    report_agreement("against fp32", quick, exact)


if __name__ == "__main__":
    main()
