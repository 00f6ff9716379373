import multiprocessing
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from aliquot.drivers import cpu_limits
from aliquot.kernels import atomic_add, global_index, kernel, thread_count
from tests.kernels import cases


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/slurm/job/step", {"slurm/job/cpu.max": "250000 100000", "slurm/job/step/cpu.max": "max 100000"}, 2.5),
        ("0::/", {"cpu.max": "50000 100000"}, 0.5),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/hidden",
            {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            3,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, float("inf")),
    ],
)
def test_a_cgroups_quota(tmp_path, membership, files, expected):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_limits.cgroup_cpus(tmp_path / "membership", tmp_path) == expected


def test_the_tightest_limit_sets_the_threads(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(cpu_limits, "cgroup_cpus", lambda: 15.5)
    for variable, count in (("", 16), ("SLURM_CPUS_ON_NODE", 8), ("SLURM_CPUS_PER_TASK", 4), ("ALIQUOT_THREADS", 9)):
        os.environ[variable] = str(count)
        assert thread_count.__wrapped__() == count


def test_threads_really_run_side_by_side():
    @kernel
    def meet(arrived, seen):
        atomic_add(arrived, 0, 1)
        for _ in range(2 * 10**9):
            if atomic_add(arrived, 0, 0) == 3:
                seen[global_index()] = 3
                return

    seen = np.zeros(3, int)
    meet.launch(np.zeros(1, int), seen, ndrange=3, threads=3)
    assert seen.tolist() == [3, 3, 3]


def test_launches_from_several_threads_at_once_cover_each_item_once():
    @kernel
    def count(y):
        y[global_index()] += 1

    def many(seed):
        choose, y, expected = random.Random(seed), np.zeros(20_000, int), np.zeros(20_000, int)
        for _ in range(1500):
            n = choose.choice([0, 1, 2, 33, choose.randrange(len(y))])
            count.launch(y, ndrange=n, threads=choose.randint(1, 6))
            expected[:n] += 1
        return np.array_equal(y, expected)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(many, range(3))) == [True] * 3


def add_up(n):
    case = cases.reduction(n)
    case.kernel.launch(*case.arguments, ndrange=n, threads=3)
    return case.arguments[0][0] / case.expected[0][0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_launches_too():
    add_up(10**6)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(add_up, [10**6]).get(60) == pytest.approx(1, rel=1e-4)


def test_ctrl_c_ends_a_launch_that_would_take_days():
    script = """
import math, numpy as np
from aliquot.kernels import *
@kernel
def spin(y):
    if global_index() == 0:
        print("started")
    atomic_add(y, 0, 1)
try:
    spin.launch(np.zeros(1), ndrange=10**14, threads=2)
except KeyboardInterrupt:
    print("interrupted")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "interrupted\n"
        finally:
            child.kill()
