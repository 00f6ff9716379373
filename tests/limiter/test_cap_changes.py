"""A cap changes under a running process. How closely the new one is met, benchmarks/cap_changes.py measures.

A busy machine can only lower a job's share. So a ceiling can't fail by chance, and a floor is tried until it holds.
"""

import time

import pytest

from aliquot.drivers.limiter import read_counters
from tests.helpers import eventually
from tests.limiter.resizable import ResizableJob
from tests.limiter.vendors import CANN_9_2, NVIDIA, on

pytestmark = pytest.mark.simulator_only

SHARE = """
import time
burn = burner()
def share(launches):
    time.sleep(0.03)  # A process with no cap looks this often.
    began = time.monotonic()
    for _ in range(launches):
        burn(2_000_000)
    synchronize()
    return launches * 0.002 / (time.monotonic() - began)
"""


@pytest.mark.parametrize("uncapped", [100, pytest.param(0, marks=pytest.mark.slow)])
def test_a_process_is_given_a_cap_and_freed_of_it(lab, tmp_path, uncapped):
    job = ResizableJob(lab, tmp_path, cores=uncapped)
    process = job.process()
    process.run(SHARE)
    process("share(5)")
    job.resize(cores=10)
    assert process("share(40)") < 0.2
    job.resize(cores=uncapped)
    eventually(lambda: process("share(40)") > 0.3)


@on(slow=[NVIDIA, CANN_9_2])
def test_a_cap_is_lowered_and_raised(any_lab, tmp_path):
    job = ResizableJob(any_lab, tmp_path, cores=80)
    process = job.process()
    process.run(SHARE)
    process("share(20)")
    job.resize(cores=10)
    assert process("share(40)") < 0.2
    job.resize(cores=80)
    eventually(lambda: process("share(40)") > 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("cores", [0, 90, 100])
def test_a_launch_that_waits_out_a_long_debt_goes_on_under_a_higher_cap(lab, tmp_path, cores):
    job = ResizableJob(lab, tmp_path, cores=1)
    process = job.process()
    process.run(SHARE)

    def debt_s():
        return read_counters(job.counters).paid_until_ns[0] / 1e9 - time.monotonic()

    # A long kernel may be taken for a wait, and is then paid for with the next one.
    while debt_s() < 10:
        process("burn(300_000_000), ok(cu.cuCtxSynchronize()), time.sleep(0.02)")
    paid_until_ns = read_counters(job.counters).paid_until_ns[0]
    process.begin("burn(1000)")
    job.resize(cores=cores)
    process.result()
    assert read_counters(job.counters).paid_until_ns[0] < paid_until_ns
