"""An agent for the nodes with no kubelet: the real one's resizer, in a process that is killed in the middle of steps.

It knows no device's size, so its own check for room is off, and can't make up for a mistake of the scheduler's.
"""

import asyncio
import itertools
import logging
import os
import signal
import sys
import time
from pathlib import Path
from random import Random
from types import SimpleNamespace

from aliquot.drivers import limiter
from aliquot.drivers.limiter import layout, limits
from aliquot.kube.agent.resizing.driver_limits import DriverLimits
from aliquot.kube.agent.resizing.keeper import NodeParts
from aliquot.kube.agent.resizing.resizer import Resizer
from aliquot.kube.client.api import connect
from aliquot.kube.client.watch import LIVE_PODS, Mirror
from aliquot.model.resize import ResizeRefusedError
from aliquot.podspec.pod import Pod
from aliquot.support.native import COUNTERS_FILE
from benchmarks.faults.workload import STOOD_IN
from tests.cluster.daemon import RUNNING, Daemon
from tests.cluster.sandbox import WORK
from tests.helpers import ROOT

BEFORE, WHILE, AFTER = POINTS = ("before changing a limit", "while changing one", "before reporting a change")
_MOST_DOWN_S = 1.5
_LEAST_STEPS = 3  # in each life. On a busy machine, kills that came by the clock alone would let no step end.
_INTERVAL_S = 5


class StandInAgent:
    """The run's end."""

    def __init__(self, folder, size, seed):
        (WORK / "stand-in-agent.log").unlink(missing_ok=True)
        command = (sys.executable, "-m", __name__, folder, seed, *size.stand_in_peace_s)
        self.daemon = Daemon("stand-in-agent", *command, env={"PYTHONPATH": str(ROOT)})

    def kills(self):
        log = self.daemon.log
        return {point: log.count(f"killed {point}") for point in POINTS}

    def check(self):
        assert self.daemon.process.poll() is None, self.daemon.log[-2000:]

    def close(self):
        RUNNING.pop("stand-in-agent").stop(signal.SIGTERM)


class _Finder:
    def __init__(self, folder):
        self._folder = folder

    def find(self, pod, holder):
        """Only a container with a program has counters here."""
        counters = self._folder / pod.metadata.name / holder / COUNTERS_FILE
        if not counters.exists():
            raise ResizeRefusedError("busy", "its node has not started it yet.")
        return [counters]


async def _serve(folder):
    pods = Mirror(Pod, lambda pod: pod.metadata.uid)
    hardware = SimpleNamespace(last_scan=SimpleNamespace(devices=()))
    (label,) = STOOD_IN
    async with connect(WORK / "agent.kubeconfig") as api, asyncio.TaskGroup() as tasks:
        tasks.create_task(pods.run(api, "/api/v1/pods", LIVE_PODS, label))
        await pods.synced.wait()
        driver_limits = DriverLimits(SimpleNamespace(driver_limits=False), hardware, lambda: pods.objects)
        parts = NodeParts(api, _Finder(folder), hardware, driver_limits, lambda: pods.objects, _INTERVAL_S)
        await Resizer(parts, pods.subscribe()).run()


def _doom(point, due):
    """Have this process killed when it first reaches the point after that time, and after some steps."""
    set_limits, write = limiter.set_limits, limits.write
    done = []

    def reach(here):
        if here == point and time.monotonic() > due and len(done) >= _LEAST_STEPS:
            print(time.strftime("%X"), "killed", point, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

    def doomed_set_limits(*arguments, **options):
        reach(BEFORE)
        slices = set_limits(*arguments, **options)
        reach(AFTER)
        done.append(slices)
        return slices

    def doomed_write(descriptor, data, offset):
        if offset == layout.GENERATION_AT:  # The new sizes have been written, and this would put them in force.
            reach(WHILE)
        write(descriptor, data, offset)

    limiter.set_limits, limits.write = doomed_set_limits, doomed_write


def main(folder, seed, *peace_s):
    """Each life is a fork, since starting Python again would take longer than most of them."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    random = Random(f"{seed} stand-in")
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, lambda *_: os.killpg(0, signal.SIGKILL))
    for point in itertools.cycle(POINTS):
        due = time.monotonic() + random.uniform(*map(float, peace_s))
        if os.fork() == 0:
            _doom(point, due)
            asyncio.run(_serve(Path(folder)))
        if os.waitstatus_to_exitcode(os.wait()[1]) != -signal.SIGKILL:
            sys.exit(1)
        time.sleep(random.uniform(0, _MOST_DOWN_S))


if __name__ == "__main__":
    main(*sys.argv[1:])
