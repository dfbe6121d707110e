"""Servers as child processes on loopback, and bounded load against them."""

import asyncio
import io
import itertools
import os
import secrets
import socket
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import aiohttp
import httpx
import numpy as np
import psutil
from PIL import Image

KEY = secrets.token_urlsafe(24)
HEADERS = {"Authorization": f"Bearer {KEY}"}


@dataclass
class Running:
    url: str
    process: psutil.Process
    seconds_to_start: float
    http: httpx.Client


@contextmanager
def started(command_for, health):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=HEADERS, timeout=3600, trust_env=False)
    began, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # The peer is built around ViT-S.
    variables = {"GEOSHOT_BACKBONE": "vit-s"} | dict(os.environ) | {"GEOSHOT_ADMIN_KEY": KEY}
    process = psutil.Popen([sys.executable, *map(str, command_for(port))], env=variables, **quiet)
    try:
        while not _answers(http, health):
            if process.poll() is not None or time.perf_counter() - began > 300:
                raise RuntimeError(f"{command_for(port)} did not start")
            time.sleep(0.02)
        yield Running(f"http://127.0.0.1:{port}", process, time.perf_counter() - began, http)
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def geoshot(data_dir, device, *options):
    arguments = ["-m", "geoshot.app", "serve", "--data-dir", data_dir, "--device", device, *options]
    return started(lambda port: [*arguments, "--port", port], "/health/ready")


def enrol(server, name, images, wait=True):
    files = [("files", (f"{number}.jpg", data)) for number, data in enumerate(images)]
    return server.http.post(f"/classes/{name}/shots", files=files, params={"wait": wait}).raise_for_status().json()


def finish(server, job):
    while (job := server.http.get(f"/jobs/{job['id']}").json())["status"] in ("queued", "running"):
        time.sleep(0.2)
    assert job["status"] == "succeeded", job


def hammer(url, images, connections, seconds, most=100_000):
    """Each request's time in milliseconds, and the images a second."""
    head = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.jpg"\r\n\r\n'
    bodies = itertools.islice(itertools.cycle([head + image + b"\r\n--b--\r\n" for image in images]), most)
    times, began = [], time.perf_counter()

    async def client(session):
        for body in bodies:
            sent = time.perf_counter()
            async with session.post(f"{url}/predict", data=body, raise_for_status=True) as answer:
                await answer.read()
            times.append(1000 * (time.perf_counter() - sent))
            if time.perf_counter() - began > seconds:
                return

    async def run():
        async with aiohttp.ClientSession(
            headers=HEADERS | {"Content-Type": "multipart/form-data; boundary=b"}
        ) as session:
            await asyncio.gather(*(client(session) for _ in range(connections)))

    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        asyncio.run(run())
    return np.array(times), len(times) / (time.perf_counter() - began)


def saved(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def phone_photo(data):
    """Twelve megapixels, with enough sensor noise to make a JPEG of about 2.4 MB."""
    large = np.asarray(Image.open(io.BytesIO(data)).convert("RGB").resize((4000, 3000), Image.Resampling.BICUBIC))
    noise = np.random.default_rng(0).normal(0, 3.6, (3000, 4000, 1))
    return saved(Image.fromarray((large + noise).clip(0, 255).astype(np.uint8)), quality=90)


def classes_in(folder):
    """Each class's photos."""
    return [[file.read_bytes() for file in sorted(sub.iterdir())] for sub in sorted(folder.iterdir())]


def _answers(http, path):
    try:
        return http.get(path).is_success
    except httpx.TransportError:
        return False
