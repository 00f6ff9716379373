"""`make test-gpu`: the checks that need a GPU, the most valuable first, within 8 minutes.

python -m tests.gpu.run FOLDER [PYTEST_OPTION...]. FOLDER gets the log and the selftest's recording as they grow.

Each step has some time of its own, and also gets what the earlier ones left. So one that fails or hangs costs the later
ones nothing.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
TOTAL_S = 475
GRACE_S = 4  # for a step that is interrupted to say what it found. It is part of the step's time.
PR_SET_CHILD_SUBREAPER = 36
NO_TESTS_CHOSEN = 5


class Step(NamedTuple):
    name: str
    own_s: float
    command: list[str]
    good_statuses: tuple[int, ...] = (0,)


def steps(folder, pytest_options):
    def python(module, *arguments):
        return [sys.executable, "-m", module, *arguments]

    def tests(name, own_s, *paths):
        # Each result is printed at once, and --tb=short keeps the report of an interrupted run quick.
        command = python("pytest", *paths, "-m", "not simulator_only", "-v", "--tb=short", *pytest_options)
        return Step(name, own_s, command, (0, NO_TESTS_CHOSEN) if pytest_options else (0,))

    recording = str(folder / "recording.jsonl")
    return [
        Step("build", 15, ["make", "-s", f"-j{os.cpu_count()}", "-C", "native"]),
        Step("selftest", 250, python("aliquot", "selftest", "--duration=80s", "--out", recording)),
        tests(
            "frameworks",
            70,
            "tests/gpu/test_mig_profiles.py",
            "tests/gpu/test_gpu_meter.py",
            "tests/drivers/nvidia/test_cgroup_limits.py",
            "tests/gpu/test_frameworks.py",
        ),
        tests("limiter", 55, "tests/limiter"),
        tests("loads and kernels", 50, "tests/monitor/test_load.py", "tests/gpu/test_kernels.py"),
        Step("the limiter's cost", 20, python("benchmarks.overhead")),
        Step("the kernels' speed", 15, python("benchmarks.kernels", "--gpu")),
    ]


def environment():
    """.gpu-deps comes last, so that it never replaces a package that the machine's frameworks were built for."""
    own_packages = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    path = os.pathsep.join([str(ROOT / "src"), *own_packages, str(ROOT / ".gpu-deps")])
    return os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "ALIQUOT_TEST_GPU": "1"}


def children():
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = stat.read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def end_leftovers():
    """A job that outlived its step would keep the GPU from the next. Orphans become our children, round by round."""
    deadline = time.monotonic() + 2  # A process that is stuck in the driver can't be killed.
    while (left := children()) and time.monotonic() < deadline:
        for pid in left:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, os.WNOHANG)
        time.sleep(0.02)


def copy_lines(source, say):
    for line in source:
        say(line.rstrip("\n"))


def run_step(step, limit_s, say):
    """Returns what became of it."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        process = subprocess.Popen(step.command, cwd=ROOT, env=environment(), text=True, errors="replace", **pipes)
    except OSError as error:
        return f"FAILED: {step.command[0]}: {error.strerror}"
    copier = threading.Thread(target=copy_lines, args=(process.stdout, say), daemon=True)
    copier.start()
    try:
        status = process.wait(max(0, limit_s - GRACE_S))
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_S)
        return "OUT OF TIME"
    finally:
        end_leftovers()
        copier.join(1)
    return "passed" if status in step.good_statuses else f"FAILED with status {status}"


def run(plan, total_s, log):
    """Returns whether every step passed."""

    def say(line):
        for file in (sys.stdout, log):
            print(line, file=file, flush=True)

    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # If it stayed ignored, the steps would ignore it too.
    deadline = time.monotonic() + total_s
    outcomes = []
    for number, step in enumerate(plan):
        began = time.monotonic()
        limit_s = deadline - began - sum(later.own_s for later in plan[number + 1 :])
        say(f"\n=== {step.name}, in at most {limit_s:.0f} s")
        outcome = run_step(step, limit_s, say)
        outcomes.append((step.name, time.monotonic() - began, outcome))
    say("")
    for name, seconds, outcome in outcomes:
        say(f"{name:22}{seconds:4.0f} s  {outcome}")
    return all(outcome == "passed" for _, _, outcome in outcomes)


def main():
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("w") as log:
        sys.exit(not run(steps(folder, sys.argv[2:]), TOTAL_S, log))


if __name__ == "__main__":
    main()
