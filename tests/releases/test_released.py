"""What each release offered is still offered, and what it wrote is still read. write.py makes a release's folder."""

import fcntl
import json
import os
import platform
import shutil
import sys
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import msgspec
import pytest

from aliquot.model.device import decode_inventory
from aliquot.model.grant import decode_slices
from aliquot.model.use import Use
from aliquot.sim import Machine
from tests.helpers import ROOT
from tests.releases import interface, scene
from tests.releases.scene import ALIQUOT, run

RUNNING_JOB = 2
WAITING_JOB = 3


def read_json(path):
    return json.loads(path.read_text())


def fields_of(record, names):
    """Those fields of a record, as JSON would give them."""
    return json.loads(json.dumps({name: getattr(record, name) for name in names}))


def lost(listing, today):
    """The names and facts of a release's list that no longer hold."""
    missing = []
    for name, facts in read_json(listing).items():
        if name in today:
            missing += [f"{name} {fact}" for fact in facts if fact not in today[name]]
        else:
            missing.append(name)
    return missing


def test_its_commands_and_flags_remain(release):
    assert lost(release / "commands.json", interface.commands()) == []


def test_its_python_names_and_parameters_remain(release):
    assert lost(release / "python.json", interface.python_names()) == []


def test_its_chart_values_remain(release):
    assert lost(release / "chart.json", interface.chart_values(ROOT)) == []


def test_its_metrics_that_no_test_here_can_scrape_are_still_in_the_source(release):
    """These need a kubelet, a busy process or a fault. The other metrics are checked as they are served."""
    scraped = read_json(release / "exporter-metrics.json") | read_json(release / "scheduler-metrics.json")
    others = read_json(release / "source-metrics.json").keys() - scraped.keys()
    source = "\n".join(path.read_text() for path in (ROOT / "src/aliquot").rglob("*.py"))
    assert sorted(name for name in others if name not in source) == []


@pytest.fixture
def machine(release, tmp_path):
    """The variables of a simulated machine that has the release's ledger and history, and whose jobs are alive."""
    variables = Machine.create(tmp_path / "machine", scene.DEVICES).environment(os.environ)
    variables.pop("CUDA_VISIBLE_DEVICES", None)
    ledger = Path(variables["ALIQUOT_STATE_DIR"], "ledger")
    with ExitStack() as locks:
        for job in (RUNNING_JOB, WAITING_JOB):
            folder = ledger / "jobs" / str(job)
            folder.mkdir(parents=True)
            (folder / "lock").write_text(str(os.getpid()))
            fcntl.flock(locks.enter_context((folder / "lock").open()), fcntl.LOCK_EX)
        shutil.copy(release / "ledger.sqlite", ledger)
        shutil.copy(release / "history.sqlite", ledger)
        yield variables


def test_the_jobs_of_its_ledger_are_listed(machine):
    running, waiting = json.loads(run(*ALIQUOT, "jobs", "--json", env=machine))["jobs"]
    (device,) = running["devices"]
    assert (running["id"], running["state"], running["command"][0]) == (RUNNING_JOB, "running", "sh")
    assert (device["kind"], device["index"], device["memory_mib"], device["cores"]) == ("nvidia", 0, 8192, 30)
    assert (waiting["id"], waiting["state"], waiting["command"]) == (WAITING_JOB, "waiting", ["true"])


def test_the_exporter_serves_its_metrics_and_labels(release, machine):
    assert lost(release / "exporter-metrics.json", scene.exporter_metrics(machine)) == []


def test_advise_reads_its_history(release, machine):
    record = read_json(release / "record.json")
    (use,) = record["devices"].values()
    until = datetime.fromtimestamp(record["began"] + 3600).astimezone().isoformat()
    (advice,) = json.loads(run(*ALIQUOT, "advise", "--json", "--until", until, env=machine))["workloads"]
    assert advice["workload"] == f"{record['user']}: train"
    assert advice["peak_memory_mib"] == use["peak_memory_mib"]


def test_its_record_of_a_job_is_read_with_nothing_lost(release):
    (written,) = read_json(release / "record.json")["devices"].values()
    assert fields_of(msgspec.convert(written, Use), written) == written


def test_the_limiter_holds_a_job_to_its_grant(release, machine, tmp_path):
    job = tmp_path / "job"
    for name in ("grant/grant.json", "counters/v1", "board/v1"):
        (job / name).parent.mkdir(parents=True)
        (job / name).touch()
    shutil.copy(release / "gpu-grant.json", job / "grant/grant.json")
    limiter = job / "libaliquot-limiter.so"
    limiter.symlink_to(ROOT / "src/aliquot/_native" / limiter.name)
    script = (
        "import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); total = ctypes.c_size_t()\n"
        "cuda.cuInit(0); cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0); print(total.value // 2**20)"
    )
    assert run(sys.executable, "-c", script, env=machine | {"LD_PRELOAD": str(limiter)}) == "8192\n"


def test_its_inventory_is_read_with_nothing_lost(release):
    path = release / "inventory.json"
    for device, written in zip(decode_inventory(path.read_text()), read_json(path)["devices"], strict=True):
        assert fields_of(device, written) == written


@pytest.mark.parametrize("name", ["gpu-grant.json", "npu-grant.json"])
def test_its_grant_is_read_with_nothing_lost(release, name):
    (piece,) = decode_slices((release / name).read_text())
    (written,) = read_json(release / name)["devices"]
    assert fields_of(piece, written) == written


def test_the_scheduler_counts_its_grants_and_serves_its_metrics_and_labels(release, tmp_path):
    with scene.cluster(release, tmp_path) as kubeconfig:
        served = scene.scheduler_metrics(kubeconfig, tmp_path)
    assert lost(release / "scheduler-metrics.json", served) == []


@pytest.fixture
def work(release, tmp_path):
    """The release's work folder, as if it had been written in `tmp_path`."""
    folder = shutil.copytree(release / "flow-work", tmp_path / "flow-work", symlinks=True)
    for path in [*folder.glob("code/*"), *folder.glob("*/*/.command.sh"), *folder.glob("*/*/.command.run")]:
        text = path.read_text().replace(scene.PROJECT_PLACEHOLDER, str(tmp_path))
        path.write_text(text.replace(scene.PYTHON_PLACEHOLDER, sys.executable))
    return folder


def test_its_workflow_resumes_with_nothing_rerun(release, work):
    task_folders = set(work.glob("??/*"))
    report = scene.run_workflow(work.parent)
    assert report["tasks"] == {"cached": len(task_folders)}
    assert set(work.glob("??/*")) == task_folders
    assert report["result"] == read_json(release / "workflow-result.json")


def test_a_task_that_it_left_in_a_queue_runs_after_an_upgrade(work):
    tasks = json.loads(run(*ALIQUOT, "flow", "log", "double", "--json", cwd=work.parent))["tasks"]
    folder = Path(tasks[0]["folder"])
    result = (folder / ".result").read_bytes()
    (folder / ".result").unlink()
    run("bash", folder / ".command.run", cwd=folder)
    assert (folder / ".result").read_bytes() == result


def test_its_compiled_kernel_is_used(release, tmp_path):
    """A kernel's name in the cache covers its translation and the text of kernels/compiler/numba_cpu.py.

    Changing either makes every user compile again. If that is meant, remove the `kernels` folder of older releases.
    """
    if not (release / "kernels").exists():
        pytest.skip("the compiler has changed since this release")
    (compiled,) = release.glob("kernels/*/*")
    if compiled.name != scene.BASE_CPU_LEVELS.get(platform.machine()):
        pytest.skip(f"the release's kernel is machine code for {compiled.name}")
    cache = shutil.copytree(release / "kernels", tmp_path / "kernels")
    variables = os.environ | {"ALIQUOT_KERNEL_CACHE": str(cache)}
    assert run(sys.executable, scene.PROGRAMS / "scale.py", env=variables) == "[0.0, 2.5, 5.0, 7.5]\n"
    assert list(cache.glob("*/*")) == [cache / compiled.parent.name / compiled.name], "it was compiled again"
