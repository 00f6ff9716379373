"""The selftest leaves other people's devices alone, holds its own, and leaves nothing behind."""

import json
import os
import signal

import pytest

from aliquot.drivers.limiter import read_counters
from aliquot.host.processes import ProcessTree
from aliquot.kube.objects import device_hold
from aliquot.model.device import CORDON_ANNOTATION
from tests.helpers import eventually
from tests.lab import ALIQUOT, python
from tests.selftest.running import fault, only, refusal, start

STRANGER = "start(); tell('using'); pause()"


def test_with_no_idle_device_it_says_why_of_each_and_keeps_an_old_recording(new_lab, tmp_path):
    lab = new_lab("5xA100-80GB")
    lab.hold("--memory 1Gi", env={"CUDA_VISIBLE_DEVICES": "0"})  # It is granted, and has no CUDA process.
    lab.spawn(python(STRANGER), env={"CUDA_VISIBLE_DEVICES": "1"}).hear()
    lab.machine.set_gpu(2, needs_reset=True)
    lab.machine.set_compute_mode(4, "exclusive_process")
    (tmp_path / "old").write_text("kept")
    said = refusal(lab, "--json", "--out", tmp_path / "old", env={"CUDA_VISIBLE_DEVICES": "0,1,2"})
    assert said.startswith(
        "aliquot: there is no idle device: GPU 0: it is granted to job 1; GPU 1: it has 1 CUDA program; "
        "GPU 2: it needs a reset to remap bad memory rows; GPU 3: the visible-devices variable leaves it out; "
        "GPU 4: it is offered to one job at a time"
    )
    assert (tmp_path / "old").read_text() == "kept"


def test_a_gpu_is_not_idle_if_nvml_hides_the_program_that_holds_its_memory(lab, tmp_path):
    lab.spawn(python(STRANGER)).hear()
    hidden = fault(tmp_path, "selftest", "import pynvml; pynvml.nvmlDeviceGetComputeRunningProcesses = lambda gpu: []")
    assert "GPU 0: programs that can't be seen from here hold 248 MiB of it" in refusal(lab, env=hidden)


def test_it_refuses_inside_a_slice_and_on_a_node_whose_cluster_it_cant_ask(lab, tmp_path):
    _, said = lab.start("--cores 30", *ALIQUOT, "selftest", "--pod-resources", tmp_path / "none").finish(2)
    assert "this is inside a slice" in said
    (tmp_path / "kubelet.sock").touch()
    said = refusal(lab, "--pod-resources", tmp_path / "kubelet.sock", env={"KUBECONFIG": str(tmp_path / "none")})
    assert "this is a Kubernetes node" in said
    assert "in the node's agent pod" in said


def running(lab, tmp_path):
    """A selftest whose job has started on a long phase, and its processes."""
    selftest = start(lab, "--json", "--duration=10m", *only("compute-figures"), env={"TMPDIR": str(tmp_path)})
    announcement = selftest.stderr.readline()
    eventually(lambda: any(read_counters(path).pids for path in tmp_path.glob("*/ledger/jobs/*/counters/v1")))
    return selftest, announcement, ProcessTree().with_descendants([selftest.pid])


def are_gone(pids):
    return pids.isdisjoint(ProcessTree().with_descendants([1, os.getpid()]))


def test_it_holds_an_idle_gpu_until_it_is_interrupted(new_lab, tmp_path):
    lab = new_lab("2xA100-80GB")
    lab.hold("", env={"CUDA_VISIBLE_DEVICES": "0"})
    selftest, announcement, pids = running(lab, tmp_path)
    assert "testing GPU 1: NVIDIA A100" in announcement
    lab.start("--memory 1Gi --no-wait", "true").finish(75)

    selftest.send_signal(signal.SIGINT)
    assert selftest.finish(130) == ("", "")
    assert len(pids) >= 4  # itself, the exporter, and a job under `aliquot run`
    eventually(lambda: are_gone(pids))
    assert list(tmp_path.iterdir()) == []
    assert [job["id"] for job in lab.jobs()] == [1]


def test_its_processes_end_and_the_gpu_is_free_even_if_it_is_killed(lab, tmp_path):
    selftest, _, pids = running(lab, tmp_path)
    selftest.kill()
    selftest.wait()
    eventually(lambda: are_gone(pids))
    assert lab.jobs() == []


def test_it_gives_way_to_a_program_that_takes_no_notice_of_the_ledger(lab, tmp_path):
    selftest, _, pids = running(lab, tmp_path)
    stranger = lab.spawn(python(STRANGER))
    stranger.hear()
    output, said = selftest.finish(2)
    (check,) = json.loads(output)["checks"]
    assert (check["status"], check["detail"]) == ("skip", "another program has started to use GPU 0")
    assert "the selftest has stopped" in said
    eventually(lambda: are_gone(pids))
    assert stranger.poll() is None


def applied(annotations, changes):
    return {key: value for key, value in (annotations | changes).items() if value is not None}


@pytest.mark.parametrize("cordon", ["", "GPU-a", "GPU-b,GPU-z"])
def test_lifting_a_hold_leaves_the_operators_own_cordon(cordon):
    before = {CORDON_ANNOTATION: cordon} if cordon else {}
    held = applied(before, device_hold.placing(before, "us", ["GPU-a", "GPU-b"], until=100))
    renewed = applied(held, device_hold.placing(held, "us", ["GPU-a", "GPU-b"], until=200))
    assert {"GPU-a", "GPU-b"} <= set(renewed[CORDON_ANNOTATION].split(","))
    assert device_hold.lifting_if_lapsed(renewed, now=150) == {}
    assert applied(renewed, device_hold.lifting_if_lapsed(renewed, now=201)) == before
