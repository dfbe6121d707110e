"""The README's commands and the recipes work as they are written. Only the port and the network differ."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from markdown_it import MarkdownIt
from PIL import Image, ImageOps

from helpers import QUICK, Api, encode, photo, photos, picture, program
from stack import Process, environment, eventually, free_ports

ROOT = Path(__file__).parents[2]
PRODUCTS = {"Oat milk": "brick", "Soy milk": "coffee", "Apple juice": "rocket"}


class Reader:
    """Types the code blocks of one section of a page into a terminal, in their order."""

    def __init__(self, page, heading, folder):
        program("curl")
        self.folder = folder
        [self.port] = free_ports(1)
        text = (ROOT / page).read_text(encoding="utf-8").replace("127.0.0.1:8000", f"127.0.0.1:{self.port}")
        section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        self.commands = []
        self.files = {}
        paragraph = ""
        for token in MarkdownIt().parse(section):
            if token.type == "inline":
                paragraph = token.content
            elif token.type == "fence":
                if saved := re.search(r"Save this as `(.+)`:$", paragraph):
                    self.files[saved[1]] = token.content
                elif token.info == "sh":
                    self.commands.append(token.content)
                paragraph = ""
        self.variables = environment(port=self.port, **QUICK) | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "XDG_DATA_HOME": str(folder),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "no_proxy": "127.0.0.1",
        }
        for name, content in self.files.items():
            self.save(name, content.encode())

    def save(self, name, data):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def save_photos(self, folder, images):
        for number, data in enumerate(images):
            self.save(f"{folder}/{number}.jpg", data)

    def run(self, commands):
        """What they print. Their variables last, as in one terminal."""
        script = f"touch .variables; source .variables; set -a\n{commands}\nexport -p > .variables"
        result = subprocess.run(
            [program("bash"), "-e", "-c", script], cwd=self.folder, env=self.variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def run_next(self):
        return self.run(self.commands.pop(0))

    @contextmanager
    def serving(self, command, data_dir, started_folder):
        """The data folder has had its first start, which would otherwise take most of the test's time."""
        data_dir = shutil.copytree(started_folder, self.folder / data_dir)
        url = f"http://127.0.0.1:{self.port}"
        with ServerTerminal(command, url, self.folder, self.variables) as terminal:
            terminal.wait()
            with Api(url, (data_dir / "admin-key").read_text().strip()) as api:
                yield api
        assert self.commands == []


class ServerTerminal(Process):
    def __init__(self, command, url, folder, variables):
        super().__init__([program("bash"), "-c", command], folder / "server.log", cwd=folder, env=variables)
        self.url = url

    def ready(self):
        try:
            return httpx.get(f"{self.url}/health/ready", trust_env=False).is_success
        except httpx.TransportError:
            return False


def labels_in(printed):
    """From the lines of `geoshot predict`."""
    return [line.split("\t")[1] for line in printed.splitlines() if "\t" in line]


def lookalikes(subject, count):
    """The same thing in slightly other colours, as another flavour's carton would be."""
    tinted = ImageOps.colorize(ImageOps.grayscale(picture(subject)), "navy", "yellow")
    return [encode(Image.blend(picture(subject), tinted, 0.15 + 0.05 * number)) for number in range(count)]


def test_the_readme_learns_a_class_beside_the_everyday_labels(tmp_path, started_folder):
    reader = Reader("README.md", "Try it", tmp_path)
    reader.save(".venv/bin/activate", b"")
    reader.save("goldfish.jpg", photo("coffee"))
    reader.save_photos("carton", photos("brick", 5))
    reader.save("another-carton.jpg", photo("brick", 9))
    reader.save("soy-milk.jpg", photo("gravel"))
    reader.save("1.jpg", photo("brick", 10))
    reader.save("2.jpg", photo("brick", 11))
    with reader.serving("geoshot serve", "geoshot", started_folder) as api:
        before, carton, after, neighbour = labels_in(reader.run_next())
        assert (before, carton, after) == ("espresso", "oat milk", "espresso")
        assert neighbour != "oat milk"
        assert '"label":"oat milk","confidence"' in reader.run_next()
        assert api.get("/classes/oat milk").json()["shots"] == 7


@pytest.fixture
def shop(tmp_path):
    reader = Reader("docs/recipes.md", "A shop", tmp_path)
    for product, subject in PRODUCTS.items():
        reader.save_photos(f"range/{product}", photos(subject, 5))
        reader.save_photos(f"checks/{product}", photos(subject, 30, start=5))
    reader.save_photos("checks/.negatives", lookalikes("rocket", 8) + photos("coins", 4))
    reader.save("till.jpg", photo("brick", 99))
    return reader


def test_the_shop_caps_its_errors_shows_a_price_and_follows_its_spreadsheet(shop, started_folder):
    with shop.serving(shop.commands.pop(0), "shop-data", started_folder) as api:

        def report():
            version = api.get("/projects/default").json()["version"]
            return api.get(f"/versions/{version}/report", params={"wait": True}).json()

        assert "15 new shots in 3 classes" in shop.run_next()

        assert "on 102 test photos" in shop.run_next()
        assert report()["error_rate"] > 0.05

        shop.run_next()
        capped = report()
        assert capped["promised"]
        assert capped["error_rate"] <= 0.05

        shop.run_next()
        till = shop.commands.pop(0)
        assert shop.run(till) == "Oat milk 1.95\n"

        prices = shop.files["range/prices.csv"].replace("1.95", "2.05").replace("Soy milk", "Cat food")
        shop.save("range/prices.csv", prices.encode())
        shutil.rmtree(shop.folder / "range/Soy milk")
        shop.save_photos("range/Cat food", photos("cat", 5))
        shop.save_photos("checks/Cat food", photos("cat", 30, start=5))
        shop.run_next()
        assert shop.run(till) == "Oat milk 2.05\n"
        shop.save("till.jpg", photo("cat", 99))
        assert shop.run(till) == "Cat food 2.40\n"
        shop.save("till.jpg", photo("coffee", 99))
        assert shop.run(till).startswith("Not sure.")


def test_the_inspection_names_each_part_and_keeps_a_strange_one_for_review(tmp_path, started_folder):
    reader = Reader("docs/recipes.md", "Defect inspection", tmp_path)
    parts = {"good": "brick", "scratch": "grass", "stain": "immunohistochemistry"}
    for part, subject in parts.items():
        reader.save_photos(f"parts/{part}", photos(subject, 5))
    reader.save_photos("line", [photo(subject, 99) for subject in (*parts.values(), "astronaut")])
    with reader.serving(reader.commands.pop(0), "line-data", started_folder) as api:
        assert labels_in(reader.run_next()) == [*parts, "(unknown)"]
        eventually(lambda: any(item["label"] is None for item in api.items("/review")))
