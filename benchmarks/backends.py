"""A real PostgreSQL and a real S3 server on loopback, for the fault run and the tests."""

import json
import os
import secrets
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg

from stack import SEARCH_PATH, Process, free_ports


class Postgres(Process):
    """`folder` is its own, and everyone must be able to reach it: under root, the server runs as nobody."""

    def __init__(self, folder, log):
        [self.port] = free_ports(1)
        self._password = secrets.token_hex(16)
        programs = Path(shutil.which("postgres", path=SEARCH_PATH)).resolve().parent
        account = {"user": "nobody"} if os.geteuid() == 0 else {}
        (folder / "password").write_text(self._password)
        if account:
            shutil.chown(folder, **account)
            shutil.chown(folder / "password", **account)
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
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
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
        self.port = self._ports["s3.port"]
        keys = {"accessKey": secrets.token_hex(8), "secretKey": secrets.token_hex(16)}
        identity = {"name": "geoshot", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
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
