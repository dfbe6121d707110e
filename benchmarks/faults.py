"""Faults under load: clients enrol, rename, delete and predict while processes, files, stores and connections fail.

usage: python benchmarks/faults.py [--faults 100] [--seeds 0 1 2] [--results FOLDER]

Each seed is one round on a fresh cluster, and fixes its faults and their order. Where each fault lands is up to the
scheduler. A round whose result is in FOLDER already is not run again, so a run can be resumed, or shared out among
machines by seed. The report sums the rounds, and the exit status is 1 if an invariant was broken.

It needs Linux, `postgres` and SeaweedFS's `weed`, and root to mount the small disk that it fills.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from sqlalchemy import select

from backends import S3, Postgres
from fault_run.audit import Auditor
from fault_run.clients import Editor, Predictor
from fault_run.cluster import Cluster
from fault_run.erasure import ErasureAuditor
from fault_run.injector import MIX, RESTARTS, Injector
from fault_run.record import SPREAD, Tally, report
from geoshot.app.projects.lifecycle import create_project
from geoshot.app.store.tables import BaseRow
from stack import eventually, small_disk, swatch, write_untrained_base

# The second is deleted at the end, so its name must be one that a search finds nowhere else.
PROJECTS = ("default", "second-project")


def write_base(path):
    """The smallest network that geoshot has, so that jobs are short and many versions meet the faults."""
    from geoshot.model.networks.backbones import new_network

    return write_untrained_base(path, lambda: new_network("c64f", image_size=16))


def draw_faults(count, seed, database, storage, few_restarts):
    """From a deck with the shares of MIX, less the faults of services that are not in use."""
    deck = [kind for kind, share in MIX.items() for _ in range(share)]
    if few_restarts:
        deck += 4 * [kind for kind in deck if kind not in RESTARTS]
    if database != "postgresql":
        deck = [kind for kind in deck if "database" not in kind]
    if storage != "s3":
        deck = [kind for kind in deck if "s3" not in kind]
    decks = -(-count // len(deck))
    return random.Random(seed).sample(deck * decks, count)


def run_round(faults, seed, logs, base, s3, database="postgresql"):
    """Gives the round's result. Without an `s3` server, the files go to a folder."""
    tally = Tally()
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        root.chmod(0o755)
        disk = stack.enter_context(small_disk(root / "disk", 160))
        if s3:
            others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
            stack.enter_context(patch.dict(os.environ, others | s3.variables, clear=True))
        postgres = None
        if database == "postgresql":
            (disk / "postgres").mkdir()
            postgres = stack.enter_context(Postgres(disk / "postgres", logs / "postgres.log")).wait()
        cluster = stack.enter_context(Cluster(tally, disk, logs, base, postgres, s3))
        add_second_project(cluster)
        keep_photos_for_review(cluster)
        measure_spread(cluster, tally)
        make_faults_under_load(cluster, tally, faults, seed)
    return tally.result()


def add_second_project(cluster):
    with cluster.store.database.read() as session:
        base_id = session.scalars(select(BaseRow.id)).one()
    create_project(cluster.store, PROJECTS[1], base_id)
    eventually(lambda: all(replica.http.get(f"/projects/{PROJECTS[1]}").is_success for replica in cluster.replicas))


def keep_photos_for_review(cluster):
    """Then predictions write to both stores too, and leave photos that must go with the project."""
    settings = {"review": True, "review_all": True}
    cluster.replicas[0].http.patch(f"/projects/{PROJECTS[1]}", json=settings).raise_for_status()


def measure_spread(cluster, tally):
    """From the answer of one replica to the first prediction of that class by the other."""

    def measure(name, poster, other):
        image = swatch("orange", name)
        poster.http.post(f"/classes/{name}/shots", content=image).raise_for_status()
        started = time.monotonic()
        eventually(lambda: f'"{name}"' in other.http.post("/predict", content=image).text)
        seconds = time.monotonic() - started
        tally.seconds["spread of a class"].append(seconds)
        tally.check(SPREAD, name, seconds <= 1, f"{name} took {seconds:.1f} s")
        poster.http.delete(f"/classes/{name}").raise_for_status()

    measure("there", *cluster.replicas)
    measure("back", *reversed(cluster.replicas))


def make_faults_under_load(cluster, tally, faults, seed):
    editors = [Editor(cluster, tally, project, seed) for project in PROJECTS]
    injector = Injector(cluster, tally, editors, seed)
    auditor = Auditor(cluster, tally, editors, injector.damaged_files)
    erasure_auditor = ErasureAuditor(cluster, tally, editors)
    predictor = Predictor(cluster, tally, editors)
    clients = [auditor, erasure_auditor, predictor, *editors]
    pauses = random.Random(seed)
    started = time.monotonic()
    with ExitStack() as stack:
        for client in clients:
            stack.enter_context(client)
        for number, kind in enumerate(faults, 1):
            time.sleep(pauses.uniform(0.1, 1))
            print(f"{time.strftime('%X')} {number:4} {kind}", flush=True)
            injector.make(kind)
            tally.faults[kind] += 1
            for thread in (cluster, *clients):
                thread.raise_if_failed()
        time.sleep(1)
    cluster.wait_for([*cluster.replicas, *cluster.workers])
    auditor.finish()
    erasure_auditor.finish(predictor.photos)
    tally.seconds["round"].append(time.monotonic() - started)


def run_seed(seed, folder, options):
    logs = Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=folder))
    base = folder / "tiny.geoshot"
    if not base.exists():
        write_base(base)
    drawn = draw_faults(options.faults, seed, options.database, options.storage, options.few_restarts)
    faults = options.only or drawn
    with ExitStack() as stack:
        s3 = None
        if options.storage == "s3":
            s3 = stack.enter_context(S3(Path(stack.enter_context(tempfile.TemporaryDirectory())), logs / "s3.log"))
            s3.wait()
        return run_round(faults, seed, logs, base, s3, options.database)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=100, help="In each round")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--results", type=Path, help="For results and logs. By default a new temporary folder")
    parser.add_argument("--database", choices=["postgresql", "sqlite"], default="postgresql")
    parser.add_argument("--storage", choices=["s3", "folder"], default="s3")
    parser.add_argument("--few-restarts", action="store_true", help="Far quicker on a busy machine")
    parser.add_argument("--only", nargs="+", choices=MIX, help="These faults, in this order")
    options = parser.parse_args()
    folder = (options.results or Path(tempfile.mkdtemp(prefix="geoshot-faults-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"The results and logs are in {folder}")
    results = []
    for seed in options.seeds:
        path = folder / f"seed-{seed}.json"
        if not path.exists():
            path.write_text(json.dumps(run_seed(seed, folder, options)))
        results.append(json.loads(path.read_text()))
    print(report(results))
    sys.exit(any(whys for result in results for whys in result["broken"].values()))


if __name__ == "__main__":
    main()
