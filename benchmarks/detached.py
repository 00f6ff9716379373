"""A long queue of detached jobs, beside task-spooler: its memory, and the gap between one job's end and the next start.

python -m benchmarks.detached. Exits 1 if a target is missed. Only root can be three users, so for anyone else those
rows are left out. So is task-spooler's, unless `tsp` is installed. The GPU is always a simulated one.
"""

import argparse
import ctypes
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from contextlib import contextmanager, suppress
from itertools import cycle, pairwise, product
from pathlib import Path
from typing import NamedTuple

from aliquot.host.processes import ProcessTree
from aliquot.sim import Machine
from tests import submitter

ROOT = Path(__file__).parents[1]
MOST_MIB = 100
MOST_TIMES_PYTHON = 3
UIDS = (4001, 4002, 4003)
# Either leaves no room for a second job, so each start follows an end.
SIZES = {"whole GPU": {}, "slice": {"memory_mib": 61440, "cores": 60}}
FLAGS = {"memory_mib": "--memory", "cores": "--cores"}
MEASURED_SHARE = 0.2  # of the queue, from its front, so that it is still long
TIMED_SUBMISSIONS = 11  # the last ones, which find the queue at its longest
BASELINE_RUNS = 31
SETTLE_S = 3
PATIENCE_S = 300
FULL_AFTER_S = 10  # task-spooler's client blocks when the queue can take no more
PR_SET_CHILD_SUBREAPER = 36
CLONE_NEWNS = 0x20000

libc = ctypes.CDLL(None, use_errno=True)


class Row(NamedTuple):
    waiting: int
    processes: int
    rss_mib: float
    pss_mib: float
    submission_ms: float
    gap_ms: float
    gap_p90_ms: float
    python_ms: float
    bare_python_ms: float


def milliseconds(command, **options):
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    return 1000 * (time.perf_counter() - began)


def wait_for(condition, what):
    give_up_at = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > give_up_at:
            sys.exit(f"{what} did not come within {PATIENCE_S} s.")
        time.sleep(0.2)


def descendants():
    """Orphans become our children, so these are all the processes that a queue has."""
    return ProcessTree().with_descendants([os.getpid()]) - {os.getpid()}


def end_descendants():
    while pids := descendants():
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def memory_of_queue():
    """Returns the RSS and the PSS of each process but the running job, in MiB."""
    sizes = []
    for pid in descendants():
        with suppress(ProcessLookupError, FileNotFoundError):  # A zombie has no memory.
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
            kib = {line.split()[0]: int(line.split()[1]) for line in lines}
            if Path(f"/proc/{pid}/comm").read_text() != "stamp\n":
                sizes.append((kib["Rss:"] / 1024, kib["Pss:"] / 1024))
    return sizes


def open_python_to_others(scratch):
    """Python or the checkout may be under root's home. An overlay opens that to others, in our own namespace only."""
    paths = (ROOT, Path(sys.base_prefix))
    closed = {folder for path in paths for folder in (path, *path.parents) if not folder.stat().st_mode & 0o001}
    if not closed:
        return
    if libc.unshare(CLONE_NEWNS):
        sys.exit(f"Other users can't enter {min(closed)}, and unshare fails: {os.strerror(ctypes.get_errno())}.")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    for folder in sorted(closed):
        upper, work = tempfile.mkdtemp(dir=scratch), tempfile.mkdtemp(dir=scratch)
        os.chmod(upper, 0o755)
        options = f"lowerdir={folder},upperdir={upper},workdir={work}"
        subprocess.run(["mount", "-t", "overlay", "overlay", "-o", options, folder], check=True)


class Trial:
    """One queue, in a folder of its own. Its first job runs until `measure` lets it end."""

    def __init__(self, scratch, options):
        self.jobs = options.jobs
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.folder.chmod(0o755)
        self._bare_python = scratch / "bare/bin/python"
        self._stamps = self.folder / "stamps"
        self._gate = self.folder / "gate"
        self._stamps.touch()
        os.mkfifo(self._gate)
        for path in (self._stamps, self._gate):
            path.chmod(0o666)
        self.job = [scratch / "stamp", self._stamps, str(options.job_ms)]
        self.first_job = [*self.job, self._gate]

    def measure(self, waiting, submissions_ms):
        time.sleep(SETTLE_S)
        sizes = memory_of_queue()
        pythons = (sys.executable, self._bare_python)
        rounds = [[milliseconds([python, "-c", "pass"]) for python in pythons] for _ in range(BASELINE_RUNS)]
        python_ms, bare_python_ms = map(statistics.median, zip(*rounds, strict=True))
        if self._read_stamps():
            sys.exit("A job ran while the first one held the GPU.")
        gaps_ms = self._gaps_ms(round(MEASURED_SHARE * self.jobs))
        return Row(
            waiting=waiting,
            processes=len(sizes),
            rss_mib=sum(rss for rss, _ in sizes),
            pss_mib=sum(pss for _, pss in sizes),
            submission_ms=statistics.median(submissions_ms[-TIMED_SUBMISSIONS:]),
            gap_ms=statistics.median(gaps_ms),
            gap_p90_ms=statistics.quantiles(gaps_ms, n=10)[-1],
            python_ms=python_ms,
            bare_python_ms=bare_python_ms,
        )

    def _gaps_ms(self, count):
        os.close(os.open(self._gate, os.O_WRONLY | os.O_NONBLOCK))
        wait_for(lambda: len(self._read_stamps()) > count, f"The end of {count} jobs")
        stamps = self._read_stamps()[: count + 1]
        gaps_ms = [(started_ns - ended_ns) / 1e6 for (_, ended_ns), (started_ns, _) in pairwise(stamps)]
        if min(gaps_ms) < 0:
            sys.exit("Two jobs ran at once.")
        return gaps_ms

    def _read_stamps(self):
        return [tuple(map(int, line.split())) for line in self._stamps.read_text().splitlines()]


@contextmanager
def new_trial(scratch, options):
    trial = Trial(scratch, options)
    try:
        yield trial
    finally:
        end_descendants()
        shutil.rmtree(trial.folder)


def measure_aliquot(trial, size, user_count, has_service):
    machine = Machine.create(trial.folder / "machine", "1xA100-80GB")
    environment = machine.environment(os.environ)
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    users = [{"env": environment, "cwd": ROOT}]
    if os.geteuid() == 0:
        users = [users[0] | {"user": uid, "group": uid, "extra_groups": []} for uid in UIDS[:user_count]]
    aliquot = [Path(sys.executable).with_name("aliquot")]
    if has_service:
        config = trial.folder / "service.toml"
        config.touch(0o644)
        serve = [*aliquot, "service", "serve", "--config", config]
        subprocess.Popen(serve, env=environment, stderr=subprocess.DEVNULL)
        wait_for((machine.folder / "state/service/socket").exists, "The service")

    flags = [f"{FLAGS[name]}={value}" for name, value in size.items()]
    detach = [*aliquot, "run", "--detach", *flags, "--"]
    milliseconds([*detach, *trial.first_job], **users[0])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    submitters = [subprocess.Popen(submitter.COMMAND, **pipes, **user) for user in users]
    for _, process in zip(range(trial.jobs - TIMED_SUBMISSIONS), cycle(submitters)):
        answer = submitter.submit(process, trial.job, **size)
        if not isinstance(answer, int):
            sys.exit(f"A job was not accepted: {answer}")
    for process in submitters:
        process.communicate()
    timed_users = zip(range(TIMED_SUBMISSIONS), cycle(users))
    submissions_ms = [milliseconds([*detach, *trial.job], **user) for _, user in timed_users]
    return trial.measure(trial.jobs, submissions_ms)


def measure_task_spooler(trial):
    environment = os.environ | {"TS_SOCKET": str(trial.folder / "socket"), "TMPDIR": str(trial.folder), "TS_SLOTS": "1"}
    milliseconds(["tsp", *trial.first_job], env=environment)
    submissions_ms = []
    while len(submissions_ms) < trial.jobs:
        # With a timeout, Python would poll for the client's end, and so be late.
        signal.alarm(FULL_AFTER_S)
        try:
            submissions_ms.append(milliseconds(["tsp", *trial.job], env=environment))
        except TimeoutError:
            break
        finally:
            signal.alarm(0)
    return trial.measure(len(submissions_ms), submissions_ms)


def raise_timeout(number, frame):
    raise TimeoutError


def print_row(name, row):
    def gap(took_ms):
        return f"{took_ms:.1f} ms, {took_ms / row.python_ms:.1f}x, {took_ms / row.bare_python_ms:.1f}x"

    memory = [f"{row.rss_mib:,.0f}", f"{row.pss_mib:,.0f}"]
    times = [gap(row.gap_ms), gap(row.gap_p90_ms), f"{row.submission_ms:.0f} ms"]
    print("| " + " | ".join([name, f"{row.waiting:,}", f"{row.processes:,}", *memory, *times]) + " |", flush=True)


def measure_all(scratch, options):
    """Returns Aliquot's rows, by name."""
    print("| Queue | Waiting | Processes | RSS, MiB | PSS, MiB | Median gap | 90th percentile | Submission |")
    print("|---|---|---|---|---|---|---|---|")
    rows = {}
    user_counts = (1, len(UIDS)) if os.geteuid() == 0 else (1,)
    for has_service, user_count, size in product((False, True), user_counts, SIZES):
        users = "1 user" if user_count == 1 else f"{user_count} users"
        name = f"{'Service' if has_service else 'No service'}, {users}, {size}"
        if options.only in name:
            with new_trial(scratch, options) as trial:
                rows[name] = measure_aliquot(trial, SIZES[size], user_count, has_service)
            print_row(name, rows[name])
    if shutil.which("tsp") and options.only in "task-spooler, 1 user":
        with new_trial(scratch, options) as trial:
            print_row("task-spooler, 1 user", measure_task_spooler(trial))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000, help="how many wait")
    parser.add_argument("--job-ms", type=int, default=0, help="how long each runs")
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows whose names have this text")
    options = parser.parse_args()
    if options.jobs < TIMED_SUBMISSIONS:
        parser.error(f"--jobs must be at least {TIMED_SUBMISSIONS}")
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGALRM, raise_timeout)
    print("SIMULATED: one A100-80GB")
    if os.geteuid() != 0:
        print("Only root can be three users, so their rows are left out.")
    if not shutil.which("tsp"):
        print("task-spooler is left out. To include it: apt-get install task-spooler")
    print()

    # On the disk that a real machine's state folder is on.
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="detached-benchmark-") as name:
        scratch = Path(name)
        scratch.chmod(0o755)
        flags = ["-O2", "-Wall", "-Wextra", "-Werror"]
        subprocess.run(["cc", *flags, ROOT / "benchmarks/stamp.c", "-o", scratch / "stamp"], check=True)
        venv.create(scratch / "bare", symlinks=True)
        if os.geteuid() == 0:
            open_python_to_others(scratch)
        rows = measure_all(scratch, options)
    if not rows:
        sys.exit("None of Aliquot's rows was chosen, so no target was checked.")

    python_ms = statistics.median(row.python_ms for row in rows.values())
    bare_python_ms = statistics.median(row.bare_python_ms for row in rows.values())
    print("\nEach gap is also given as a multiple of `python -c pass`, timed just before it, first in this environment")
    print(f"({python_ms:.1f} ms) and then in an empty one, which has no .pth file to run ({bare_python_ms:.1f} ms).\n")
    misses = []
    for name, row in rows.items():
        if row.rss_mib >= MOST_MIB:
            misses.append(f"{name}: the sum of RSS is not under {MOST_MIB} MiB.")
        if row.gap_ms > MOST_TIMES_PYTHON * min(row.python_ms, row.bare_python_ms):
            misses.append(f"{name}: the median gap is over {MOST_TIMES_PYTHON} times the faster `python -c pass`.")
    print("\n".join(misses) or f"Every row is under {MOST_MIB} MiB, and its median within {MOST_TIMES_PYTHON} times.")
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
