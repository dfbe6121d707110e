"""The services of docker-compose.yml as plain processes, from its own commands and environment.

Volumes become folders, and host names loopback addresses.
"""

import json
import re
import socket
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler, UDPServer

import httpx
from huggingface_hub import hf_hub_download

from geoshot.model.networks.hub import REVISIONS
from helpers import environment, program
from kept import ROOT
from stack import Process

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def compose_services(*more_files):
    files = [part for name in ("docker-compose.yml", *more_files) for part in ("--file", name)]
    command = [program("docker-compose"), *files, "config", "--no-env-resolution", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment()))["services"]


class Container(Process):
    """A service of geoshot's image. strace notes each address that it, its children or their native code turn to."""

    def __init__(self, service, folder, name, **variables):
        self._service = service
        volumes = {volume["target"]: folder / volume["source"] for volume in service["volumes"]}
        volumes["/home"] = folder / f"{name}-home"  # Each container has its own.
        home = volumes["/home"] / "geoshot"
        home.mkdir(parents=True)

        def moved(text):
            """A path in the container becomes one in `folder`."""
            return re.sub(r"^/\w+", lambda top: str(volumes.get(top[0], top[0])), text)

        pairs = " ".join(re.findall(r"^ENV (GEOSHOT_.*)", DOCKERFILE, re.M)).split()
        of_image = dict(pair.split("=") for pair in pairs)
        given = {name: moved(value) for name, value in (of_image | service.get("environment", {})).items()}
        self.variables = {"PATH": str(Path(sys.executable).parent), "HOME": str(home)} | given | variables
        self.url = "http://{GEOSHOT_HOST}:{GEOSHOT_PORT}".format_map(self.variables)
        self._trace = folder / f"{name}.trace"
        tracer = [program("strace"), "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-s0"]
        command = [*json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.M)[1]), *map(moved, service["command"])]
        super().__init__([*tracer, "-Ao", self._trace, *command], folder / f"{name}.log", env=self.variables)

    def ready(self):
        return answers(f"{self.url}/health/ready")

    def health_check(self, **variables):
        """The exit status of the service's own check, or else of the image's."""
        if "healthcheck" in self._service:
            command = self._service["healthcheck"]["test"][1:]
        else:
            command = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.M)[1])
        return subprocess.run(command, env=self.variables | variables, capture_output=True).returncode

    def contacted(self):
        """A look-up of a name counts too, as port 53 of the name server."""
        found = re.findall(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]*)"', self._trace.read_text())
        return {f"{host}:{port}" for port, host in found}


class Nginx(Process):
    def __init__(self, folder, name, port, server):
        self.url = f"http://127.0.0.1:{port}"
        paths = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        main = f"daemon off; master_process off; pid pid; events {{}} http {{ {paths} access_log off;\n{server}}}"
        prefix = folder / name
        prefix.mkdir()
        (prefix / "nginx.conf").write_text(main)
        super().__init__([program("nginx"), "-p", prefix, "-c", "nginx.conf", "-e", "stderr"], prefix / "log")

    def ready(self):
        return answers(self.url)


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, verify=False).status_code < 500
    return False


def name_server(hosts):
    """In place of Docker's: any name has all of these addresses."""

    class Handler(BaseRequestHandler):
        def handle(self):
            query, channel = self.request
            header = query[:2] + struct.pack(">5H", 0x8180, 1, len(hosts), 0, 0)
            records = [struct.pack(">3HIH", 0xC00C, 1, 1, 600, 4) + socket.inet_aton(host) for host in hosts]
            channel.sendto(b"".join([header, query[12:], *records]), self.client_address)

    return _serving(UDPServer(("127.0.0.1", 0), Handler))


def model_hub(repository, requests):
    """Holds one model's real weights, and notes each request in `requests`."""
    weights = Path(hf_hub_download(repository, "model.safetensors", revision=REVISIONS[repository]))

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("X-Repo-Commit", REVISIONS[repository])
            self.send_header("ETag", "1")
            self.send_header("Content-Length", weights.stat().st_size)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(weights.read_bytes())

        def log_request(self, *_):
            requests.append((self.command, self.path))

    return _serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler))


@contextmanager
def _serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield "{}:{}".format(*server.server_address)
        finally:
            server.shutdown()
