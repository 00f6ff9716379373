"""Workflows on real Slurm clusters that have accounting, limits and pre-emption."""

import json
import os
import shutil
import signal
from contextlib import closing

import pytest

from aliquot.sim import Machine
from tests.cluster.slurm_site import CPUS, SlurmSite
from tests.flow.engine.test_faults import GATED
from tests.flow.project import Project
from tests.helpers import eventually

PROFILE = '[profiles.site]\nexecutor = "slurm"\npoll = "1s"\n'

# It does a third of its steps in each of the first `stops` attempts, and saves only when it is told to stop.
FIT = """
import json, random, signal, subprocess
@task(checkpoint=True)
def fit(stops, how, log):
    saved = checkpoint_folder() / "state.json"
    state = json.loads(saved.read_text()) if saved.exists() else {"step": 0, "value": 1.0, "signals": []}
    received = []
    signal.signal(signal.SIGTERM, lambda *_: received.append("TERM"))
    last = state["step"] + 100 if len(state["signals"]) < stops else 300
    while state["step"] < last:
        state["step"] += 1
        state["value"] = state["value"] / 2 + random.Random(state["step"]).random()
    if last == 300:
        Path(log).write_text(json.dumps(state["signals"]))
        return state["value"]
    Path("waiting").touch()
    if how == "cut":  # Slurm ends it at its next round of checks, with no warning.
        subprocess.run(["scontrol", "update", "job", os.environ["SLURM_JOB_ID"], "EndTime=now+1"], check=True)
    while not received:
        time.sleep(0.05)
    time.sleep(2)  # Saving takes a while.
    state["signals"].append(len(received))
    saved.write_text(json.dumps(state))
"""


@pytest.fixture(scope="module")
def site(slurm_started):
    site = SlurmSite()
    yield site
    site.stop()


def project_on(site, folder, settings=""):
    project = Project(folder, os.environ | site.variables | {"ALIQUOT_PROFILE": "site"})
    return project.write("aliquot.toml", PROFILE + settings)


@pytest.fixture
def project(site, tmp_path):
    with closing(project_on(site, tmp_path)) as project:
        yield project


@pytest.fixture(scope="module", autouse=True)
def long_fits(site, tmp_path_factory):
    """Slurm checks time limits twice a minute, so this run goes on beside the other tests."""
    with closing(project_on(site, tmp_path_factory.mktemp("long"))) as project:
        project.write("flow.py", FIT + """
@workflow
def main():
    logs = os.getcwd()
    ahead = fit.with_options(partition="minute", grace="40s")
    return [fit(0, "", logs + "/alone"), ahead(2, "", logs + "/ahead"), fit(2, "cut", logs + "/cut")]
""")  # fmt: skip
        yield project, project.start("--json")


def test_arrays_are_split_to_fit_a_submit_limit_and_a_limit_of_none_is_told(project):
    project.env["SLURM_CLUSTERS"] = "other"  # where this user has no jobs yet
    project.write("flow.py", """
        show = shell("show", "echo $n", options="--qos=two")
        closed = shell("closed", "true", options="--qos=closed", on_failure="ignore")
        @workflow
        def main():
            numbers = [int(each.result().read_text()) for each in [show(n=n) for n in range(5)]]
            closed(n=1), closed(n=2)
            return numbers
    """)  # fmt: skip
    run = project.run("--json")
    assert json.loads(run.stdout)["result"] == [0, 1, 2, 3, 4]
    assert "Slurm takes no more jobs for now: QOSMaxSubmitJobPerUserLimit" in run.stderr
    *shown, first, second = project.tasks()
    assert any("_" in task["native_id"] for task in shown)
    assert all("refuses even one job" in task["problem"] for task in (first, second))


def test_a_task_waits_while_its_group_is_at_its_limit(project, site):
    colleagues = site.run("sbatch", "--parsable", "--account=team", "--hold", "--wrap=true").strip()
    project.write("flow.py", "quick = shell('quick', 'true', account='team')\nmain = workflow(lambda: quick())")
    driver = project.start()
    assert any("AssocGrpSubmitJobsLimit" in line for line in driver.stdout)
    site.run("scancel", colleagues)
    assert ("1 completed" in driver.communicate(timeout=60)[0], driver.returncode) == (True, 0)


@pytest.mark.parametrize("how", ["-M", "SBATCH_CLUSTERS", "the first release's note"])
def test_a_job_on_another_cluster_is_picked_up_and_cancelled_there(project, site, how):
    def submit(cluster):
        return int(site.run("sbatch", "--parsable", "-M", cluster, "--hold", "--wrap=true").partition(";")[0])

    # The task's job gets the number of one at home.
    bystander, last = submit("home"), submit("other")
    while last != bystander - 1:
        if last < bystander:
            last = submit("other")
        else:
            bystander = submit("home")
    project.write("flow.py", GATED).write("extra", "")
    if how == "SBATCH_CLUSTERS":
        project.env[how] = "other"
    else:
        project.write("aliquot.toml", PROFILE + 'options = ["-M", "other"]')
    driver = project.start("--count", 1)
    project.wait_for("flow-work/*/*/started")
    (note,) = project.folder.glob("flow-work/active/*")
    eventually(lambda: f'"{bystander};other"' in note.read_text())
    driver.kill(), driver.wait()
    project.env.pop("SBATCH_CLUSTERS", None)
    if how == "the first release's note":
        note.write_text(note.read_text().replace(";other", ""))
        next(project.folder.glob("flow-work/*/*/.command.clusters")).unlink()
        assert "scancel" not in project.flow("status").stdout
    else:
        assert f"scancel --clusters=other {bystander}\n" in project.flow("status").stdout

    driver = project.start("--count", 1)
    assert any("Reattached" in line for line in driver.stdout)
    os.killpg(driver.pid, signal.SIGINT)
    assert driver.wait(60) == 130
    eventually(lambda: site.state("other", str(bystander)) == "CANCELLED")
    assert site.state("home", str(bystander)) == "PENDING"


def test_jobs_that_scancel_could_not_end_are_named(project, site):
    project.write("flow.py", GATED).write("extra", "")
    project.write("bin/scancel", "#!/bin/sh\necho 'scancel: error: Unable to contact slurm controller' >&2; exit 1")
    (project.folder / "bin/scancel").chmod(0o755)
    project.env["PATH"] = f"{project.folder}/bin:{project.env['PATH']}"
    driver = project.start()
    project.wait_for("flow-work/*/*/started", 2)
    os.killpg(driver.pid, signal.SIGINT)
    said = driver.communicate(timeout=60)[0]
    ids = json.loads(project.flow("status", "--json").stdout)["job_ids"]
    assert [site.state("home", job) for job in ids] == ["RUNNING"] * 2
    for text in (said, project.flow("status").stdout):
        assert sorted(text.partition("or with: scancel ")[2].split()) == ids, text
    shutil.rmtree(project.folder / "bin")
    assert "cancelled: 2" in project.flow("cancel").stdout


def test_tasks_get_ascend_chips_of_their_own_beside_other_gres(project, tmp_path):
    project.env = Machine.create(tmp_path / "machine", "2xAscend910B3").environment(project.env)
    project.write("flow.py", """
        SHOW = 'echo "chips $ASCEND_RT_VISIBLE_DEVICES"; squeue -h -j $SLURM_JOB_ID -o %b | sed s/gres://g'
        MEET = '; touch "$home/$n"; until [ -e "$home/0" -a -e "$home/1" ]; do sleep 0.05; done'
        chip = shell("chip", SHOW + MEET, npus=1, options=["--gres", "lscratch:10"])
        none = shell("none", SHOW)
        @workflow
        def main():
            handles = [chip(n=0, home=os.getcwd()), chip(n=1, home=os.getcwd()), none()]
            return sorted(handle.result().read_text().splitlines()[:2] for handle in handles)
    """)  # fmt: skip
    assert project.result() == [["chips ", "N/A"], ["chips 0", "npu:1,lscratch:10"], ["chips 1", "npu:1,lscratch:10"]]


def test_a_preempted_task_saves_and_goes_on_and_a_cancelled_one_fails(project, site):
    project.write("aliquot.toml", PROFILE + 'options = ["--clusters=other"]')
    project.write("flow.py", FIT + "main = workflow(lambda: fit(2, '', os.getcwd() + '/log'))")
    driver = project.start()
    project.wait_for("flow-work/*/*/waiting")
    site.run("sbatch", "--clusters=other", "--partition=urgent", f"--cpus-per-task={CPUS}", "--wrap=true")
    project.wait_for("flow-work/*/*/waiting", 2)
    site.run("scancel", "--clusters=other", "--state=RUNNING")
    assert driver.wait(60) == 1
    assert [task["problem"].split()[-1] for task in project.tasks()] == ["PREEMPTED", "CANCELLED"]
    project.run()
    assert (project.folder / "log").read_text() == "[1, 1]"


def test_a_task_that_is_killed_twice_by_its_time_limit_ends_as_one_left_alone(long_fits):
    project, driver = long_fits
    said = driver.communicate(timeout=300)[0]
    assert driver.returncode == 0, said
    alone, ahead, cut = json.loads(said[said.index("{\n") :])["result"]
    assert alone == ahead == cut
    assert [(project.folder / name).read_text() for name in ("alone", "ahead", "cut")] == ["[]", "[1, 1]", "[1, 1]"]
    problems = sorted(task["problem"].split()[-1] for task in project.tasks() if task["problem"])
    assert problems == ["TIMEOUT", "TIMEOUT", "limit", "limit"]
