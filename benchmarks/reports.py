"""How long reports take over HTTP, with default settings.

usage: python benchmarks/reports.py FOLDER [--tests 2000]

FOLDER has `train` and `test` splits of class folders, as `all` from prepare_grocery.py has. Five classes are enrolled.
"""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from stack import Replica


@contextmanager
def timed(what):
    started = time.perf_counter()
    yield
    print(f"{what}: {time.perf_counter() - started:.2f} s", flush=True)


def post(api, route, files):
    return api.post(route, files=[("files", (file.name, file.read_bytes())) for file in files]).raise_for_status()


def report(api, number):
    while (answer := api.get(f"/versions/{number}/report?wait=true").raise_for_status()).status_code == 202:
        pass
    return answer.json()


def run(api, folder, count):
    first, *others = sorted((folder / "train").iterdir())[:5]
    for product in others:
        job = post(api, f"/classes/{product.name}/shots?wait=true", sorted(product.iterdir())[:5]).json()["job"]
    with timed("Posting the test photos, and the first report"):
        for product in sorted((folder / "test").iterdir()):
            if files := sorted(product.iterdir())[:count]:
                post(api, f"/classes/{product.name}/tests", files)
                count -= len(files)
        print(f"{report(api, job['version'])['photos']} test photos")
    with timed("Setting max_error, and a report"):
        api.patch("/projects/default", json={"max_error": 0.05}).raise_for_status()
        report(api, job["version"])
    api.patch("/projects/default", json={"max_error": None}).raise_for_status()
    with timed("A report of a version that has to be loaded"):
        report(api, job["version"] - 1)
    with timed("A job, which measures two versions"):
        job = post(api, f"/classes/{first.name}/shots?wait=true", sorted(first.iterdir())[:5]).json()["job"]
    with timed("The report of its version"):
        report(api, job["version"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tests", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data_dir = Path(scratch, "data")
        with Replica(Path(scratch, "log"), worker=True, data_dir=data_dir) as server:
            server.wait()
            run(server.http, options.folder, options.tests)


if __name__ == "__main__":
    main()
