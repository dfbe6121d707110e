"""Faults under load: clients enrol, rename, delete and predict while processes, the database and the disk fail.

usage: python benchmarks/faults.py [--faults 100] [--seed 0] [--database postgresql|sqlite] [--storage s3|folder]

It needs Linux, `postgres` and SeaweedFS's `weed`, and root to mount the small disk that it fills. The seed fixes the
faults, their order and their targets; where each one lands is up to the scheduler. It exits with 1 on a violation.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from sqlalchemy import select

from backends import S3, Postgres
from fault_audit import Auditor
from fault_clients import INVARIANTS, SPREAD, Editor, Predictor, Tally
from fault_cluster import Cluster
from geoshot.app.projects.lifecycle import create_project
from geoshot.app.store.tables import BaseRow
from stack import eventually, small_disk, swatch, write_tiny_base

# How many in a hundred.
MIX = {"kill_replica": 28, "restart_database": 18, "fill_disk": 12, "delete_caches": 8, "corrupt_caches": 10}
MIX |= {"kill_worker": 10, "freeze_worker": 7, "lose_worker": 4, "kill_every_worker": 3}
PROJECTS = ("default", "second")


def draw_faults(count, seed, database):
    deck = [kind for kind, share in MIX.items() if database != "sqlite" or "database" not in kind for _ in range(share)]
    return random.Random(seed).sample(deck * -(-count // len(deck)), count)


def run(faults, seed, logs, database="postgresql", storage="s3", base=None, s3=None):
    """`s3` is a server that runs already."""
    tally = Tally()
    with ExitStack() as stack:
        (root := Path(stack.enter_context(tempfile.TemporaryDirectory()))).chmod(0o755)
        disk, shared, postgres = stack.enter_context(small_disk(root / "disk", 600)), {}, None
        if storage == "s3":
            s3 = s3 or stack.enter_context(S3(root, logs / "s3.log")).wait()
            others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
            stack.enter_context(patch.dict(os.environ, others | s3.variables, clear=True))
        shared["storage_url"] = s3.new_prefix() if storage == "s3" else str(disk / "files")
        if database == "postgresql":
            (disk / "postgres").mkdir()
            postgres = stack.enter_context(Postgres(disk / "postgres", logs / "postgres.log")).wait()
            shared["database_url"] = postgres.new_database()
        base = base or write_tiny_base(root / "tiny.geoshot")
        cluster = stack.enter_context(Cluster(tally, disk, logs, base, postgres, seed, **shared))
        with cluster.store.database.read() as session:
            create_project(cluster.store, PROJECTS[1], session.scalars(select(BaseRow.id)).one())
        eventually(lambda: all(r.http.get("/projects").json()["total"] == len(PROJECTS) for r in cluster.replicas))
        measure_spread(cluster, tally, min(len(faults), 20))
        under_load(cluster, tally, faults, seed)
    return tally


def measure_spread(cluster, tally, repeats):
    """From the answer of one replica to the first prediction of that class by the other."""
    for number in range(repeats):
        name, image = f"spread {number}", swatch("orange", number)
        first, second = (cluster.replicas[(number + turn) % 2].http for turn in (0, 1))
        first.post(f"/classes/{name}/shots", content=image).raise_for_status()
        started = time.monotonic()
        eventually(lambda: f'"{name}"' in second.post("/predict", content=image).text)  # noqa: B023
        tally.seconds["spread of a class"].append(seconds := time.monotonic() - started)
        tally.check(SPREAD, number, seconds <= 1, f"{name} took {seconds:.1f} s")
        first.delete(f"/classes/{name}").raise_for_status()


def under_load(cluster, tally, faults, seed):
    editors = [Editor(cluster, tally, project, seed) for project in PROJECTS]
    auditor, pauses, started = Auditor(cluster, tally, editors), random.Random(seed), time.monotonic()
    with ExitStack() as clients:
        for client in (auditor, Predictor(cluster, tally, editors), *editors):
            client.start()
            clients.callback(client.stop)
        for number, kind in enumerate(faults, 1):
            time.sleep(pauses.uniform(0.3, 2.5))
            print(f"{time.monotonic() - started:4.0f} s  {number:3} {kind}", flush=True)
            getattr(cluster, kind)()
            cluster.faults[kind] += 1
        time.sleep(1)
    cluster.wait_for(cluster.replicas)
    auditor.finish()
    tally.counts.update(cluster.faults)


def report(tally):
    lines = [f"{'Invariant':34}{'Checked':>9}{'Broken':>8}"]
    for name in INVARIANTS:
        lines.append(f"{name:34}{len(tally.checked[name]):9,}{len(tally.broken[name]):8,}")
        lines += [f"    {why}" for why in list(tally.broken[name].values())[:5]]
    lines += ["", *(f"{name.replace('_', ' '):43}{count:8,}" for name, count in sorted(tally.counts.items())), ""]
    for name, times in tally.seconds.items():
        lines.append(f"{name}: median {statistics.median(times):.3f} s, longest {max(times):.3f} s, of {len(times):,}")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--database", choices=["postgresql", "sqlite"], default="postgresql")
    parser.add_argument("--storage", choices=["s3", "folder"], default="s3")
    parser.add_argument("--only", nargs="+", choices=MIX, help="These faults, in this order")
    options = parser.parse_args()
    print(f"The logs are in {(logs := Path(tempfile.mkdtemp(prefix='geoshot-faults-')))}")
    faults = options.only or draw_faults(options.faults, options.seed, options.database)
    print(report(tally := run(faults, options.seed, logs, options.database, options.storage)))
    sys.exit(any(tally.broken.values()))


if __name__ == "__main__":
    main()
