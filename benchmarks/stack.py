"""geoshot's own processes on loopback, and a tiny base for them, for the fault run and the tests."""

import io
import itertools
import os
import random
import secrets
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from PIL import Image

KEY = f"gs_{secrets.token_urlsafe(32)}"
# Debian keeps the server's programs off PATH.
SEARCH_PATH = os.pathsep.join([os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def happens(condition, seconds, pause=0.05):
    """What `condition` gives once that is true, or what it last gave if `seconds` pass first."""
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if result or time.monotonic() > deadline:
            return result
        time.sleep(pause)


def eventually(condition, seconds=180):
    result = happens(condition, seconds)
    assert result, "it never happened"
    return result


def environment(**settings):
    """This process's variables, with these settings in place of its own."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GEOSHOT_")}
    return inherited | {f"GEOSHOT_{name.upper()}": str(value) for name, value in settings.items()}


def write_tiny_base(path):
    """An untrained ViT of 0.4 million weights."""
    import timm

    from geoshot.model.base import Backbone
    from geoshot.model.networks.backbones import split

    backbone = Backbone(name="test_vit", image_size=160, mean=(0.5,) * 3, std=(0.5,) * 3)
    return write_untrained_base(path, lambda: split(backbone, timm.create_model(backbone.name)))


def write_untrained_base(path, make_network):
    """A base with no class, and its graphs in `cache` beside it."""
    import numpy as np
    import torch

    from geoshot.model.base import Header, write_base
    from geoshot.model.graphs.export import graphs_of
    from geoshot.model.networks.backbones import arrays_of
    from geoshot.model.scoring.calibration import Calibration

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = make_network()
    backbone = network.backbone
    calibration = Calibration(scale=25, threshold=0.5, cohesion=0.7)
    header = Header(backbone=backbone, trunk_id=network.trunk_id(), labels=[], scale=12, calibration=calibration)
    nothing = np.zeros((0, len(network.top.centre)), np.float32)
    head = {"weights": nothing, "held_out": nothing, "held_out_labels": np.zeros(0, np.int64)}
    write_base(path, header, trunk=arrays_of(network.trunk), top=arrays_of(network.top), head=head)
    graphs_of(network, path.with_name("cache"), "cpu")
    return path


def swatch(colour, seed):
    """A small PNG of noise around one colour, which even the tiny base can tell from other colours."""
    noise = Image.frombytes("RGB", (32, 32), random.Random(seed).randbytes(3 * 32 * 32))
    file = io.BytesIO()
    Image.blend(Image.new("RGB", noise.size, colour), noise, 0.1).save(file, "PNG")
    return file.getvalue()


class Process:
    """Can be killed and started again. What it prints goes to `log`."""

    def __init__(self, command, log, **options):
        self.command = [str(part) for part in command]
        self.log = log
        self.options = options

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            # In a session of its own, as a service is: Ctrl-C then stops them in order, through `__exit__`.
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, start_new_session=True, **self.options
            )

    def kill(self):
        if self.alive:
            for process in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    @property
    def alive(self):
        return self.process.poll() is None

    def printed(self):
        """Since it last started."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def wait(self):
        def check():
            assert self.alive, self.printed()[-3000:]
            return self.ready()

        eventually(check, 400)
        return self


class Replica(Process):
    """`geoshot serve` on a port that it keeps over restarts. Keyword arguments are settings."""

    def __init__(self, log, worker=False, variables=None, **settings):
        [port] = free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {KEY}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=False)
        self.data_dir = settings.get("data_dir")
        variables = environment(port=port, worker=worker, admin_key=KEY, **settings) | (variables or {})
        super().__init__([sys.executable, "-m", "geoshot.app", "serve"], log, env=variables)

    def ready(self):
        with suppress(httpx.TransportError):
            return self.http.get("/health/ready").is_success
        return False


class Worker(Process):
    """`geoshot worker` on one core: with the tiny base, more threads would only wait for each other."""

    _cores = itertools.cycle(sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [])

    def __init__(self, log, program=("-m", "geoshot.app"), variables=None, **settings):
        self.data_dir = settings.get("data_dir")
        command = ["taskset", "--cpu-list", next(self._cores), sys.executable, *program, "worker"]
        super().__init__(command, log, env=environment(**settings) | (variables or {}))

    def ready(self):
        return self.alive and "The worker is ready" in self.printed()


@contextmanager
def small_disk(folder, megabytes):
    """A file system of its own, so that filling it harms nothing else. Mounting one takes root."""
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=755", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
