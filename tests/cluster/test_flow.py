"""Workflows on real Slurm and on the real kubelet."""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import closing

import pytest

from aliquot.flow.workdir.trace import read_trace
from tests.cluster import images
from tests.cluster.daemon import Daemon
from tests.cluster.host_python import host_python, host_volumes
from tests.cluster.sandbox import WORK
from tests.flow.engine.test_faults import GATED
from tests.flow.environments import wheels
from tests.flow.project import Project
from tests.helpers import ROOT, aliquot, eventually

JOBS = "/apis/batch/v1/namespaces/default/jobs"
SLURM = """
[profiles.slurm]
executor = "slurm"
poll = "1s"
shards_per_gpu = 4
shard_memory = "20Gi"
"""


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


@pytest.fixture
def on_slurm(slurm, tmp_path):
    with closing(Project(tmp_path, slurm.machine.environment(os.environ) | {"ALIQUOT_PROFILE": "slurm"})) as project:
        yield project.write("aliquot.toml", SLURM)


@pytest.fixture(scope="module")
def job_controller(installed):
    command = (
        "kube-controller-manager",
        f"--kubeconfig={WORK}/admin.kubeconfig",
        "--leader-elect=false",
        "--secure-port=0",
    )
    daemon = Daemon("job-controller", *command, "--controllers=job,garbagecollector")
    yield
    daemon.stop()


@pytest.fixture
def on_kubernetes(cluster, job_controller, tmp_path_factory):
    """The shared volume is a claim. The image is busybox's, so bash and Python are mounted from this machine."""
    shared, container = tmp_path_factory.mktemp("shared"), host_python(cluster, "task", {})
    name, size = {"name": shared.name}, {"storage": "1Gi"}
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    claims = "/api/v1/namespaces/default/persistentvolumeclaims"
    volume = {"capacity": size, "hostPath": {"path": str(shared)}, "claimRef": name | {"namespace": "default"}}
    annotated = name | {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = cluster.admin.post(
        claims, {"metadata": annotated, "spec": common | {"volumeName": shared.name, "resources": {"requests": size}}}
    )
    volume["claimRef"]["uid"] = claim["metadata"]["uid"]
    cluster.admin.post("/api/v1/persistentvolumes", {"metadata": name, "spec": common | volume})
    cluster.admin.patch(f"{claims}/{shared.name}/status", {"status": {"phase": "Bound"}})
    env = [*container["env"], {"name": "PATH", "value": "/usr/bin:/bin"}]
    pod = {
        "hostNetwork": True,
        "schedulerName": "aliquot-scheduler",  # The test bed runs no other.
        "volumes": host_volumes(cluster),
        "container": {"volumeMounts": container["volumeMounts"], "env": env},
    }
    settings = {"executor": "kubernetes", "kubeconfig": f"{WORK}/admin.kubeconfig", "image": images.PLAIN, "poll": "1s"}
    settings |= {"volumes": {str(shared): shared.name}, "pod": pod, "labels": {"gpu": {"gpu_cores": 20}}}
    with closing(Project(shared, os.environ | {"ALIQUOT_PROFILE": "k8s"})) as project:
        yield project.write("aliquot.toml", f"[profiles]\nk8s = {toml(settings)}\n")
    cluster.admin.call("DELETE", f"{JOBS}?propagationPolicy=Background")


@pytest.fixture(params=["on_slurm", "on_kubernetes"])
def remote(request):
    return request.getfixturevalue(request.param).write("flow.py", GATED).write("extra", "")


def test_the_sweep_gives_the_same_numbers_everywhere(on_slurm, on_kubernetes, cluster, tmp_path_factory):
    tables, prebuilt = [], on_kubernetes.folder / "prebuilt"
    here = Project(tmp_path_factory.mktemp("local"))
    for project in (here, on_slurm, on_kubernetes):
        shutil.copy(ROOT / "examples/workflows/sweep.py", project.folder / "flow.py")
        project.edit("flow.py", 'time="10m"', f'time="10m", env={{"ALIQUOT_KERNEL_CACHE": "{prebuilt}"}}')
        if project is here:  # or each task that runs at once would compile
            aliquot("kernels", "build", "flow.py", "--out", prebuilt, cwd=here.folder)
        project.run("--rounds", 5, timeout=300)
        tables += [path.read_text() for path in project.folder.glob("deliverables/*/estimates.csv")]
    assert tables == [tables[0]] * 3
    assert [row.split(",")[:4] for row in tables[0].splitlines()[::4]] == [
        ["tosses", "seed", "particles", "rounds"],
        ["1000", "2", "1024", "5"],
    ]
    assert [task["native_id"].partition("_")[2] for task in on_slurm.tasks()] == [*"0123", ""]
    pod = cluster.admin.get(
        f"/api/v1/namespaces/default/pods?labelSelector=job-name={on_kubernetes.tasks()[0]['native_id']}"
    )["items"][0]
    (granted,) = cluster.grant(pod["metadata"]["name"], "task")
    assert (granted["memory_mib"], granted["cores"]) == (2048, 20)


def test_the_pages_workflow_prepares_its_environment_and_julia_gets_its_arguments_as_data(on_slurm):
    project, text = on_slurm, '"$(error()) \\ é\n'
    project.env |= wheels.offline(project.folder / "index", [*wheels.HEAVY, "numba"])
    project.write("pyproject.toml", wheels.pyproject([*wheels.HEAVY, "numba"])).write(
        "aliquot.toml", SLURM + "labels.precompile.cpus = 2"
    )
    shutil.copy(ROOT / "examples/workflows/gpu.py", project.folder / "flow.py")
    said = project.run("--size", 200, timeout=300).stdout
    assert re.findall(r"Submitted process > (\w+)", said) == ["lock", "instantiate", "precompile", "run_python"]
    assert re.search(r"CPU\n(  [\d.]+ seconds\n){2}CUDA runtime.*\n1 device:", said, re.DOTALL)
    project.write("flow.py", """
        show = julia("show", 'print(text, sum(sizes), more["x"], Threads.nthreads())', cpus=2)
        main = workflow(lambda text: show(text=text, sizes=[1, 2.5], more={"x": None}).result().read_text())
    """)  # fmt: skip
    assert project.result("--text", text) == f"{text}3.5nothing2"


def test_a_killed_drivers_jobs_are_picked_up_even_if_it_never_learned_their_ids(remote):
    driver = remote.start()
    remote.wait_for("flow-work/*/*/started", 2)
    driver.kill(), driver.wait()
    note = next(remote.folder.glob("flow-work/active/*"))
    note.write_text(note.read_text().splitlines()[0])
    driver = remote.start()
    assert ["Reattached" in driver.stdout.readline() for _ in range(3)] == [False, True, True]
    remote.write("gate", "")
    assert "[whole, whole]" in driver.communicate(timeout=120)[0]
    assert len((remote.folder / "starts").read_text().split()) == 2


def test_ctrl_c_ends_the_jobs_and_leaves_no_result(remote):
    driver = remote.start()
    folders = [path.parent for path in remote.wait_for("flow-work/*/*/started", 2)]
    os.killpg(driver.pid, signal.SIGINT)
    assert driver.wait(60) == 130
    eventually(lambda: all(read_trace(folder).ended for folder in folders))
    remote.write("gate", "")
    assert remote.result("--profile", "local") == ["whole"] * 2


def test_slurm_gets_each_labels_options_and_no_more_jobs_than_the_bound(on_slurm, slurm):
    on_slurm.write(
        "bin/apptainer",
        '#!/bin/sh\necho "apptainer $*" >&2\nwhile [ "$1" != my.sif ]; do shift; done; shift; exec "$@"\n',
    )
    (on_slurm.folder / "bin/apptainer").chmod(0o755)
    on_slurm.write("aliquot.toml", SLURM + f"""
        account = "lab"
        max_jobs = 3
        scratch = true
        setup = "export LOADED=yes PATH={on_slurm.folder}/bin:$PATH"
        labels.gpu = {{account = "lab-gpu", partition = "short", options = ["--comment=a b"]}}
        tasks.boxed.image = "my.sif"
    """).write("flow.py", """
        SHOW = 'echo $LOADED $SLURM_JOB_ACCOUNT $SLURM_JOB_PARTITION $OMP_NUM_THREADS ${CUDA_VISIBLE_DEVICES:+gpu} '
        plain = shell("plain", SHOW + "${SLURM_ARRAY_TASK_COUNT-}", cpus=2)
        boxed = shell("boxed", SHOW + '$(squeue -h -j $SLURM_JOB_ID -o "%k %l")', labels="gpu", time="90s")
        sliced = shell("sliced", SHOW + "$SLURM_SHARDS_ON_NODE $(basename ${LD_PRELOAD%%:*})",
                           labels="gpu", gpu_cores=30)
        @workflow
        def main():
            handles = [*(plain(n=n) for n in range(4)), boxed(), sliced()]
            return [handle.result().read_text() for handle in handles]
    """)  # fmt: skip
    first, *_, boxed, sliced = on_slurm.result()
    assert (first, boxed) == ("yes lab main 2 3\n", "yes lab-gpu short 1 gpu a b 2:00\n")
    assert sliced == "yes lab-gpu short 1 gpu 2 libaliquot-limiter.so\n"
    assert f"apptainer exec --nv --bind {on_slurm.folder} --bind" in on_slurm.flow("log", "boxed", "--output").stdout


def test_slurm_jobs_that_are_killed_refused_or_whose_files_come_late(on_slurm, slurm):
    on_slurm.write("flow.py", """
        killed = shell("killed", "kill -9 $$; sleep 1", on_failure="ignore")
        refused = shell("refused", "true", partition="absent", on_failure="ignore")
        late = shell("late", "echo here > early", outputs="out")
        main = workflow(lambda: (killed(), refused(), late()))
    """)  # fmt: skip
    driver = on_slurm.start()
    (early,) = on_slurm.wait_for("flow-work/*/*/early")
    eventually(lambda: not slurm.run("squeue", "-h") and not os.listdir(on_slurm.folder / "flow-work/active"))
    early.rename(early.with_name("out"))
    said = driver.communicate(timeout=60)[0]
    assert [words in said for words in ("killed by signal 9", "invalid partition", "1 completed, 2 ignored")] == [
        True
    ] * 3, said


def test_slurm_out_of_reach_is_waited_for_and_a_lost_answer_submits_nothing_twice(on_slurm):
    real, log = shutil.which("sbatch"), on_slurm.folder / "calls"
    script = f'#!/bin/sh\necho >> {log}\n[ $(wc -l < {log}) = 1 ] || {real} "$@" > /dev/null\n'
    script += 'echo "Socket timed out" >&2; exit 1\n'
    on_slurm.write("bin/sbatch", script).write(
        "flow.py", "nap = shell('nap', 'sleep 2; echo once')\nmain = workflow(lambda: nap())"
    )
    (on_slurm.folder / "bin/sbatch").chmod(0o755)
    on_slurm.env["PATH"] = f"{on_slurm.folder}/bin:{on_slurm.env['PATH']}"
    assert ("asked again" in on_slurm.run().stderr, log.read_text()) == (True, "\n\n")


def test_pods_that_are_refused_or_pass_their_limits(on_kubernetes):
    on_kubernetes.write("flow.py", f"""
        limits = {{"huawei.com/Ascend910B3": 2, "huawei.com/Ascend910B3-memory": 1}}
        absurd = dict(container=dict(resources=dict(limits=limits)))
        refused = shell("refused", "true", pod=absurd)
        slow = shell("slow", "sleep 600", time="2s")
        greedy = shell("greedy", "{sys.executable} -c 'bytearray(b\\"x\\") * 10**9'", memory="50Mi")
        main = workflow(lambda: [each.with_options(on_failure="ignore")() for each in (refused, slow, greedy)])
    """).run()  # fmt: skip
    refused, slow, greedy = (task["problem"] for task in on_kubernetes.tasks())
    assert (
        "denied the request" in refused,
        "Deadline" in slow or "143" in slow,
        "OOM" in greedy or "137" in greedy,
    ) == (True,) * 3, (refused, slow, greedy)
