import os

import pytest

from engine.runtime import resources

V2_MEMORY = {"memory.max": "2000000000", "memory.stat": "anon 400000000\nfile 1500000000\n"}
V1_MEMORY = {"memory.limit_in_bytes": "2000000000", "memory.stat": "rss 1\ntotal_rss 400000000\n"}
V1_CPU = {"cpu.cfs_quota_us": "150000", "cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files_by_cgroup", "expected"),
    [
        ("0::/", {"": {"cpu.max": "50000 100000"}}, 1),
        ("0::/", {"": V2_MEMORY}, 3),
        ("0::/slurm/job/step", {"slurm/job/step": {"memory.max": "max"}, "slurm/job": V2_MEMORY}, 3),
        ("0::/a/b", {"a/b": {"cpu.max": "max 100000"}, "a": {"cpu.max": "200000 100000"}}, 2),
        ("4:memory:/slurm/job\n0::/", {"memory/slurm/job": V1_MEMORY}, 3),
        ("2:cpu,cpuacct:/docker/id", {"cpu,cpuacct": V1_CPU}, 2),
        ("2:cpu:/", {"cpu": V1_CPU | {"cpu.cfs_quota_us": "-1"}}, 4),
    ],
    ids=["v2-cpu", "v2-memory", "nested-memory", "nested-cpu", "v1-memory", "v1-container", "v1-unlimited"],
)
def test_cgroup_limits_worker_count(tmp_path, monkeypatch, membership, files_by_cgroup, expected):
    for cgroup, files in files_by_cgroup.items():
        (tmp_path / cgroup).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / cgroup / name).write_text(content)
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    assert resources.get_default_worker_count() == expected
