"""The recorder in what `make test` lacks: an old glibc, as a task's image may have, and Julia."""

import os
import subprocess
import sys

from aliquot.flow.record.events import parse_events, read_log
from aliquot.support.native import NATIVE_DIR, RECORDER
from tests.cluster.sandbox import TESTBED
from tests.flow.project import Project

PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
int main(void) {
    struct stat status;
    return stat("absent", &status) == 0 || getenv("SEED") || !fopen("program.c", "r") || !realpath(".", NULL);
}
"""


def test_it_records_under_glibc_2_17(sandboxed, tmp_path):
    arch = os.uname().machine
    (tmp_path / "program.c").write_text(PROGRAM)
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{arch}-linux-gnu.2.17"]
    subprocess.run([*compiler, "program.c", "-o", "program"], cwd=tmp_path, check=True)
    log = tmp_path / "log"
    log.touch()
    libraries = TESTBED / f"conda/{arch}-conda-linux-gnu/sysroot/lib64"
    command = [libraries / "ld-2.17.so", "--inhibit-cache", "--library-path", libraries, "./program"]
    variables = {"LD_PRELOAD": str(NATIVE_DIR / RECORDER), "ALIQUOT_RECORD": str(log)}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    seen = {(event.letter, event.text) for event in parse_events(read_log(log))}
    assert seen >= {("k", f"{tmp_path}/absent"), ("v", "SEED"), ("r", f"{tmp_path}/program.c")}


def test_what_a_julia_task_includes_lists_looks_for_and_looks_up_counts(sandboxed, tmp_path):
    project = Project(tmp_path).write("depth.jl", "1").write("samples/a", "").write("flow.py", """
        reads = {
            "included": 'include(joinpath(here, "depth.jl"))',
            "listed": 'length(readdir(joinpath(here, "samples")))',
            "sought": '1 + isfile(joinpath(here, "flag"))',
            "variable": 'get(ENV, "SEED", 1)',
            "nothing": "1",
        }
        @workflow
        def main():
            tasks = [julia(name, f"print({read})")(here=os.getcwd()) for name, read in reads.items()]
            return "".join(each.result().read_text() for each in tasks)
    """)  # fmt: skip
    assert (project.result(), project.submitted()) == ("11111", [])
    project.write("depth.jl", "2").write("samples/b", "").write("flag", "").env["SEED"] = "2"
    assert project.submitted() == ["included", "listed", "sought", "variable"]
    assert project.result() == "22221"
