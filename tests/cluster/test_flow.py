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
from tests.cluster.apptainer import build_image
from tests.cluster.daemon import Daemon
from tests.cluster.host_python import host_python, host_volumes
from tests.cluster.sandbox import WORK
from tests.flow.engine.test_faults import GATED
from tests.flow.environments import wheels
from tests.flow.executors.jobs import SAVER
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
    variables = {"ALIQUOT_PROFILE": "slurm", "APPTAINER_USERNS": "1"}  # as for a user who is not root
    with closing(Project(tmp_path, slurm.machine.environment(os.environ) | variables)) as project:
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
    on_slurm.write("aliquot.toml", SLURM + """
        account = "lab"
        max_jobs = 3
        scratch = true
        setup = "export LOADED=yes"
        labels.gpu = {account = "lab-gpu", partition = "short", options = ["--comment=a b"]}
    """).write("flow.py", """
        SHOW = 'echo $LOADED $SLURM_JOB_ACCOUNT $SLURM_JOB_PARTITION $OMP_NUM_THREADS ${CUDA_VISIBLE_DEVICES:+gpu} '
        plain = shell("plain", SHOW + "${SLURM_ARRAY_TASK_COUNT-}", cpus=2)
        whole = shell("whole", SHOW + '$(squeue -h -j $SLURM_JOB_ID -o "%k %l")', labels="gpu", time="90s")
        sliced = shell("sliced", SHOW + "$SLURM_SHARDS_ON_NODE $(basename ${LD_PRELOAD%%:*})",
                           labels="gpu", gpu_cores=30)
        @workflow
        def main():
            handles = [*(plain(n=n) for n in range(4)), whole(), sliced()]
            return [handle.result().read_text() for handle in handles]
    """)  # fmt: skip
    first, *_, whole, sliced = on_slurm.result()
    assert (first, whole) == ("yes lab main 2 3\n", "yes lab-gpu short 1 gpu a b 2:00\n")
    assert sliced == "yes lab-gpu short 1 gpu 2 libaliquot-limiter.so\n"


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


MEASURED = f"""
@task(labels="gpu")
def burn(mib, who):
    import sys
    sys.path.insert(0, "{ROOT}")
    from tests.cuda import allocate, burner, cu, start
    start(), allocate(mib)
    kernel, end = burner(), time.monotonic() + 11  # Advice takes 10 s of work.
    while time.monotonic() < end:
        kernel(10**7), cu.cuCtxSynchronize()
"""


def test_tasks_on_slurm_and_kubernetes_get_their_gpu_figures(on_slurm, on_kubernetes):
    on_slurm.write("flow.py", MEASURED + """
@workflow
def main():
    burn(1000, "whole"), burn.with_options(shards=1)(2000, "shard"), burn.with_options(gpu_cores=30)(3000, "slice")
""")  # fmt: skip
    on_kubernetes.write("flow.py", MEASURED + "main = workflow(lambda: [burn(1000, 'one'), burn(2000, 'other')])")
    for driver in [on_slurm.start(), on_kubernetes.start()]:
        said = driver.communicate(timeout=180)[0]
        assert driver.returncode == 0, said
    for project, sizes_mib in ((on_slurm, [1000, 2000, 3000]), (on_kubernetes, [1000, 2000])):
        tasks = project.tasks()
        assert [task["gpu_peak_memory_mib"] // 1000 * 1000 for task in tasks] == sizes_mib, tasks
        assert all(task["gpu_peak_cores"] > 0 and "A100" in task["gpu_model"] for task in tasks), tasks
    trace = on_kubernetes.folder / "flow-work/runs/1/trace.csv"
    (advice,) = json.loads(aliquot("advise", "--json", "--trace", trace).stdout)["workloads"]
    assert (advice["asked"]["memory_mib"], advice["verdict"]) == (16384, "resize")


def test_a_pod_gets_a_slice_of_an_ascend_chip_and_others_see_none(on_kubernetes, cluster):
    on_kubernetes.write("flow.py", """
        show = shell("show", 'echo ${ASCEND_VNPU_SPECS-} "[${ASCEND_RT_VISIBLE_DEVICES-all}]"')
        sliced = show.with_options(npu_type="910B3", npu_memory="10Gi")
        main = workflow(lambda: [each.result().read_text() for each in (sliced(n=0), show(n=1))])
    """)  # fmt: skip
    assert on_kubernetes.result() == ["vir05_1c_16g [all]\n", "[]\n"]


def test_an_evicted_task_saves_and_goes_on_and_a_deleted_one_fails(on_kubernetes, cluster):
    project, pods = on_kubernetes, "/api/v1/namespaces/default/pods"
    project.write("saver.sh", SAVER.replace("gate", "ready").replace(": > saved", "sleep 1; : > saved"))
    project.write("flow.py", """
        fit = shell("fit", 'bash "$saver"; true', checkpoint=True)
        main = workflow(lambda: fit(saver=Path("saver.sh")))
    """)  # fmt: skip

    def running_pod(attempts):
        project.wait_for("flow-work/*/*/ready", attempts)
        (job,) = json.loads(project.flow("status", "--json").stdout)["job_ids"]
        return cluster.admin.get(f"{pods}?labelSelector=job-name={job}")["items"][0]["metadata"]["name"]

    driver = project.start()
    name = running_pod(1)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    cluster.admin.post(f"{pods}/{name}/eviction", eviction)
    cluster.admin.call("DELETE", f"{pods}/{running_pod(2)}")
    assert (driver.wait(60), len(project.tasks())) == (1, 2)
    assert [path.with_name("signals").read_text() for path in project.folder.glob("flow-work/*/*/saved")] == [
        "TERM\n"
    ] * 2


@pytest.fixture(scope="module")
def image(sandboxed, tmp_path_factory):
    return build_image(tmp_path_factory.mktemp("image"))


def test_tasks_in_apptainer_see_their_files_keep_to_their_slice_and_save_in_time(on_slurm, image):
    data = ROOT / "README.md"
    on_slurm.write("aliquot.toml", SLURM + f'image = "{image}"').write("a:b,c/input", "given").write("flow.py", f"""
        @task(scratch=True)
        def read(path):
            return path.read_text(), Path("/opt/in-the-image").exists(), len(Path("{data}").read_text())
        sliced = shell("sliced", 'while read -r line; do echo $line; done < /proc/self/maps', gpu_cores=30)
        long = shell("long", '''
            cd "$ALIQUOT_TASK_CHECKPOINT"; [[ -e saved ]] && exec cat saved
            bash -c "trap 'sleep 1; cat /opt/in-the-image >> saved' TERM; sleep 1000 & wait"; true
        ''', checkpoint=True, time="1h", grace="3590s")
        @workflow
        def main():
            given, maps, saved = read(Path("a:b,c/input")), sliced(), long()
            return given, "libaliquot-limiter" in maps.result().read_text(), saved.result().read_text()
    """)  # fmt: skip
    assert on_slurm.result() == [["given", True, len(data.read_text())], True, "from the image\n"]
    assert (on_slurm.submitted(), on_slurm.write("a:b,c/input", "other").submitted()) == ([], ["read"])


def test_scancel_reaches_each_kind_of_task_once_and_lets_it_save(on_slurm, slurm, image):
    unpacked = image.with_name("root")  # This Slurm signals every process, and so would end a SIF's squashfuse.
    saver = SAVER.replace("gate", "ready").replace(": > saved", "sleep 2; cat /opt/in-the-image; : > saved")
    on_slurm.write("saver.sh", saver).write("flow.py", f"""
        script = shell("script", 'bash "$saver"; true')
        in_julia = julia("in_julia", '''
            atexit(() -> (open(file -> println(file, "TERM"), "signals", "a"); Libc.systemsleep(2); touch("saved")))
            touch("ready"); sleep(1000)
        ''')
        @workflow
        def main():
            in_julia.with_options(on_failure="ignore", memory="1Gi")()
            for n, options in enumerate([{{}}, dict(gpu_cores=30), dict(image="{unpacked}", gpu_cores=30)]):
                script.with_options(on_failure="ignore", **options)(saver=Path("saver.sh"), n=n)
    """)  # fmt: skip
    driver = on_slurm.start()
    folders = [path.parent for path in on_slurm.wait_for("flow-work/*/*/ready", 4)]
    slurm.run("scancel", "--state=RUNNING")
    driver.communicate(timeout=120)
    left = [((folder / "signals").read_text(), (folder / "saved").exists()) for folder in folders]
    assert left == [("TERM\n", True)] * 4
    assert "from the image" in "".join((folder / ".command.out").read_text() for folder in folders)
    assert all("CANCELLED" in task["problem"] for task in on_slurm.tasks())
