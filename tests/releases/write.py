"""Has a release write its lists and files into a folder beside this one.

    make -C TREE/native
    PYTHONPATH=TREE/src python -m tests.releases.write TREE NAME

TREE is an export of the release, and NAME its commit or tag.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import aliquot
from aliquot.model.device import Device, encode_inventory
from aliquot.model.grant import Slice, encode_slices
from aliquot.sim import Machine
from tests.releases import interface, scene
from tests.releases.scene import ALIQUOT, run, running


def write_facts(path, facts):
    """With a line for each name, so that it is easy to search."""
    lines = [f"  {json.dumps(name)}: {json.dumps(facts[name])}" for name in sorted(facts)]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_interface(tree, out):
    pages = [tree / "README.md", *tree.glob("docs/*.md"), *tree.glob("examples/**/*.py")]
    documented = "\n".join(page.read_text() for page in pages)

    def is_documented(word):
        return re.search(re.escape(word) + r"(?:(?<=\()|\b)", documented) is not None

    write_facts(out / "commands.json", interface.commands())
    write_facts(out / "python.json", interface.python_names(is_documented))
    write_facts(out / "chart.json", interface.chart_values(tree))
    write_facts(out / "source-metrics.json", scene.metrics_in_source(tree))


def write_machine_files(scratch, out):
    """A job that has ended, one that runs and one that waits, and the machine's inventory."""
    variables = Machine.create(scratch / "machine", scene.DEVICES).environment(os.environ)
    ledger = Path(variables["ALIQUOT_STATE_DIR"], "ledger")
    ended = ["--memory", "40Gi", "--cores", "50", "--name", "train", "--record", out / "record.json"]
    run(*ALIQUOT, "run", *ended, "--", *ALIQUOT, "load", "sm", "--duration", "4s", "--level", "20", env=variables)
    pipes = {"env": variables, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    holding = [*ALIQUOT, "run", "--memory", "8Gi", "--cores", "30", "--", "sh", "-c", "echo; exec sleep 600"]
    with running(*holding, **pipes) as holder:
        holder.stdout.readline()
        with running(*ALIQUOT, "run", "--gpus", "1", "--", "true", **pipes) as waiter:
            waiter.stderr.readline()
            shutil.copy(ledger / "ledger.sqlite", out)
            shutil.copy(ledger / "history.sqlite", out)
            shutil.copyfile(ledger / "jobs/2/grant/grant.json", out / "gpu-grant.json")
            write_facts(out / "exporter-metrics.json", scene.exporter_metrics(variables))

    devices = []
    for listed in json.loads(run(*ALIQUOT, "devices", "--json", env=variables))["devices"]:
        devices.append(Device(**{name: listed[name] for name in Device.__struct_fields__ if name in listed}))
    (out / "inventory.json").write_text(encode_inventory(tuple(devices)))
    chip = devices[-1]
    vnpu = Slice(id=chip.id, kind=chip.kind, index=chip.index, memory_mib=16384, cores=25, template="vir05_1c_16g")
    (out / "npu-grant.json").write_text(encode_slices((vnpu,), "hard"))
    with scene.cluster(out, scratch) as kubeconfig:
        write_facts(out / "scheduler-metrics.json", scene.scheduler_metrics(kubeconfig, scratch))


def write_work_folder(tree, scratch, out):
    project = scratch / "project"
    project.mkdir()
    report = scene.run_workflow(project)
    (out / "workflow-result.json").write_text(json.dumps(report["result"]) + "\n")
    placeholders = {
        str(project): scene.PROJECT_PLACEHOLDER,
        sys.executable: scene.PYTHON_PLACEHOLDER,
        str(Path(sys.executable).parent): "/usr/bin",
        f"@{platform.node()}": "@login",  # in the id of a local job
        str(tree): "/nonexistent",
        str(Path.cwd()): "/nonexistent",
    }
    work = project / "flow-work"
    (work / ".gitignore").unlink()
    (work / "runs/1/report.html").unlink()  # Only people read it.
    info = json.loads((work / "runs/1/run.json").read_text())
    (work / "runs/1/run.json").write_text(json.dumps(info | {"host": "login"}))
    for path in work.rglob("*"):
        if path.is_symlink() or not path.is_file():
            continue
        data = path.read_bytes()
        # A path can't be replaced in a pickle, and a finished task needs no inputs. The digests only save time.
        if path.name in (".inputs", "digests.json") and os.fsencode(project) in data:
            path.unlink()
            continue
        for text, placeholder in placeholders.items():
            data = data.replace(os.fsencode(text), placeholder.encode())
        path.write_bytes(data)
    shutil.copytree(work, out / "flow-work", symlinks=True)


def write_kernel_cache(out):
    level = scene.BASE_CPU_LEVELS[platform.machine()]
    run(*ALIQUOT, "kernels", "build", scene.PROGRAMS / "scale.py", "--cpu", level, "--out", out / "kernels")


def main(tree, name):
    if not Path(aliquot.__file__).is_relative_to(tree):
        sys.exit(f"Aliquot was imported from {aliquot.__file__}. Set PYTHONPATH={tree}/src.")
    out = Path(__file__).absolute().with_name(name)
    out.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ALIQUOT_KERNEL_CACHE"] = f"{scratch}/kernels"
        write_interface(tree, out)
        write_machine_files(Path(scratch), out)
        write_work_folder(tree, Path(scratch).resolve(), out)
        write_kernel_cache(out)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
