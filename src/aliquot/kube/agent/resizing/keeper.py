"""Looks after the limits of one pod."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from aliquot.drivers import limiter
from aliquot.kube.agent.resizing import steps
from aliquot.kube.agent.resizing.driver_limits import DriverLimits, PodDriverLimits
from aliquot.kube.agent.resizing.finder import CountersFinder, LostCountersError
from aliquot.kube.agent.resizing.outbox import RESEND_AFTER_S, Outbox
from aliquot.kube.agent.resizing.sizes import PodSizes, read_sizes, why_no_room
from aliquot.kube.agent.resizing.wishes import Wisher
from aliquot.kube.client.api import Api
from aliquot.kube.dra.hardware import Hardware
from aliquot.kube.objects import resizes
from aliquot.kube.objects.resizes import Report, Step
from aliquot.model.resize import Refusal, ResizeRefusedError
from aliquot.podspec.pod import Pod
from aliquot.support.errors import InputError

T = TypeVar("T")

WISH_POLL_S = 0.025
ELASTIC_ROUND_S = 0.25  # between looks at what a container with a ceiling holds

_log = logging.getLogger(__name__)


class NodeParts(NamedTuple):
    """What the keepers of a node's pods share."""

    api: Api
    finder: CountersFinder
    hardware: Hardware
    driver_limits: DriverLimits
    live_pods: Callable[[], Mapping[str, Pod]]  # by UID
    interval_s: float


class Keeper:
    """It has a thread of its own for its pod's counters, since a container can make a call on those slow."""

    def __init__(self, node: NodeParts, pod: Pod) -> None:
        self._node = node
        self._pod = pod
        self._name = f"{pod.metadata.namespace}/{pod.metadata.name}"
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._woken = threading.Event()
        self._outbox = Outbox(node.api)
        self._wisher = Wisher()
        self._driver_limits = PodDriverLimits(node.driver_limits, pod)
        self._inherited_step = _step_number(pod)  # An earlier run of the agent may have carried it out.
        self._complaints: set[str] = set()
        self._logged: set[str] = set()

    def follow(self, pod: Pod) -> None:
        if pod is not self._pod:
            self._pod = pod
            self.wake()

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        try:
            while True:
                self._woken.clear()
                elastic: dict[str, Path] = {}
                try:
                    elastic = await self._tend(self._pod)
                except (InputError, OSError) as error:
                    self._complaints.add(f"its limits are left as they are: {error}")
                self._log_complaints()
                await self._pause(elastic.values())
        finally:
            self.wake()
            self._thread.shutdown(wait=False)

    async def _tend(self, pod: Pod) -> dict[str, Path]:
        """Return the counters of the holders that have a ceiling."""
        sizes = read_sizes(pod, self._outbox.annotations)
        # The driver's limit rises before the limiter's and falls after it, so that the limiter always refuses first.
        obstacle = await self._driver_limits.apply(pod, sizes)
        step = sizes.open_step
        if step and (report := await self._carry_out(pod, sizes, step, obstacle)):
            self._outbox.put(resizes.written(report))
            sizes = sizes._replace(report=report)
            await self._driver_limits.apply(pod, sizes)
        self._outbox.put(self._driver_limits.annotations())
        await self._outbox.send(pod)
        if sizes.open_step:
            return {}

        elastic = {}
        for holder, files in self._find_counters(pod, sizes).items():
            for counters in files:
                await self._put_back(holder, counters, sizes)
            if _is_elastic(sizes, holder):
                elastic[holder] = await self._in_thread(partial(steps.in_use, files))
        if elastic and (wish := await self._in_thread(partial(self._wisher.tend, sizes, elastic))):
            self._outbox.put(resizes.written(wish))
            await self._outbox.send(pod)
        return elastic

    async def _carry_out(self, pod: Pod, sizes: PodSizes, step: Step, obstacle: Refusal | None) -> Report | None:
        """Return None if it can't be known which size the container has."""
        try:
            if not sizes.fits(step):
                raise ResizeRefusedError("impossible", "the new size is for other devices than it has.")
            files = self._node.finder.find(pod, step.container)
        except ResizeRefusedError as error:
            report = steps.refused(step, error.refusal)
        except LostCountersError as error:
            if step.number == self._inherited_step:
                self._complaints.add(f"its resize can't be finished: {error}")
                return None
            report = steps.refused(step, Refusal("impossible", str(error)))
        else:
            neighbours = [other for uid, other in self._node.live_pods().items() if uid != pod.metadata.uid]
            objection = why_no_room(sizes, step, neighbours, self._node.hardware.last_scan.devices) or obstacle
            old = sizes.in_force(step.container)
            report = await self._in_thread(partial(steps.carry_out, step, files, old, objection))
        self._log_report(step, report)
        return report

    def _find_counters(self, pod: Pod, sizes: PodSizes) -> dict[str, list[Path]]:
        found = {}
        for holder, grant in sizes.grants.items():
            if limiter.counted_slices(grant.slices):
                with suppress(ResizeRefusedError, LostCountersError):
                    found[holder] = self._node.finder.find(pod, holder)
        return found

    async def _put_back(self, holder: str, counters: Path, sizes: PodSizes) -> None:
        put_back = partial(steps.put_back, counters, sizes.in_force(holder), was_resized=sizes.record.steps > 0)
        try:
            if await self._in_thread(put_back):
                self._complaints.add(f"the limits of {holder} were not its grant's, and have been put back")
        except ResizeRefusedError as error:
            self._complaints.add(f"the limits of {holder} can't be put back to its grant's: {error}")

    async def _pause(self, elastic: Collection[Path]) -> None:
        pause_s = ELASTIC_ROUND_S if elastic else self._node.interval_s
        if not self._outbox.is_seen_on(self._pod):
            pause_s = min(pause_s, RESEND_AFTER_S)
        watched = elastic if self._wisher.would_answer else ()
        await self._in_thread(partial(_wait_for_news, self._woken, watched, pause_s))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _log_report(self, step: Step, report: Report) -> None:
        if report.refusal:
            _log.info("%s of the pod %s can't be resized: %s", step.container, self._name, report.refusal.message)
        else:
            limits = ", ".join(map(str, report.limits_mib))
            _log.info("resized %s of the pod %s, whose limit is %s MiB", step.container, self._name, limits)

    def _log_complaints(self) -> None:
        for complaint in sorted(self._complaints - self._logged):
            _log.warning("the pod %s: %s", self._name, complaint)
        self._logged, self._complaints = self._complaints, set()


def _wait_for_news(woken: threading.Event, counters: Collection[Path], pause_s: float) -> None:
    """Return when woken, when an allocation waits in one of these counters, or after the pause."""
    deadline = time.monotonic() + pause_s
    while not woken.wait(WISH_POLL_S if counters else pause_s):
        if time.monotonic() >= deadline or any(limiter.is_wishing(path) for path in counters):
            return


def _is_elastic(sizes: PodSizes, holder: str) -> bool:
    return any(piece.ceiling_mib or piece.borrowed_mib for piece in sizes.in_force(holder))


def _step_number(pod: Pod) -> int | None:
    try:
        step = read_sizes(pod).open_step
    except InputError:
        return None
    return step.number if step else None
