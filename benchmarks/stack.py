"""Real services on loopback for the fault run and the tests: PostgreSQL, an S3 server and geoshot's own processes."""

import io
import itertools
import json
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg
from PIL import Image

KEY = f"gs_{secrets.token_urlsafe(32)}"
# Debian keeps the server's programs off PATH.
SEARCH_PATH = os.pathsep.join([os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def environment(**settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GEOSHOT_")}
    return inherited | {f"GEOSHOT_{name.upper()}": str(value) for name, value in settings.items()}


def write_tiny_base(path):
    """An untrained ViT of 0.4 million weights and no class, with its graphs in `cache` beside it."""
    import numpy as np
    import timm
    import torch

    from geoshot.model.base import Backbone, Header, write_base
    from geoshot.model.graphs.export import graphs_of
    from geoshot.model.networks.backbones import arrays_of, split
    from geoshot.model.scoring.calibration import Calibration

    backbone = Backbone(name="test_vit", image_size=160, mean=(0.5,) * 3, std=(0.5,) * 3)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = split(backbone, timm.create_model(backbone.name))
    calibration = Calibration(scale=25, threshold=0.5, cohesion=0.7)
    header = Header(backbone=backbone, trunk_id=network.trunk_id(), labels=[], scale=12, calibration=calibration)
    nothing = np.zeros((0, len(network.top.centre)), np.float32)
    head = {"weights": nothing, "held_out": nothing, "held_out_labels": np.zeros(0, np.int64)}
    write_base(path, header, trunk=arrays_of(network.trunk), top=arrays_of(network.top), head=head)
    graphs_of(network, path.with_name("cache"), "cpu")
    return path


def swatch(colour, seed):
    """A small PNG of noise around one colour, which even the tiny base can tell from other colours."""
    noise, file = Image.frombytes("RGB", (32, 32), random.Random(seed).randbytes(3 * 32 * 32)), io.BytesIO()
    Image.blend(Image.new("RGB", noise.size, colour), noise, 0.1).save(file, "PNG")
    return file.getvalue()


class Process:
    """Can be killed and started again. What it prints goes to `log`."""

    def __init__(self, command, log, **options):
        self.command, self.log, self.options = [str(part) for part in command], log, options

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
        with suppress(psutil.NoSuchProcess):
            for process in [*psutil.Process(self.process.pid).children(), self.process] if self.alive else []:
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


class Postgres(Process):
    """`folder` is its own, and everyone must be able to reach it: under root, the server runs as nobody."""

    def __init__(self, folder, log):
        [self.port], self._password = free_ports(1), secrets.token_hex(16)
        programs = Path(shutil.which("postgres", path=SEARCH_PATH)).resolve().parent
        account = {"user": "nobody"} if os.geteuid() == 0 else {}
        (folder / "password").write_text(self._password)
        for path in (folder, folder / "password") if account else ():
            shutil.chown(path, **account)
        setup = ["-D", "data", "-U", "geoshot", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        setup += ["--no-locale", "--wal-segsize=1"]
        subprocess.run([programs / "initdb", *setup], cwd=folder, check=True, stdout=subprocess.DEVNULL, **account)
        options = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "min_wal_size=8MB", "max_wal_size=32MB"]
        command = [programs / "postgres", "-D", "data", "-p", self.port, *(f"--{option}" for option in options)]
        super().__init__(command, log, cwd=folder, **account)

    def url(self, database="postgres"):
        return f"postgresql://geoshot:{self._password}@127.0.0.1:{self.port}/{database}"

    def ready(self):
        try:
            psycopg.connect(self.url(), connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := f'test_{secrets.token_hex(6)}')}")
        return self.url(name)

    def stop(self, crash=False):
        """A crash writes nothing out, so the next start recovers from the log."""
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait()

    def kill(self):
        self.stop(crash=True)


class S3(Process):
    """SeaweedFS. `variables` point a client at it, with keys, so that the client looks for none elsewhere."""

    _SERVICES = ("master", "volume", "filer", "s3")

    def __init__(self, folder, log):
        names = [f"{service}.port{kind}" for service in self._SERVICES for kind in ("", ".grpc")]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        keys = {"accessKey": secrets.token_hex(8), "secretKey": secrets.token_hex(16)}
        identity = {"name": "geoshot", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": keys["accessKey"],
            "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
            "AWS_REGION": "us-east-1",
        }
        options = self._ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false"}
        options |= {"dir": ".", "master.peers": "none", "master.volumeSizeLimitMB": 256, "volume.max": 32}
        options |= {"s3.config": "s3.json", "s3.port.iceberg": 0, "volume.minFreeSpace": "100MiB"}
        options |= {"s3.localSocket": "s3.sock", "filer.localSocket": "filer.sock"}
        command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        super().__init__(command, log, cwd=folder)

    def ready(self):
        """With the bucket made. A write may still have to wait: it makes no volume in its first 15 seconds."""
        with httpx.Client(trust_env=False, verify=False) as http, suppress(httpx.TransportError):
            http.get(self.variables["AWS_ENDPOINT_URL"])
            first = f"http://127.0.0.1:{self._ports['filer.port']}/buckets/geoshot/ready"
            return http.put(first, content=b"ready").is_success
        return False

    def kill(self):
        super().kill()
        for service in self._SERVICES:  # It has no option to put these elsewhere.
            Path(f"/tmp/seaweedfs-{service}-grpc-{self._ports[f'{service}.port.grpc']}.sock").unlink(missing_ok=True)

    def new_prefix(self):
        return f"s3://geoshot/{secrets.token_hex(6)}"


class Replica(Process):
    """`geoshot serve` on a port that it keeps over restarts. Keyword arguments are settings."""

    def __init__(self, log, worker=False, **settings):
        [port] = free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {KEY}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=False)
        variables = environment(port=port, worker=worker, admin_key=KEY, **settings)
        super().__init__([sys.executable, "-m", "geoshot.app", "serve"], log, env=variables)

    def ready(self):
        with suppress(httpx.TransportError):
            return self.http.get("/health/ready").is_success
        return False


class Worker(Process):
    """On one core: with the tiny base, more threads would only wait for each other."""

    _cores = itertools.cycle(sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [])

    def __init__(self, log, **settings):
        command = ["taskset", "--cpu-list", next(self._cores), sys.executable, "-m", "geoshot.app", "worker"]
        super().__init__(command, log, env=environment(**settings))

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
