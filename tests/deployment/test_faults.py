"""The short form of benchmarks/faults.py: two replicas and two workers that start together on PostgreSQL and S3."""

import pytest

import faults
from fault_run.record import HANGS, INVARIANTS, SPREAD, TAKEOVER, report
from helpers import program
from kept import kept

# In an order that overlaps the restarts. test_hangs.py hangs a worker, which would take a minute here.
FAULTS = """
    damage_shot freeze_worker kill_worker damage_version kill_replica remove_shot restart_database
    cut_database_connections freeze_s3 cut_s3_connections fill_disk damage_caches remove_version delete_caches
"""


@pytest.mark.usefixtures("can_mount")
def test_nothing_is_lost_and_nothing_deleted_is_left_under_faults(s3, tmp_path):
    program("postgres")
    base = kept("fault run", lambda folder: faults.write_base(folder / "base")) / "base"
    result = faults.run_round(FAULTS.split(), 0, tmp_path, base, s3)
    print(report([result]))
    broken = {name for name, whys in result["broken"].items() if whys}
    assert broken <= {SPREAD, TAKEOVER}  # These two are timed, and the machine may be busy.
    assert [name for name in INVARIANTS if not result["checked"][name]] == [HANGS]
    assert result["counts"]["predictions with the database down"]
    assert result["counts"]["predictions with the disk full"]
    assert result["counts"]["pairs of jobs side by side"]
