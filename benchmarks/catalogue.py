"""Every feature through every interface, on catalogues of different sizes. Settings are the defaults.

usage: python benchmarks/catalogue.py PHOTOS [--products 30 3000] [--backbone NAME]

PHOTOS holds JPEGs at any depth. Each product gets one of them as its pack shot, and one in ten another as a test photo.
Run it on a quiet machine. It needs Chromium.
"""

import argparse
import base64
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from geoshot import Client
from stack import KEY, Replica, environment

PAGES = ["classes", "class/Product 7", "quality", "tests", "training", "map", "review", "status"]
ROUTES = ["/classes", "/classes?q=7", "/shots", "/tests", "/versions", "/jobs", "/map", "/status", "/metrics"]


class Table:
    """A row for each feature and a column for each size, with the most memory that each process took meanwhile."""

    def __init__(self):
        self.rows = {}
        self.server = None
        self._peaks = [0, 0]
        threading.Thread(target=self._watch, daemon=True).start()

    def time(self, title, work, *arguments, repeats=1, **options):
        self._peaks = [0, 0]
        seconds = []
        for _ in range(repeats):
            began = time.perf_counter()
            result = work(*arguments, **options)
            seconds.append(time.perf_counter() - began)
        self._look()
        cell = "{:.2f} s, {:.0f} + {:.0f} MB".format(sorted(seconds)[repeats // 2], *self._peaks)
        self.rows.setdefault(title, []).append(cell)
        print(f"{title:50} {cell}", flush=True)
        return result

    def _look(self):
        with suppress(psutil.Error):
            api = psutil.Process(self.server.process.pid)
            used = [api.memory_info().rss, sum(child.memory_info().rss for child in api.children())]
            self._peaks = [max(peak, now / 1e6) for peak, now in zip(self._peaks, used, strict=True)]

    def _watch(self):
        while True:
            time.sleep(0.5)
            if self.server:
                self._look()


def write_products(folder, photos):
    for number, photo in enumerate(photos):
        (folder / f"Product {number}").mkdir(parents=True)
        shutil.copy(photo, folder / f"Product {number}")
    return folder


def wait_for_all_jobs(client):
    """A large project retrains in a second job, after the first has published."""
    while any(job["finished_at"] is None for job in client.request("GET", "/jobs")["items"]):
        time.sleep(0.1)


def learning(table, client, packs, spare):
    table.time("Import, until predicted", client.import_catalogue, packs)
    table.time("Then until tuned", wait_for_all_jobs, client)
    for number in range(2):
        enrolled = table.time(f"Five shots, until predicted ({number + 1})", client.enroll, f"New {number}", spare(5))
        table.time(f"Then until its version serves ({number + 1})", client.wait, enrolled.job)
    table.time("Rename a class", client.rename_class, "New 1", "Newer")


def over_http(table, http, spare):
    def call(method, route, **request):
        return http.request(method, route, **request).raise_for_status()

    [photo] = [file.read_bytes() for file in spare(1)]
    for route in ("/predict", "/embed", "/explain"):
        table.time(f"POST {route}", call, "POST", route, content=photo, repeats=5)
    tensor = {"name": "image", "shape": [1], "datatype": "BYTES", "data": [base64.b64encode(photo).decode()]}
    table.time("POST /v2/…/infer", call, "POST", "/v2/models/default/infer", json={"inputs": [tensor]}, repeats=5)
    for route in ROUTES:
        table.time(f"GET {route}", call, "GET", route, repeats=3)
    live = next(version["number"] for version in call("GET", "/versions").json()["items"] if version["active"])
    table.time("GET model.onnx", call, "GET", f"/versions/{live}/model.onnx")


def by_client(table, client, spare, tests):
    table.time("Client: predict", client.predict, *spare(1), repeats=5)
    table.time("Client: 20 photos", lambda: list(client.predict_many(spare(20))))
    table.time("Client: all classes", client.classes)
    table.time("Client: import test photos", client.import_catalogue, tests, as_tests=True)
    table.time("Client: first report", client.report)
    table.time("Client: report", client.report)


def by_command(table, server, packs, spare, scratch):
    def geoshot(*arguments):
        variables = environment(url=server.url, key=KEY, data_dir=server.data_dir) | {"XDG_CACHE_HOME": str(scratch)}
        command = [sys.executable, "-m", "geoshot.app", *arguments]
        subprocess.run(command, env=variables, check=True, capture_output=True)

    table.time("geoshot predict", geoshot, "predict", *spare(1))
    table.time("geoshot report", geoshot, "report")
    table.time("geoshot import --mirror", geoshot, "import", packs, "--mirror")
    table.time("geoshot export", geoshot, "export", scratch / "export.zip")
    table.time("geoshot backup", geoshot, "backup", scratch / "backup")
    table.time("geoshot restore", geoshot, "restore", scratch / "backup", "--data-dir", scratch / "restored")
    table.time("geoshot check", geoshot, "check")


def in_browser(table, url):
    def load(page, place):
        page.goto("about:blank")
        page.goto(f"{url}/admin/#/default/{place}")
        page.wait_for_function("document.querySelector('h1') && !document.querySelector('.loading')")

    with sync_playwright() as playwright:
        executable = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=executable).new_page(bypass_csp=True)
        page.request.post(f"{url}/login", data={"key": KEY}, headers={"X-Geoshot-Dashboard": "1"})
        for place in PAGES:
            table.time(f"Dashboard: {place}", load, page, place)


def last_of_all(table, client, spare):
    """Detection keeps a second network in memory, and a deletion starts a long job."""
    table.time("Client: first detect", client.detect, *spare(1))
    table.time("Client: detect", client.detect, *spare(1))
    table.time("Delete a class", client.delete_class, "Newer")


def measure(table, photos, products, settings, scratch):
    unused = iter(photos)

    def spare(count):
        return [next(unused) for _ in range(count)]

    packs = write_products(scratch / "packs", spare(products))
    tests = write_products(scratch / "tests", spare(products // 10))
    with Replica(scratch / "log", worker=True, data_dir=scratch / "data", **settings) as server:
        table.server = server.wait()
        client = Client(server.url, KEY, timeout=None)
        client.wait(client.start_job())  # The worker has finished starting.
        learning(table, client, packs, spare)
        over_http(table, server.http, spare)
        by_client(table, client, spare, tests)
        by_command(table, server, packs, spare, scratch)
        in_browser(table, server.url)
        last_of_all(table, client, spare)
        server.kill()
        server.start()
        table.time("Restart", server.wait)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--products", type=int, nargs="+", default=[30, 3000])
    parser.add_argument("--backbone", default="siglip2-b")
    options = parser.parse_args()

    photos = sorted(options.photos.rglob("*.jpg"))
    random.Random(0).shuffle(photos)
    table = Table()
    for products in options.products:
        with tempfile.TemporaryDirectory() as scratch:
            measure(table, photos, products, {"backbone": options.backbone}, Path(scratch))
    print("\n| Time, and the API's + the worker's memory |", " | ".join(map(str, options.products)), "|")
    for title, cells in table.rows.items():
        print(f"| {title} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
