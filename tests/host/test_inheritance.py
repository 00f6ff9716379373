"""A job's limits and devices reach the programs that it starts, whatever it does to their environment."""

import json
import subprocess
import sys

import pytest

from aliquot.support.native import NATIVE_DIR
from tests.helpers import ROOT, needs_user_namespaces
from tests.lab import ALIQUOT

pytestmark = pytest.mark.simulator_only

# Prints its arguments, how many GPUs it sees, and the first one's size.
REPORT = r"""
#include <stdio.h>
int cuInit(unsigned), cuDeviceGetCount(int *), cuDeviceTotalMem_v2(size_t *, int);
int main(int count, char **arguments)
{
    int gpus = 0;
    size_t bytes = 0;
    cuInit(0), cuDeviceGetCount(&gpus), cuDeviceTotalMem_v2(&bytes, 0);
    for (int at = 1; at < count; at++)
        printf("%s ", arguments[at]);
    printf("%d %zu\n", gpus, bytes >> 20);
}
"""


@pytest.fixture
def lab(new_lab):
    return new_lab("2xA100-80GB")


@pytest.fixture
def report(lab, tmp_path):
    """It finds the driver with no environment, as programs find a real one."""
    flags = [NATIVE_DIR / "libcuda.so.1", f"-Wl,-rpath,{lab.machine.libraries}", "-o", tmp_path / "report"]
    subprocess.run(["cc", "-xc", "-", "-xnone", *flags], input=REPORT, text=True, check=True)
    return tmp_path / "report"


def test_every_way_in_which_libc_starts_a_program(lab, report, tmp_path):
    source = ROOT / "tests/host/start_bare.c"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-Wno-nonnull", source, "-o", tmp_path / "start_bare"], check=True)
    output, errors = lab.start("--memory 4Gi", tmp_path / "start_bare", report).finish()
    ways = "execve null execvpe execle fexecve execveat posix_spawn posix_spawnp"
    ways += " execv execvp execl execlp system popen handler"
    assert (output.splitlines(), errors) == ([f"{way} it's 1 4096" for way in ways.split()], "")


def test_shells_and_python(lab, report):
    script = f"""
        env -i {report}
        env -i env -i sh -c 'env -i {report}'
        LD_PRELOAD=libm.so.6 {report}
        LD_PRELOAD= {report}
        (unset LD_PRELOAD CUDA_VISIBLE_DEVICES; {report})
        {sys.executable} -Sc 'import subprocess; subprocess.run("{report}", env={{}})'
        {sys.executable} -Sc 'import os; os.environ.clear(); os.system("{report}")'
        exec -c {report}
    """
    assert lab.start("--memory 4Gi", "bash", "-ec", script).finish() == ("1 4096\n" * 8, "")
    assert lab.start("--memory 4Gi", "env", "-i", report).finish() == ("1 4096\n", "")


def test_a_whole_gpu_job_keeps_its_device(lab, report):
    assert lab.start("", "env", "-i", report).finish()[0].split()[0] == "1"


def variables(job):
    return [tuple(line.split("=", 1)) for line in job.finish()[0].splitlines()]


def test_only_what_is_missing_is_added(lab):
    own = ["A=1", "CUDA_VISIBLE_DEVICES=", "LD_PRELOAD=libm.so.6"]
    found = variables(lab.start("--memory 4Gi", "env", "-i", *own, "env", "env"))
    assert found[:3] == [("A", "1"), ("CUDA_VISIBLE_DEVICES", ""), ("ALIQUOT_JOB_ID", "1")]
    ((name, preloads),) = found[3:]
    libraries = [path.rpartition("/")[2] for path in preloads.split(":")]
    assert (name, libraries) == ("LD_PRELOAD", ["libm.so.6", "libaliquot-limiter.so", "libaliquot-inherit.so"])


def test_failures_are_the_callers_to_see(lab, tmp_path):
    (tmp_path / "script").write_text("echo no first line")
    (tmp_path / "script").chmod(0o755)
    script = f"""
import errno, os
for path in ("/absent", "{tmp_path}/script"):
    for start in (os.execve, os.posix_spawn):
        try:
            start(path, [path], {{}})
        except OSError as error:
            print(errno.errorcode[error.errno])
"""
    output, _ = lab.start("--memory 4Gi", sys.executable, "-Sc", script).finish()
    assert output.split() == ["ENOENT", "ENOENT", "ENOEXEC", "ENOEXEC"]


@needs_user_namespaces
def test_where_the_jobs_files_cannot_be_seen_nothing_is_added(lab):
    script = 'mount -t tmpfs none "$ALIQUOT_STATE_DIR"; exec -c /usr/bin/env'
    assert lab.start("--memory 4Gi", "unshare", "-rm", "bash", "-c", script).finish() == ("", "")


def test_a_whole_gpu_job_can_start_a_job_on_another_gpu(lab, report):
    other = json.loads(lab.aliquot("devices", "--json")[0])["devices"][1]["id"]
    inner = [*ALIQUOT, "run", "--memory", "4Gi", "--", "env", "-i", report]
    assert lab.start("", "env", f"CUDA_VISIBLE_DEVICES={other}", *inner).finish() == ("1 4096\n", "")
