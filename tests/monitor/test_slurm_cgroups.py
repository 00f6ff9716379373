"""Slurm's cgroups, as its cgroup_v2.c names them. The test bed has cgroup v1."""

import pytest

from aliquot.drivers import procfs
from aliquot.monitor.slurm import SlurmJobs

SCOPE = "0::/system.slice/slurmstepd.scope"


@pytest.mark.parametrize("folder", ["job_4242", "s8G5M22WGXB100"])
def test_a_job_is_known_by_its_cgroup_whatever_it_claims(monkeypatch, folder):
    step = f"{SCOPE}/{folder}/step_batch"
    processes = {
        30: {"parent": 20, "cgroup": f"{step}/user/task_0\n", "environ": "SLURM_JOB_ID=1\0"},
        20: {"parent": 10, "cgroup": f"{step}/user/task_0\n", "cmdline": "slurmstepd: [2.batch]\0"},
        10: {"parent": 0, "cgroup": f"{step}/slurm\n", "cmdline": "slurmstepd: [4242.batch]\0"},
    }
    monkeypatch.setattr(procfs, "read", lambda pid, name: processes[pid].get(name, "").encode())
    monkeypatch.setattr(procfs, "parent", lambda pid: processes[pid]["parent"])
    owners = SlurmJobs(mapping_dir=None).report([30])[1]
    assert owners[30].job_id == "4242"
