"""Three jobs share one GPU, and one of them reaches past its slice. Uses a simulated GPU where there is no real one."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ALIQUOT = [sys.executable, "-m", "aliquot"]


class Job(NamedTuple):
    memory_mib: int
    cores: int
    tries_mib: int  # what its program tries to allocate
    expected_status: int = 0


JOBS = {
    "train": Job(memory_mib=2048, cores=50, tries_mib=1024),
    "serve": Job(memory_mib=1536, cores=20, tries_mib=512),
    "greedy": Job(memory_mib=2048, cores=10, tries_mib=8192, expected_status=1),
}


def ask(*arguments):
    return json.loads(subprocess.check_output([*ALIQUOT, *arguments, "--json"]))


def find_gpu():
    for device in ask("devices")["devices"]:
        if device["kind"] == "nvidia" and device["healthy"]:
            return device
    return None


def start(name, job, gpu):
    limits = ["--memory", str(job.memory_mib), "--cores", str(job.cores)]
    marker = ["env", f"DEMO={name}"]  # by which the job is found in `aliquot jobs`
    program = [sys.executable, Path(__file__).with_name("burn.py"), "--mib", str(job.tries_mib), "--seconds", "4"]
    command = [*ALIQUOT, "run", "--no-wait", *limits, "--", *marker, *program]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": gpu["id"]}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def use_by_name():
    """Return what each of our jobs is using of its GPU."""
    uses = {}
    for job in ask("jobs")["jobs"]:
        if job["devices"] and job["command"][0] == "env":
            name = job["command"][1].removeprefix("DEMO=")
            uses[name] = job["devices"][0]
    return uses


def main():
    gpu = find_gpu()
    if gpu is None:
        os.execv(sys.executable, [*ALIQUOT, "sim", "--devices", "1xA100-80GB", "--", sys.executable, __file__])
    print(f"Three jobs on one {gpu['model']}, each trying to keep it busy:\n", flush=True)
    processes = {name: start(name, job, gpu) for name, job in JOBS.items()}
    time.sleep(3)
    uses = use_by_name()

    print(f"{'JOB':8}{'ASKED FOR':18}{'USED':18}OUTCOME")
    for name, job in JOBS.items():
        process = processes[name]
        complaint = process.communicate()[0].strip()
        outcome = f"stopped at its limit: {complaint}" if complaint else f"exit status {process.returncode}"
        use = uses.get(name, {})
        asked = f"{job.memory_mib} MiB, {job.cores}%"
        used_memory = f"{use.get('peak_memory_mib', '?')} MiB, "
        used_cores = f"{use.get('used_cores', '?')}%"
        print(f"{name:8}{asked:18}{used_memory:10}{used_cores:8}{outcome}")
    if any(processes[name].returncode != job.expected_status for name, job in JOBS.items()):
        sys.exit(1)


if __name__ == "__main__":
    main()
