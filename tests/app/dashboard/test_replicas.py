"""The dashboard on two replicas that share PostgreSQL and S3, behind an HTTPS proxy that takes turns between them."""

import shutil
import subprocess
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect

from geoshot.app.admin_key import login_link
from helpers import eventually, program
from stack import KEY, Replica, free_ports, swatch
from topology import Nginx


@pytest.fixture
def cluster(backend, tiny_base, tmp_path):
    """Gives the proxy's URL and the replicas."""
    shared = backend()
    certificate = tmp_path / "site.pem"
    make_certificate = ["req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=127.0.0.1"]
    subprocess.run([program("openssl"), *make_certificate, "-keyout", certificate, "-out", certificate], check=True)
    with ExitStack() as stack:
        replicas = []
        for name in ("first", "second"):
            shutil.copytree(tiny_base.with_name("cache"), tmp_path / name / "cache")
            replica = Replica(tmp_path / f"{name}.log", data_dir=tmp_path / name, base=tiny_base, **shared)
            replicas.append(stack.enter_context(replica))
        plain_port, port = free_ports(2)
        upstream = "".join(f"server {replica.wait().url.removeprefix('http://')};" for replica in replicas)
        configuration = f"""
            upstream replicas {{ {upstream} }}
            server {{
                listen 127.0.0.1:{plain_port};
                listen 127.0.0.1:{port} ssl;
                ssl_certificate {certificate};
                ssl_certificate_key {certificate};
                location / {{
                    proxy_pass http://replicas;
                    proxy_set_header Host $http_host;
                    proxy_set_header X-Forwarded-Proto $scheme;
                }}
            }}"""
        stack.enter_context(Nginx(tmp_path, "proxy", plain_port, configuration)).wait()
        yield f"https://127.0.0.1:{port}", replicas


@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_a_link_an_undo_and_a_logout_hold_on_both_replicas(cluster, open_browser):
    url, replicas = cluster
    link = login_link(url, KEY)
    dashboard = open_browser(url, ignore_https_errors=True)
    dashboard.page.goto(link)
    dashboard.visit("Classes")
    [cookie] = dashboard.page.context.cookies()
    assert cookie["secure"]

    dashboard.press("Add classes")
    dashboard.choose("Choose photos", {"red.png": swatch("red", 0)})
    dashboard.fill("Class name", "red")
    dashboard.finish("Enrol")
    expect(dashboard.page.locator(".tile img")).to_have_js_property("naturalWidth", 32)
    dashboard.undo()
    dashboard.sees("No classes of your own yet")

    def statuses(method, path, **options):
        answers = (httpx.request(method, replica.url + path, trust_env=False, **options) for replica in replicas)
        return [answer.status_code for answer in answers]

    again = {"json": {"key": link.partition("=")[2]}, "headers": {"X-Geoshot-Dashboard": "1"}}
    assert statuses("POST", "/login", **again) == [401, 401]
    copied = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    assert statuses("GET", "/me", headers=copied) == [200, 200]
    dashboard.press("Log out")
    eventually(lambda: statuses("GET", "/me", headers=copied) == [401, 401])
