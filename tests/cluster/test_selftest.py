"""`aliquot selftest` beside Kubernetes and Slurm, and at a length that `make test` has no time for.

test_chart_install.py runs it in the agent's pod.
"""

import json
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager

from aliquot.kube.objects import device_hold
from aliquot.model.device import CORDON_ANNOTATION
from tests.cluster.control_plane import kubeconfig, kubectl
from tests.cluster.sandbox import WORK
from tests.cluster.worker import NODE
from tests.helpers import ALIQUOT, aliquot, eventually, gpu
from tests.lab import Job, Lab
from tests.selftest.running import only, start

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def annotations(cluster):
    return cluster.node()["metadata"]["annotations"]


def annotate(cluster, changes):
    cluster.admin.patch(f"/api/v1/nodes/{NODE}", {"metadata": {"annotations": changes}})


@contextmanager
def selftest_on_node(cluster, account="agent"):
    token = kubectl("create", "token", "-n", "aliquot-system", f"aliquot-{account}").strip()
    access = ("--node", NODE, "--kubeconfig", kubeconfig(f"selftest-{account}", token))
    command = [ALIQUOT, "selftest", *access, "--duration=10m", *only("caps-side-by-side")]
    with Job(command, env=cluster.machine.environment({}), **PIPES) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_it_takes_the_gpu_that_no_pod_has_and_new_pods_wait_for_it(cluster):
    cluster.create("first", gpu(mem=1000))
    (granted,) = cluster.grant("first")
    with selftest_on_node(cluster) as selftest:
        assert f"testing GPU {1 - granted['index']}: " in selftest.stderr.readline()
        cluster.create("second", gpu())
        assert "needs 1 GPU" in cluster.pending_reason("second")
        selftest.send_signal(signal.SIGINT)
        selftest.finish(130)
    assert not {CORDON_ANNOTATION, device_hold.HOLD_ANNOTATION} & annotations(cluster).keys()
    assert cluster.grant("second")[0]["index"] == 1 - granted["index"]

    with selftest_on_node(cluster) as selftest:
        _, said = selftest.finish(2)
    assert "it is granted to pod default/first" in said
    assert "it is granted to pod default/second" in said


def test_it_gives_way_to_a_pod_that_gets_its_gpu_all_the_same(cluster):
    with selftest_on_node(cluster) as selftest:
        assert "testing GPU 0" in selftest.stderr.readline()
        annotate(cluster, {CORDON_ANNOTATION: None})
        cluster.create("both", gpu(2, mem=1000))
        _, said = selftest.finish(2)
    assert "is no longer free: it is granted to pod default/both" in said


def test_it_tests_nothing_with_an_account_that_cant_keep_pods_away(cluster):
    with selftest_on_node(cluster, account="scheduler") as selftest:
        _, said = selftest.finish(2)
    assert "can't be kept from the scheduler" in said
    assert "testing" not in said


def test_the_agent_spares_a_held_chips_vnpus_and_lifts_a_hold_that_has_lapsed(cluster):
    held, other = cluster.chips["310P"], cluster.chips["910B3"]
    ids = [cluster.device("Ascend310P")["id"]]
    operators = {CORDON_ANNOTATION: cluster.device("nvidia")["id"]}
    annotate(cluster, device_hold.placing(operators, "killed", ids, until=time.time() + 600))
    try:
        # Each removal takes the agent two looks at every chip. By the first it has seen the hold.
        for make_held_vnpu in (False, True, False):
            if make_held_vnpu:
                held.create("vir02")
            other.create("vir05_1c_16g")
            eventually(lambda: not other.vnpus())
        assert list(held.vnpus().values()) == ["vir02"]

        annotate(cluster, device_hold.placing(annotations(cluster), "killed", ids, until=time.time() - 1))
        eventually(lambda: device_hold.HOLD_ANNOTATION not in annotations(cluster) and not held.vnpus())
        assert annotations(cluster)[CORDON_ANNOTATION] == operators[CORDON_ANNOTATION]
    finally:
        annotate(cluster, dict.fromkeys((CORDON_ANNOTATION, device_hold.HOLD_ANNOTATION)))


def test_on_a_slurm_node_it_runs_only_as_a_job_with_a_whole_gpu(slurm):
    command = f"{sys.executable} -m aliquot selftest --pod-resources {WORK}/no-kubelet --only memory-limit"

    def as_job(*options):
        job = slurm.submit(f"{command}; echo status $?", "--mem=1000", *options)
        return eventually(lambda: "status" in slurm.output(job) and slurm.output(job))

    idle = slurm.submit("echo $CUDA_VISIBLE_DEVICES; sleep 600", "--gres=gpu:1")
    granted = int(eventually(lambda: slurm.output(idle)))
    said = aliquot(*command.split()[3:], env=slurm.machine.environment({}), status=2).stderr
    assert "srun --gres=gpu:1 aliquot selftest" in said
    for options in ((), ("--gres=shard:1",)):
        assert "Slurm has not given all of it to this job" in as_job(*options)
    said = as_job("--gres=gpu:1")
    assert f"testing GPU {1 - granted}" in said
    assert said.endswith("status 0\n")


def test_true_figures_pass_under_both_models_of_samples_and_a_recording_tells_which(sandboxed, tmp_path_factory):
    out = tmp_path_factory.mktemp("recordings")
    flags = ("--json", "--duration=90s", *only("compute-figures", "samples", "time-slices"))
    with (
        closing(Lab(tmp_path_factory.mktemp("exact"), "1xH100-80GB")) as exact,
        closing(Lab(tmp_path_factory.mktemp("lottery"), "1xH100-80GB")) as lottery,
    ):
        lottery.machine.set_samples("lottery")
        labs = {"exact": exact, "lottery": lottery}
        runs = {model: start(lab, *flags, "--out", out / model) for model, lab in labs.items()}
        for run in runs.values():
            output, _ = run.communicate(timeout=600)
            (check,) = json.loads(output)["checks"]
            assert (check["status"], run.returncode) == ("pass", 0), check
    for model in labs:
        report = json.loads(aliquot("selftest", "--json", "--compare", out / model, "--against", out / "exact").stdout)
        assert report["sample_model"] == model
        findings = {finding["subject"]: finding for finding in report["findings"]}
        assert findings["utilisation samples"]["status"] == ("same" if model == "exact" else "differs")
        assert findings["the time between samples"]["recorded"] == "167 ms"
