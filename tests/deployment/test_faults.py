"""The short form of benchmarks/faults.py: two replicas and two workers that start together on PostgreSQL and S3."""

import os
import subprocess

import faults
from fault_clients import INVARIANTS, SPREAD
from helpers import lacking, program
from stack import small_disk

# In an order that overlaps the restarts.
FAULTS = "freeze_worker kill_worker kill_replica restart_database fill_disk corrupt_caches delete_caches"


def test_nothing_is_lost_under_faults(s3, tiny_base, tmp_path):
    program("postgres")
    try:
        with small_disk(tmp_path / "trial", 1):
            pass
    except OSError, subprocess.CalledProcessError:
        lacking(f"user {os.getuid()} cannot mount a disk to fill")
    tally = faults.run(FAULTS.split(), 0, tmp_path, base=tiny_base, s3=s3)
    report = faults.report(tally)
    untimed = set(INVARIANTS) - {SPREAD}
    assert not any(tally.broken[name] for name in untimed), report
    assert all(tally.checked[name] for name in INVARIANTS), report
    assert tally.counts["predictions with the database down"], report
    assert tally.counts["predictions with the disk full"], report
    assert tally.counts["pairs of jobs side by side"], report
