import pytest

from geoshot.model.cores import usable_cores

SERVICE = "system.slice/geoshot.service"
V1_QUOTA = {f"cpu/{SERVICE}/cpu.cfs_quota_us": "300000", f"cpu/{SERVICE}/cpu.cfs_period_us": "100000"}
V1_NO_QUOTA = {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 16),
        ("0::/docker/abc", {"cpu.max": "200000 100000"}, 2),
        (f"0::/{SERVICE}", {f"{SERVICE}/cpu.max": "250000 100000"}, 3),
        (f"0::/{SERVICE}", {f"{SERVICE}/cpu.max": "800000 100000", "system.slice/cpu.max": "400000 100000"}, 4),
        (f"0::/{SERVICE}", {"user.slice/cpu.max": "100000 100000"}, 16),
        (f"4:cpuset:/\n3:cpu,cpuacct:/{SERVICE}\n0::/", V1_QUOTA | V1_NO_QUOTA, 3),
        (f"4:cpuset:/{SERVICE}\n3:cpu,cpuacct:/", V1_QUOTA | V1_NO_QUOTA, 16),
    ],
    ids=["none", "half", "ample", "container", "service", "its slice", "another slice", "v1", "another in v1"],
)
def test_the_tightest_quota_on_the_process_applies(membership, files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16), raising=False)
    texts = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores


def test_a_system_without_cgroups_has_all_its_cores(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16), raising=False)
    assert usable_cores(tmp_path) == 16
