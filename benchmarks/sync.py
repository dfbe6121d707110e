"""Times `geoshot import --mirror` of a catalogue in which nothing has changed.

    python benchmarks/sync.py [--photos 10000] [--classes 1000] [--kilobytes 100]

The server has the tiny base and no worker, since such an import runs no network and starts no job.
"""

import argparse
import csv
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stack import KEY, Replica, environment, swatch, write_tiny_base


def write_catalogue(folder, photos, classes, kilobytes):
    """Photos and a table. Each photo is padded after its end, so that it costs as much to read as a real one."""
    (folder / "images").mkdir(parents=True)
    padding = random.Random(0).randbytes(1000 * kilobytes)
    with (folder / "products.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["photo", "product", "sku", "price"])
        for number in range(photos):
            product = number % classes
            (folder / "images" / f"{number}.png").write_bytes(swatch("red", number) + padding)
            table.writerow([f"{number}.png", f"Product {product}", f"{product:06}", "1.95"])


def timed_import(title, folder, server, cache):
    command = [sys.executable, "-m", "geoshot.app", "import", folder, "--mirror", "--no-wait"]
    variables = environment(url=server.url, key=KEY, data_dir=cache) | {"XDG_CACHE_HOME": os.fspath(cache)}
    started = time.perf_counter()
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if result.returncode:
        sys.exit(result.stderr)
    print(f"{title:<40} {seconds:6.1f} s   {result.stdout.splitlines()[0]}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=10_000)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--kilobytes", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "data").mkdir()
        base = write_tiny_base(root / "data" / "tiny.geoshot")
        catalogue = root / "catalogue"
        cache = root / "client-cache"
        write_catalogue(catalogue, options.photos, options.classes, options.kilobytes)
        with Replica(root / "log", data_dir=root / "data", base=base) as server:
            server.wait()
            timed_import("First import", catalogue, server, cache)
            shutil.rmtree(cache, ignore_errors=True)
            timed_import("Unchanged, reading every file", catalogue, server, cache)
            for _ in range(3):
                timed_import("Unchanged, with the digests remembered", catalogue, server, cache)


if __name__ == "__main__":
    main()
