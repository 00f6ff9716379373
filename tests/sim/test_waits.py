"""Work that waits for the host or for peers, and the two models of NVML's utilisation samples."""

import json
import subprocess

import pytest

from tests.lab import python
from tests.monitor.test_load import from_wheel
from tests.ranks import MEET_PTX

UTILISATION = """
    import os, time, pynvml
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    def until(is_done):
        deadline = time.monotonic() + 60
        while not is_done():
            assert time.monotonic() < deadline
            time.sleep(0.02)
"""


@pytest.mark.parametrize("in_graph", [False, True], ids=["launched", "in a graph"])
def test_a_collective_spins_until_its_peer_has_arrived(lab, in_graph):
    script = f"""
    start()
    stream, (words, address) = new_stream(), host_words()
    meet = collective(address, 0, 2)
    ok(cu.cuGraphLaunch(captured(stream, lambda: meet(stream)), stream)) if {in_graph} else meet(stream)
    until(lambda: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu == 100)
    waiting = [int(cu.cuStreamQuery(stream)[0]), words[0]]
    words[1] = 1
    ok(cu.cuStreamSynchronize(stream))
    until(lambda: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu == 0)
    tell(waiting)
    """
    not_ready = 600
    assert json.loads(lab.spawn(python(UTILISATION + script)).finish()[0]) == [not_ready, 1]


def test_a_stream_that_waits_for_a_value_leaves_the_gpu_idle(lab):
    script = """
    start()
    stream, (words, address) = new_stream(), host_words()
    ok(cu.cuStreamWaitValue32(stream, address, 1, 0))
    burner()(10**12, stream)
    time.sleep(0.5)
    tell(pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu)
    words[0] = 1
    until(lambda: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu == 100)
    """
    assert lab.spawn(python(UTILISATION + script)).finish()[0] == "0\n"


@pytest.mark.parametrize(("model", "percents"), [("exact", [50, 50]), ("lottery", [100])])
def test_one_period_of_two_busy_processes(lab, model, percents):
    lab.machine.set_samples(model)
    for _ in range(2):
        lab.spawn(python("start(); burner()(10**12); tell(0); pause()")).hear()
    script = """
    time.sleep(0.5)
    def stamp_us():
        return max(sample.timeStamp for sample in pynvml.nvmlDeviceGetProcessUtilization(gpu, 0))
    while True:
        newest_us = stamp_us()
        samples = pynvml.nvmlDeviceGetProcessUtilization(gpu, newest_us - 1)
        if stamp_us() == newest_us:  # No other period has come out meanwhile.
            break
    tell([sample.smUtil for sample in samples])
    """
    assert json.loads(lab.spawn(python(UTILISATION + script)).finish()[0]) == pytest.approx(percents, abs=1)


def test_nvidias_assembler_takes_the_collective(tmp_path):
    """The benchmarks run it on real GPUs too."""
    (tmp_path / "meet.ptx").write_bytes(MEET_PTX)
    command = [from_wheel("nvidia-cuda-nvcc-cu12", "ptxas"), "-Werror", "-arch", "sm_80", "meet.ptx"]
    assembled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (assembled.returncode, assembled.stderr) == (0, "")
