"""How fast jobs that work in pulses run under the cap that `aliquot advise` gives them.

python -m benchmarks.advised_caps [--minutes]
"""

import json
import os
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import on_some_gpus
from examples.burn import Gpu

ALIQUOT = [sys.executable, "-m", "aliquot"]
TARGET = 0.95
LEAST_S = 12
# Milliseconds of work, and then of rest.
SHAPES = [(1, 19), (1, 9), (2, 8), (5, 95), (10, 20), (20, 180), (50, 450), (100, 200), (300, 2700), (3000, 3000)]
LONG_SHAPES = [(20_000, 100_000), (60_000, 60_000)]


def pulse(work_ms, rest_ms):
    """The job. It prints the milliseconds that a step took."""
    gpu = Gpu()
    gpu.allocate(1000)
    steps = 0
    began = time.monotonic()
    while time.monotonic() - began < LEAST_S:
        for _ in range(work_ms):
            gpu.burn(1_000_000)
        gpu.call("cuCtxSynchronize")
        time.sleep(rest_ms / 1000)
        steps += 1
    print(1000 * (time.monotonic() - began) / steps)


def measure(work_ms, rest_ms):
    """Returns the advised cap, the job's speed under it, and its speed under its mean use plus a fifth."""
    with tempfile.TemporaryDirectory() as ledger:
        environment = os.environ | {"ALIQUOT_STATE_DIR": ledger}

        def step_ms(cores):
            job = [sys.executable, "-m", __spec__.name, "--job", str(work_ms), str(rest_ms)]
            command = [*ALIQUOT, "run", "--memory=8Gi", f"--cores={cores}", "--", *job]
            return float(subprocess.check_output(command, env=environment))

        uncapped_ms = step_ms(100)
        (advice,) = json.loads(subprocess.check_output([*ALIQUOT, "advise", "--json"], env=environment))["workloads"]
        cores = (advice["suggested"] or advice["asked"])["cores"]
        by_the_mean = round(120 * work_ms / (work_ms + rest_ms))
        return cores, uncapped_ms / step_ms(cores), uncapped_ms / step_ms(by_the_mean)


def main():
    on_some_gpus()
    print("| Work, rest (ms) | Advised cap | Speed under it | Speed under its mean plus a fifth |\n|---|---|---|---|")
    speeds = []
    for work_ms, rest_ms in SHAPES + (LONG_SHAPES if "--minutes" in sys.argv else []):
        cores, speed, by_the_mean = measure(work_ms, rest_ms)
        cap = {0: "none", 100: "as it is"}.get(cores, f"{cores}%")
        print(f"| {work_ms}, {rest_ms} | {cap} | {speed:.2f} | {by_the_mean:.2f} |", flush=True)
        speeds.append(speed)
    print(f"\nThe slowest ran {min(speeds):.2f} as fast. The target is {TARGET}.")
    return int(min(speeds) < TARGET)


if __name__ == "__main__":
    if "--job" in sys.argv:
        pulse(*map(int, sys.argv[-2:]))
    else:
        sys.exit(main())
