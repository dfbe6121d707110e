"""A first start of the Compose topology, behind the manual's nginx under a path prefix."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx
import psycopg
import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from psycopg import sql

from backends import Postgres
from geoshot.app.store.database_password import ensure_database_password
from geoshot.model.networks.hub import REVISIONS
from helpers import Api, as_files, class_path, eventually, photo, photos, program
from kept import ROOT
from stack import free_ports
from topology import DOCKERFILE, Container, Nginx, compose_services, model_hub, name_server

PREFIX = "/geoshot"
NAME = "AC/DC? 100%"
STARTER = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
HOSTS = ("127.0.0.1", "127.0.0.2")
GONE = "127.0.0.3"  # The name server lists it as a replica, but nothing listens there.
WALL = photo("brick", 9)


def start_postgres(stack, service, folder):
    """Does what the image's entry point would with the service's variables."""
    variables = service["environment"]
    own = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    password = (folder / variables["POSTGRES_PASSWORD_FILE"].lstrip("/")).read_text()
    postgres = stack.enter_context(Postgres(own, folder / "postgres.log")).wait()
    user = sql.Identifier(variables["POSTGRES_USER"])
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute(sql.SQL("CREATE DATABASE {}").format(user))
        connection.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(user, password))
    return postgres


def start_proxies(stack, folder, api_port):
    """Compose's own, and the manual's in front of it."""
    inner, outer = free_ports(2)
    resolver = stack.enter_context(name_server([*HOSTS, GONE]))
    server = (ROOT / "deploy/nginx.conf").read_text().replace("127.0.0.11", resolver)
    server = server.replace("listen 8000", f"listen 127.0.0.1:{inner}").replace("api:8000", f"api:{api_port}")
    location = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)[1]
    site = f"server {{ listen 127.0.0.1:{outer}; {location.replace(':8000', f':{inner}')} }}"
    proxies = Nginx(folder, "inner", inner, server), Nginx(folder, "outer", outer, site)
    return [stack.enter_context(proxy).wait().url for proxy in proxies]


@pytest.fixture(scope="module")
def site(started_folder, tmp_path_factory):
    """Two replicas, a worker, the database and both proxies, with one class enrolled."""
    services = compose_services()
    folder = tmp_path_factory.mktemp("compose")
    hub_requests = []
    shutil.copytree(started_folder / "cache", folder / "data/cache")  # Only the graphs, which are slow to build.
    with ExitStack() as stack:
        with Container(services["secrets"], folder, "secrets") as secrets:
            assert secrets.process.wait() == 0, secrets.printed()
        postgres = start_postgres(stack, services["postgres"], folder)
        hub = stack.enter_context(model_hub(STARTER, hub_requests))
        database = f"127.0.0.1:{postgres.port}"
        [port] = free_ports(1)

        def start(service, name, **own):
            url = services[service]["environment"]["GEOSHOT_DATABASE_URL"].replace("@postgres", f"@{database}")
            own |= {"GEOSHOT_DATABASE_URL": url, "GEOSHOT_ROOT_PATH": PREFIX, "HF_ENDPOINT": f"http://{hub}"}
            own |= {"GEOSHOT_BACKBONE": "vit-s"}
            return stack.enter_context(Container(services[service], folder, name, **own))

        replicas = [start("api", host, GEOSHOT_HOST=host, GEOSHOT_PORT=str(port)) for host in HOSTS]
        worker = start("worker", "worker")
        for replica in replicas:
            replica.wait()
        inner, outer = start_proxies(stack, folder, port)
        key = (folder / "data/admin-key").read_text().strip()
        url = outer + PREFIX
        api = stack.enter_context(Api(url, key))
        posted = api.post(f"{class_path(NAME)}/shots?wait=true", files=as_files(photos("brick", 2)))
        api.finished(posted.raise_for_status().json()["job"])
        yield SimpleNamespace(**locals())


def log_lines(*containers):
    return [json.loads(line) for container in containers for line in container.log.read_text().split("\n")[:-1]]


def scrape(site, replica):
    with Api(replica.url, site.key) as api:
        families = text_string_to_metric_families(api.get("/metrics").raise_for_status().text)
    return {
        " ".join([sample.name.removeprefix("geoshot_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def test_the_cpu_image_asks_for_the_cpu_wheel_on_the_projects_python(tmp_path):
    listing = re.search(r"^RUN python (-c .*?> requirements.txt)", DOCKERFILE, re.M | re.S)[1]
    rewriting = re.search(r"^RUN (sed .* requirements.txt)", DOCKERFILE, re.M)[1]
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    subprocess.run(f"'{sys.executable}' {listing} && {rewriting}", shell=True, cwd=tmp_path, check=True)
    runtimes = re.findall(r"^onnxruntime[^>]*", (tmp_path / "requirements.txt").read_text(), re.M)
    assert set(runtimes) == {"onnxruntime"}
    assert f"FROM python:{(ROOT / '.python-version').read_text().strip()}-" in DOCKERFILE


@pytest.mark.parametrize(("files", "target"), [((), "cpu"), (("docker-compose.gpu.yml",), "cuda")])
def test_compose_publishes_one_loopback_port_and_holds_no_password(files, target):
    services = compose_services(*files)
    ports = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", [])]
    assert ports == [("proxy", "127.0.0.1")]
    assert not re.search(r'PASSWORD"|ADMIN_KEY|://\w+:\w+@|container_name', json.dumps(services))
    assert {service["build"]["target"] for service in services.values() if "build" in service} == {target}
    assert f"FROM runtime AS {target}\n" in DOCKERFILE
    with_gpu = {name for name, service in services.items() if '["gpu"]' in json.dumps(service)}
    assert with_gpu == ({"api", "worker"} if files else set())


def test_the_database_password_is_random_private_and_made_once(site, tmp_path):
    files = sorted((site.folder / "secrets").iterdir())
    before = [file.read_text() for file in files]
    for folder in (site.folder / "secrets", tmp_path):
        ensure_database_password(folder)
    assert [(file.read_text(), stat.S_IMODE(file.stat().st_mode)) for file in files] == [(t, 0o600) for t in before]
    assert (tmp_path / "password").read_text() not in before


def test_names_and_locations_hold_under_the_prefix(site):
    assert site.api.get(class_path(NAME)).json()["name"] == NAME
    assert site.api.labels([WALL]) == [NAME]
    location = site.posted.headers["location"]
    assert location == f"{PREFIX}/jobs/{site.posted.json()['job']['id']}"
    assert site.api.get(site.outer + location).json()["status"] == "succeeded"
    for start in (site.url, f"{site.url}/", f"{site.url}/admin", site.inner + PREFIX):
        assert site.api.get(start, follow_redirects=True).url.path == f"{PREFIX}/admin/"
    assert "error" in site.api.get("/v2/models/missing").json()
    assert httpx.get(f"{site.url}/classes", trust_env=False).status_code == 401


def test_a_proxy_may_also_take_the_prefix_off(site):
    assert site.api.get(site.inner + class_path(NAME)).json()["name"] == NAME
    assert site.api.get(f"{site.inner}/openapi.json").json()["servers"] == [{"url": PREFIX}]


def test_the_refusal_of_a_large_upload_comes_through_both_proxies(site):
    for _ in range(3):  # A proxy that is set up wrongly still passes it on at times.
        answer = site.api.post("/predict", content=bytes(70_000_000))
        assert (answer.status_code, "GEOSHOT_MAX_IMAGE_MB" in answer.text) == (413, True)
    assert site.api.post("/predict", content=WALL + bytes(3_000_000)).status_code == 200


def test_the_dashboard_and_the_api_docs_work_under_the_prefix(site):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page()
        page.set_default_timeout(120_000)
        urls = []
        failed = []
        page.on("request", lambda request: urls.append(request.url))
        page.on("response", lambda response: response.status >= 400 and failed.append(response.url))
        page.goto(f"{site.url}/admin/#key={site.key}")
        page.get_by_role("navigation").get_by_role("link", name="Classes").click()
        expect(page.get_by_title(NAME, exact=True)).to_be_visible(timeout=60_000)
        expect(page.get_by_role("main").locator("img").first).not_to_have_js_property("naturalWidth", 0)
        assert [cookie["path"] for cookie in page.context.cookies()] == [PREFIX]
        page.goto(f"{site.url}/docs")
        page.locator('[data-path="/me"]').click()
        page.get_by_role("button", name="Try it out").click()
        with page.expect_response(f"{site.url}/me") as answer:
            page.get_by_role("button", name="Execute").click()
        assert answer.value.json()["scope"] == "admin"
    assert failed == []
    assert [url for url in urls if not url.startswith((f"{site.url}/", "data:", "blob:"))] == []


def test_metrics_cover_stages_unknowns_jobs_and_the_live_version(site):
    replica = site.replicas[0]
    before = scrape(site, replica)
    with Api(replica.url, site.key) as api:
        assert api.labels([WALL, photo("coffee")]) == [NAME, "espresso"]
        assert api.labels([photo("text")], threshold=1) == [None]
    after = scrape(site, replica)
    gained = {name: value - before.get(name, 0) for name, value in after.items()}
    assert [gained[f"predictions_total {outcome} default"] for outcome in ("labelled", "unknown", "error")] == [2, 1, 0]
    stages = {"upload": 2, "wait": 3, "decode": 3, "score": 2, "request": 2}
    assert {stage: gained[f"stage_seconds_count {stage}"] for stage in stages} == stages
    assert gained["stage_seconds_sum request"] > 0 < gained["stage_seconds_sum network"]
    expected = {"live_version default": 1, "job_seconds_count succeeded": 1, "jobs queued": 0, "workers": 1}
    assert after.items() >= expected.items()
    assert after["job_seconds_sum succeeded"] > 0


def test_the_proxy_spreads_requests_and_passes_over_a_replica_that_is_gone(site):
    def reached_all():
        assert site.api.post("/nowhere", content=b"a body").status_code == 404
        passed_over = GONE in (site.folder / "inner/log").read_text()
        return passed_over and all("/nowhere 404" in replica.printed() for replica in site.replicas)

    eventually(reached_all)


def test_the_health_check_of_the_image_tells_a_server_from_none(site):
    assert site.replicas[0].health_check() == 0
    assert site.replicas[0].health_check(GEOSHOT_PORT=str(*free_ports(1))) == 1


def test_the_health_check_of_the_worker_tells_a_ready_one_from_one_that_is_starting_or_silent(site, tmp_path):
    assert site.worker.health_check() == 0
    other = tmp_path / "health"
    assert site.worker.health_check(GEOSHOT_HEALTH_FILE=str(other)) == 1
    other.touch()
    os.utime(other, (0, time.time() - 60))
    assert site.worker.health_check(GEOSHOT_HEALTH_FILE=str(other)) == 1


def test_up_with_wait_has_something_to_wait_for_in_each_service():
    """It fails on a disabled health check, unless another service waits for that one to end."""
    services = compose_services()
    awaited = {
        name
        for service in services.values()
        for name, dependency in service.get("depends_on", {}).items()
        if dependency["condition"] == "service_completed_successfully"
    }
    assert {name for name, service in services.items() if service.get("healthcheck", {}).get("disable")} <= awaited


def test_logs_are_json_with_request_ids_and_no_secret_even_when_things_fail(site):
    key = site.api.post("/keys", json={"scope": "enrol"}).json()["key"]
    login = {"json": {"key": key}, "headers": {"X-Geoshot-Dashboard": "1"}}
    # The login may reach the other replica, which learns of the key at its next look at the database.
    cookie = eventually(lambda: site.api.post("/login", **login).cookies.get("geoshot"), 10)
    mistake = site.api.delete(f"/keys/{key}?key={site.key}")
    site.postgres.stop()
    try:
        assert scrape(site, site.replicas[0]).items() >= {"database_up": 0, "live_version default": 1}.items()
        eventually(lambda: any(line["logger"] == "dbos" for line in log_lines(site.worker)))
    finally:
        site.postgres.start()
    eventually(lambda: scrape(site, site.replicas[0])["database_up"])
    lines = log_lines(site.worker, *site.replicas)
    (line,) = [line for line in lines if line.get("request_id") == mistake.headers["x-request-id"]]
    assert line.items() >= {"method": "DELETE", "path": "/keys/***", "status": mistake.status_code}.items()
    assert len(line["request_id"]) == 32, "it is not the id that nginx gave"
    secrets = [site.key, key, cookie, (site.folder / "secrets/password").read_text()]
    assert [secret for secret in secrets if secret in json.dumps(lines)] == []


def test_nothing_is_contacted_but_the_database_and_the_hub_for_one_download(site):
    for route in ("/embed", "/explain"):
        site.api.post(route, content=WALL).raise_for_status()
    site.api.post("/projects", json={"name": "second", "base": "imagenet"}).raise_for_status()
    assert set.union(*(replica.contacted() for replica in site.replicas)) == {site.database, site.hub}
    assert site.worker.contacted() == {site.database}
    assert site.secrets.contacted() == set()
    weights = f"/{STARTER}/resolve/{REVISIONS[STARTER]}/model.safetensors"
    assert site.hub_requests == [("HEAD", weights), ("GET", weights)]
