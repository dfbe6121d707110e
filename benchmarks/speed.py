"""geoshot over HTTP, with default settings and 20 classes enrolled, and LitServe beside it.

usage: python benchmarks/speed.py FOLDER [--backbone NAME] [--device cpu|cuda] [--parts peer enrol formats scale soak]

FOLDER holds at least 36 class folders of ten small JPEGs or more. Run it on a quiet machine.
"""

import argparse
import base64
import io
import statistics
import sys
import tempfile
import time
import timeit
import zipfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pillow_heif
import psutil
import torch
from load import classes_in, phone_photo, predict_for, saved
from PIL import Image

from stack import Process, Replica, eventually, free_ports

# Engine, workers and batch size.
PEERS = [
    *[("torch", 1, 1), ("torch", 2, 1), ("torch", 1, 8)],
    *[("bf16", 1, 1), ("bf16", 2, 1)],
    *[("onnx", 1, 1), ("onnx", 2, 1), ("onnx", 1, 8), ("onnx", 2, 4)],
]
PARTS = ["peer", "enrol", "formats", "scale", "soak"]
LONGEST_JOB = 3600


class Peer(Process):
    """LitServe, in one of the set-ups of PEERS."""

    def __init__(self, setup, options, scratch):
        [port] = free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        script = Path(__file__).with_name("litserve_peer.py")
        arguments = [options.backbone, *setup, port, options.device, scratch / "peer.onnx"]
        super().__init__([sys.executable, script, *arguments], scratch / "peer.log")

    def ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False, verify=False).is_success
        return False


@contextmanager
def started(title, scratch, options):
    settings = {"base": options.base, "backbone": options.backbone, "device": options.device}
    began = time.perf_counter()
    with Replica(scratch / "log", worker=True, data_dir=scratch / "data", **settings) as server:
        server.wait()
        print(f"{title}: {time.perf_counter() - began:.1f} s, {server.http.get('/health/ready').json()}")
        server.http.timeout = LONGEST_JOB
        yield server


def post_shots(server, name, images):
    files = [("files", (f"{number}.jpg", data)) for number, data in enumerate(images)]
    return server.http.post(f"/classes/{name}/shots", files=files).raise_for_status().json()


def finish(server, job):
    def latest():
        return server.http.get(f"/jobs/{job['id']}").json()

    eventually(lambda: latest()["finished_at"], LONGEST_JOB)
    assert latest()["status"] == "succeeded", latest()


def class_count(server):
    return server.http.get("/classes?kind=novel").json()["total"]


def megabytes(server):
    time.sleep(6)  # The server gives freed memory back every five seconds.
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


def report_time(title, work, repeats=5):
    seconds = statistics.median(timeit.repeat(work, number=1, repeat=repeats))
    print(f"  {title:34} {1000 * seconds:8.0f} ms")


def serving(urls, small, large, seconds):
    """For each server: the lone medians of small and large photos, and their rates at 8 connections.

    The servers take turns at each figure, so that a change in the machine's speed affects them alike.
    """
    for url in urls:
        predict_for(0.5, url, small, connections=2)  # Warms up.
    medians = [[predict_for(seconds / 2, url, images).median for url in urls] for images in (small, large)]
    rates = [[predict_for(seconds, url, images, 8).per_second for url in urls] for images in (small, large)]
    return np.transpose([medians[0], rates[0], medians[1], rates[1]])


def print_figures(title, figures):
    print("{:38} small {:7.1f} ms {:6.1f}/s   12 MP {:7.1f} ms {:6.1f}/s".format(title, *figures))


def against_peers(server, small, large, options, scratch):
    turns = []
    # Without the hardware for it, bf16 is many times as slow as fp32.
    has_bf16 = options.device == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16")
    for setup in [setup for setup in PEERS if has_bf16 or setup[0] != "bf16"]:
        with Peer(setup, options, scratch) as peer:
            turns.append(serving([server.url, peer.wait().url], small, large, options.seconds))
        print_figures("LitServe {}, {} workers, batch {}".format(*setup), turns[-1][1])
        print_figures("  geoshot beside it", turns[-1][0])
    ours, theirs = np.swapaxes(turns, 0, 1)
    is_time = [True, False, True, False]
    leads = np.where(is_time, theirs / ours, ours / theirs)
    # By our smallest lead. By its own figure, a slow set-up could pass for the best while the machine is quick.
    best = (leads.argmin(0), range(4))
    print_figures("LitServe's best", theirs[best])
    print_figures("  geoshot beside it", ours[best])
    print("Against the best: small {:.2f} x, {:.2f} x   12 MP {:.2f} x, {:.2f} x".format(*leads[best]))


def enrolling(server, classes, title):
    """Five shots of a new class, until it can be predicted and until its version serves."""
    predictable = []
    fine_tuned = []
    for number, photos in enumerate(classes):
        began = time.perf_counter()
        job = post_shots(server, f"{title} {number}", photos[:5])["job"]
        predictable.append(time.perf_counter() - began)
        finish(server, job)
        fine_tuned.append(time.perf_counter() - began)
    print(f"Five shots, {title}: usable in {np.median(predictable):.2f} s, fine-tuned in {np.median(fine_tuned):.2f} s")


def while_training(server, small, classes):
    """A lone caller's p99 beside a job, and a job's time beside callers who fill every core."""

    def run_job(name, photos, beside):
        """Its seconds, and the times of the predictions that were made until it ended."""
        job = post_shots(server, name, photos[5:10])["job"]
        began = time.perf_counter()
        milliseconds = []
        while not server.http.get(f"/jobs/{job['id']}").json()["finished_at"]:
            milliseconds += beside()
        return time.perf_counter() - began, milliseconds

    def callers(count):
        return predict_for(1, server.url, small, count).milliseconds

    idle = predict_for(10, server.url, small)
    alone, _ = run_job("alone", classes[0], lambda: time.sleep(0.1) or [])
    _, beside_job = run_job("beside one", classes[1], partial(callers, 1))
    print(f"p99 idle {idle.p99:.0f} ms, beside a job {np.quantile(beside_job, 0.99):.0f} ms")
    crowded, _ = run_job("beside many", classes[2], partial(callers, 8))
    print(f"A job alone {alone:.1f} s, while predictions fill every core {crowded:.1f} s")


def formats(server, small, large):
    """Each way of sending a picture, small and large."""

    def report(title, repeats=5, path="/predict", **request):
        report_time(title, lambda: server.http.post(path, **request).raise_for_status(), repeats)

    pillow_heif.register_heif_opener()
    quick_saving = {"compress_level": 1, "speed": 10, "method": 0, "enc_params": {"preset": "ultrafast"}}
    for size, image in (("small", small[0]), ("12 MP", large[0])):
        report(f"{size} raw", content=image)
        report(f"{size} multipart", files={"files": image})
        report(f"{size} JSON", json={"images": [base64.b64encode(image).decode()]})
        report(f"{size} embed", path="/embed", content=image)
        report(f"{size} explain", path="/explain", content=image)
        picture = Image.open(io.BytesIO(image))
        report(f"{size} progressive JPEG", 3, content=saved(picture, quality=90, progressive=True))
        for kind in ("PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP"):
            report(f"{size} {kind}", 3, content=saved(picture, kind, **quick_saving))
    report("120 MP JPEG", 1, content=saved(picture.resize((12_650, 9490), Image.Resampling.NEAREST), quality=90))
    for count in (20, 200):
        report(f"{count} small in one request", 1, files=[("files", image) for image in small[:count]])


def at_scale(server, classes, small):
    """Ten thousand classes. Their photos repeat, which makes the import quick and changes nothing for a prediction."""
    photos = [photo for own in classes[:20] for photo in own[:5]]
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for number in range(10_000 - class_count(server)):
            archive.writestr(f"item{number}/0.jpg", photos[number % len(photos)])
    job = server.http.post("/import", content=file.getvalue()).raise_for_status().json()["job"]
    server.http.post(f"/jobs/{job['id']}/cancel").raise_for_status()

    # It takes turns with a project of one class, so that a change in the machine's speed affects both.
    server.http.post("/projects", json={"name": "control"}).raise_for_status()
    control = f"{server.url}/projects/control"
    server.http.post(f"{control}/classes/one/shots?wait=true", content=small[0]).raise_for_status()
    turns = [[predict_for(1, url, small).median for url in (control, server.url)] for _ in range(10)]
    one, many = np.median(turns, 0)
    print(f"Median prediction: {one:.1f} ms with 1 class, {many:.1f} ms with {class_count(server):,}")


def soak(server, small, shots, rounds):
    """Resident memory of the API process, after each round of 200 predictions and 10 versions of a second project."""
    server.http.post("/projects", json={"name": "soak"}).raise_for_status()
    project = f"{server.url}/projects/soak"
    for number in range(1, rounds + 1):
        predict_for(3600, project, small, connections=8, most=200)
        for shot in shots:
            posted = server.http.post(f"{project}/classes/one/shots?wait=true", content=shot).raise_for_status().json()
            server.http.delete(f"{project}/shots/{posted['shots'][0]['id']}?wait=true").raise_for_status()
        print(f"  {number * 200} predictions and {number * 10} versions: {megabytes(server):.0f} MB")


def read_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backbone", default="siglip2-b")
    parser.add_argument("--base", default="imagenet")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--parts", nargs="*", default=["peer", "enrol", "formats"], choices=PARTS)
    parser.add_argument("--seconds", type=float, default=6, help="of load for each figure")
    parser.add_argument("--rounds", type=int, default=20, help="of the soak")
    return parser.parse_args()


def main(options, scratch):
    classes = classes_in(options.folder)
    small = [photo for own in classes for photo in own[-3:]]
    large = [phone_photo(small[0]), phone_photo(small[3])]
    kilobytes = statistics.mean(map(len, small)) / 1e3
    print(f"Small JPEGs of {kilobytes:.0f} kB, and large ones of {len(large[0]) / 1e6:.1f} MB")

    with started("First start", scratch, options) as server:
        if "enrol" in options.parts:
            server.http.post("/jobs?wait=true").raise_for_status()  # The worker has finished starting.
            enrolling(server, classes[:3], "as the first classes")
        for number, photos in enumerate(classes[3 if "enrol" in options.parts else 0 : 20]):
            job = post_shots(server, f"class{number}", photos[:5])["job"]
        finish(server, job)

    with started("Restart", scratch, options) as server:
        server.http.post("/jobs?wait=true").raise_for_status()  # The worker has finished starting.
        print_figures("geoshot", *serving([server.url], small, large, options.seconds))
        if "peer" in options.parts:
            against_peers(server, small, large, options, scratch)
        if "enrol" in options.parts:
            enrolling(server, classes[20:23], "with 20 classes")
            while_training(server, small, classes[30:33])
        if "formats" in options.parts:
            formats(server, small, large)
        if "soak" in options.parts:
            soak(server, small, classes[0][:5], options.rounds)
        print(f"Resident memory of the API: {megabytes(server):.0f} MB")
        if "scale" in options.parts:
            at_scale(server, classes, small)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        main(read_options(), Path(scratch))
