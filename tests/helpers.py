"""Real photos and a real server process."""

import io
import os
import random
import shutil
import sqlite3
import struct
import subprocess
import sys
import uuid
import zlib
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil
import pytest
import skimage.data
from PIL import Image
from prepare_small_sets import draw_arrow

from stack import SEARCH_PATH, environment, eventually, free_ports

SUBJECTS = ("astronaut", "coffee", "cat", "rocket", "brick", "grass", "gravel", "coins", "immunohistochemistry", "text")
# Tests run on the small network unless they say otherwise. An empty setting counts as unset.
QUICK = {"backbone": "vit-s"}
AWKWARD_NAMES = [
    *("AC/DC", "what?", "50% off", "[test]", "a+b", "C#", "x/shots", "cre\u0300me bru\u0302le\u0301e", "牛奶"),
    *("👩‍🔬", "007", "null", "<b>x</b>", "=1+1", "%2F", "../up", "CON", ".hidden", "a\\b", "notes.txt"),
]


@cache
def picture(subject):
    return Image.fromarray(getattr(skimage.data, subject)()).convert("RGB")


def encode(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def photo(subject, number=0):
    """One of many different views of a scikit-image sample."""
    whole = picture(subject)
    draw = random.Random(f"{subject}{number}")
    width, height = (round(side * draw.uniform(0.6, 0.9)) for side in whole.size)
    left = draw.randint(0, whole.width - width)
    top = draw.randint(0, whole.height - height)
    return encode(whole.crop((left, top, left + width, top + height)), quality=90)


def photos(subject, count, start=0):
    return [photo(subject, number) for number in range(start, start + count)]


def arrow(side, number):
    return encode(draw_arrow(side, number), quality=90)


def png_declaring(width, height):
    """A tiny file whose header claims this size."""
    data = bytearray(encode(Image.new("L", (8, 8)), "PNG"))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def write_classes(root, subjects, count):
    for subject in subjects:
        (root / subject).mkdir(parents=True)
        for number, data in enumerate(photos(subject, count)):
            (root / subject / f"{number}.jpg").write_bytes(data)
    return root


def as_files(images):
    return [("files", (f"{number}.jpg", data)) for number, data in enumerate(images)]


def class_path(name):
    return f"/classes/{quote(name, safe='')}"


def program(name):
    """The path of a program that a test needs. Without it the test skips, except in CI."""
    return shutil.which(name, path=SEARCH_PATH) or lacking(f"{name} is not installed")


def lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def geoshot(*arguments, **settings):
    """Runs the command line to its end."""
    command = [sys.executable, "-m", "geoshot.app", *map(str, arguments)]
    return subprocess.run(command, env=environment(**QUICK | settings), capture_output=True, text=True, timeout=600)


def worker_of(server):
    """The process of the worker that this `geoshot serve` process runs, once there is one."""

    def running():
        for child in psutil.Process(server.pid).children():
            with suppress(psutil.NoSuchProcess):
                if "geoshot.app.worker" in child.cmdline():
                    return child
        return None

    return eventually(running)


class Api(httpx.Client):
    """A client of one project."""

    def __init__(self, url, key, project=None):
        self.name = project or "default"
        base_url = f"{url}/projects/{project}" if project else url
        super().__init__(base_url=base_url, headers={"Authorization": f"Bearer {key}"}, timeout=180, trust_env=False)

    def enrol(self, name, images, wait=True):
        answer = self.post(f"{class_path(name)}/shots", files=as_files(images))
        assert answer.status_code == 202, answer.text
        enrolled = answer.json()
        if wait:
            enrolled["job"] = self.finished(enrolled["job"])
        return enrolled

    def finished(self, job, status="succeeded"):
        """Waits for the job to end, with this status."""

        def ended():
            latest = self.get(f"/jobs/{job['id']}").json()
            return latest["finished_at"] and latest

        job = eventually(ended)
        assert job["status"] == status, job
        return job

    def predict(self, images, **params):
        answer = self.post("/predict", files=as_files(images), params=params)
        assert answer.status_code == 200, answer.text
        return answer.json()["results"]

    def labels(self, images, **params):
        return [result["label"] for result in self.predict(images, **params)]

    def running(self, job):
        """Waits until a worker has taken the job."""
        eventually(lambda: self.get(f"/jobs/{job['id']}").json()["status"] != "queued")
        return job

    def items(self, path, **params):
        return self.get(path, params=params).raise_for_status().json()["items"]


class Server:
    """`geoshot serve` on a free loopback port. Keyword arguments are settings."""

    def __init__(self, data_dir: Path, **settings):
        self.data_dir = data_dir
        self.settings = settings
        self.log = data_dir.with_name(f"{data_dir.name}.log")
        [self.port] = free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "geoshot.app", "serve"],
                env=environment(data_dir=self.data_dir, port=self.port, **QUICK | self.settings),
                stdout=log,
                stderr=log,
            )
        try:
            eventually(self._ready, 400)
        except BaseException:
            self.process.kill()
            raise
        self.key = self.settings.get("admin_key") or (self.data_dir / "admin-key").read_text().strip()
        self.api = Api(self.url, self.key)
        return self

    def __exit__(self, *_):
        self.api.close()
        self.process.terminate()
        self.process.wait(60)

    def new_project(self, base="none", **fields):
        name = uuid.uuid4().hex[:8]
        self.api.post("/projects", json={"name": name, "base": base} | fields).raise_for_status()
        return Api(self.url, self.key, name)

    def worker(self):
        return worker_of(self.process)

    @contextmanager
    def paused_worker(self):
        """Holds jobs where they are. The write lock is taken first, so that the worker is never frozen with it."""
        worker = self.worker()
        frozen = [*worker.children(), worker]  # With its watcher, which would otherwise kill it.
        with closing(sqlite3.connect(self.data_dir / "geoshot.db", timeout=60)) as database:
            database.execute("BEGIN IMMEDIATE")
            for process in frozen:
                process.suspend()
            eventually(lambda: worker.status() == psutil.STATUS_STOPPED)
        try:
            yield worker
        finally:
            for process in frozen:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def cli(self, *arguments):
        return geoshot(*arguments, data_dir=self.data_dir)

    def _ready(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return httpx.get(f"{self.url}/health/ready", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False
