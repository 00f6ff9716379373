"""Has the vendor's driver back up the limiter, with a limit on the cgroup of each container that has a slice."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from aliquot.drivers.base import CgroupLimiter
from aliquot.drivers.errors import DriverError
from aliquot.drivers.host_files import HostFiles
from aliquot.drivers.limiter import counted_slices
from aliquot.kube.agent.resizing import cgroups
from aliquot.kube.agent.resizing.cgroups import ContainerName
from aliquot.kube.agent.resizing.sizes import PodSizes
from aliquot.kube.agent.settings import AgentSettings
from aliquot.kube.dra.hardware import DriverHungError, Hardware
from aliquot.kube.objects.driver_limits import DriverLimit, read_driver_limits, written_driver_limits
from aliquot.model.device import DriverLimitUse
from aliquot.model.resize import Refusal
from aliquot.podspec.claims import users_of
from aliquot.podspec.pod import Pod

# The driver's limit is this much above the limiter's, so that a job is refused by the limiter, which says why and can
# ask for a loan. It covers what the limiter charges only afterwards: a first context, code and grown stacks.
MARGIN_MIB = 512

_POLL_S = 0.05
_log = logging.getLogger(__name__)


class DriverLimits:
    """What a node's pods share: whether the limits are in use, and where each container's cgroup is."""

    def __init__(self, settings: AgentSettings, hardware: Hardware, live_pods: Callable[[], Mapping[str, Pod]]) -> None:
        self._settings = settings
        self._hardware = hardware
        self._live_pods = live_pods
        self.is_on = settings.driver_limits
        self.use: DriverLimitUse | None = None  # None while no device's driver could have such a limit
        self._limiters: dict[str, CgroupLimiter] = {}  # by the device's id
        self._is_possible = False
        self._is_needed = asyncio.Event()  # Nothing is looked for until then.
        self._has_looked = asyncio.Event()
        self._names: dict[str, ContainerName] = {}  # by the container's id
        self._cgroups: dict[str, Path | None] = {}  # likewise, with None for one that runs in no cgroup of its own

    async def judge(self) -> None:
        """Find out whether the devices of the last scan can have such limits."""
        driver_of = self._hardware.discovery.driver_of
        found = {device.id: driver_of(device).cgroup_limiter for device in self._hardware.last_scan.devices}
        limiters = {device_id: limiter for device_id, limiter in found.items() if limiter}
        if limiters and self.use is None:
            probe = partial(cgroups.why_unlimitable, set(limiters.values()), self._settings.cgroup_dir)
            try:
                obstacle = await self._hardware.call(probe)
            except DriverError:
                return  # The scan reports a driver that fails.
            self._is_possible = obstacle is None
            self.use = DriverLimitUse(obstacle if obstacle or self.is_on else "the agent has --no-driver-limits")
            _log.info("the driver's own memory limit is %s", self.use.in_words)
        if self._is_possible:
            self._limiters |= limiters

    def is_limited(self, device_id: str) -> bool:
        return device_id in self._limiters

    def device_mib(self, device_id: str) -> int:
        """Return how much memory the node offers of a device, or 0 if it offers none."""
        return next((device.memory_mib for device in self._hardware.last_scan.devices if device.id == device_id), 0)

    async def cgroups_of(self, container: ContainerName) -> list[Path | None]:
        """Return the container's cgroup if it runs, and for a moment its last run's too."""
        self._is_needed.set()
        await self._has_looked.wait()
        own = (path for id, path in self._cgroups.items() if self._names[id] == container)
        return [path for path in own if path is None or path.exists()]

    async def limit(self, device_id: str, cgroup: Path, memory_mib: int) -> None:
        await self._hardware.call(partial(self._limiters[device_id].limit, device_id, cgroup, memory_mib))

    async def follow_containers(self, wake: Callable[[str], None]) -> None:
        """Call `wake` with a pod's UID as soon as one of its containers has a new cgroup.

        The driver may never count what a program allocates before its limit is set, so this looks often.
        """
        await self._is_needed.wait()
        log_links = HostFiles(self._settings.host_root).local(cgroups.LOG_LINKS)
        seen = None
        while True:
            running = cgroups.running_containers(self._live_pods())
            signs = (running, _changed_at(log_links), time.monotonic() // self._settings.interval_s)
            if signs != seen:
                seen = signs
                for uid in await self._locate(running, log_links, self._settings.cgroup_dir):
                    wake(uid)
                self._has_looked.set()
            await asyncio.sleep(_POLL_S)

    async def _locate(self, running: Mapping[str, ContainerName], log_links: Path, root: Path) -> set[str]:
        """Return the UIDs of the pods about which something is new."""
        names = await asyncio.to_thread(cgroups.started_containers, log_links) | dict(running)
        known = {id: path for id, path in self._cgroups.items() if id in names}
        is_new = not names.keys() <= self._names.keys()
        if is_new or any(known.get(id) is None for id in running):
            found = await asyncio.to_thread(cgroups.container_cgroups, root)
            known = dict.fromkeys(running) | known | {id: found[id] for id in names if id in found}
        known = {id: path for id, path in known.items() if path or id in running}
        changed = {names[id].pod_uid for id, _ in known.items() - self._cgroups.items()}
        self._names, self._cgroups = names, known
        return changed


def _changed_at(folder: Path) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return None


class PodDriverLimits:
    """One pod's limits. A failure is reported on the pod, and tried again. The limiter holds the pod meanwhile."""

    def __init__(self, node: DriverLimits, pod: Pod) -> None:
        self._node = node
        self._limits_mib: dict[Path, dict[str, int]] = {}  # the least that each may be, by cgroup and the device's id
        self._confirmed: set[tuple[Path, str]] = set()  # those of them that the driver last said it had set
        self._reports = read_driver_limits(pod.metadata.annotations)  # A container that has stopped keeps its last.
        self._inherited = dict(self._reports)  # An earlier run's limits stay with the containers that still run.
        self._has_reported = False

    def annotations(self) -> dict[str, str]:
        return written_driver_limits(self._reports) if self._has_reported else {}

    async def apply(self, pod: Pod, sizes: PodSizes) -> Refusal | None:
        """Bring the limits in line with the largest sizes that the limiter may have. Return why one can't rise."""
        obstacle = None
        limits_mib = {}
        for container, wanted_mib in self._wanted(pod, sizes).items():
            inherited = self._inherited.pop(container, DriverLimit())
            for cgroup in await self._node.cgroups_of(ContainerName(pod.metadata.uid, container)):
                if cgroup is None:
                    self._report(pod, container, DriverLimit(problem="the container's cgroup was not found"))
                    continue
                have_mib = limits_mib[cgroup] = self._limits_mib.get(cgroup, dict(inherited.limits_mib))
                problem = await self._set(cgroup, have_mib, wanted_mib)
                if not cgroup.exists():
                    continue
                self._report(pod, container, DriverLimit(dict(have_mib), problem))
                if any(have_mib.get(id, memory_mib) < memory_mib for id, memory_mib in wanted_mib.items()):
                    obstacle = Refusal("busy", f"the driver's own limit can't be raised: {problem}.")
        self._limits_mib = limits_mib
        self._confirmed = {(cgroup, id) for cgroup, id in self._confirmed if cgroup in limits_mib}
        return obstacle

    def _wanted(self, pod: Pod, sizes: PodSizes) -> dict[str, dict[str, int]]:
        """Return the limits by container and device. Containers that share a claim may each use all of it."""
        # A limit that was set before they were turned off must still follow its pod's resizes.
        if not (self._node.is_on or self._reports):
            return {}
        slices_mib: dict[str, Counter[str]] = {}
        for holder in sizes.grants:
            for piece in counted_slices(sizes.at_most(holder)):
                if not self._node.is_limited(piece.id):
                    continue
                if not sizes.record.steps and piece.memory_mib >= self._node.device_mib(piece.id):
                    continue  # It has always had all of the device's memory.
                for container in users_of(pod, holder):
                    slices_mib.setdefault(container, Counter())[piece.id] += piece.memory_mib
        return {name: {id: mib + MARGIN_MIB for id, mib in by_id.items()} for name, by_id in slices_mib.items()}

    async def _set(self, cgroup: Path, have_mib: dict[str, int], wanted_mib: Mapping[str, int]) -> str | None:
        """Update `have_mib` with what is set, and return the driver's reason if something isn't."""
        problem = None
        for device_id, memory_mib in wanted_mib.items():
            if have_mib.get(device_id) == memory_mib and (cgroup, device_id) in self._confirmed:
                continue
            try:
                await self._node.limit(device_id, cgroup, memory_mib)
                have_mib[device_id] = memory_mib
                self._confirmed.add((cgroup, device_id))
            except DriverError as error:
                if isinstance(error, DriverHungError):  # The call may still take effect.
                    have_mib[device_id] = min(have_mib.get(device_id, memory_mib), memory_mib)
                    self._confirmed.discard((cgroup, device_id))
                problem = str(error)[:300]
        return problem

    def _report(self, pod: Pod, container: str, report: DriverLimit) -> None:
        earlier = self._reports.get(container, DriverLimit())
        if report.problem and report.problem != earlier.problem:
            name = f"{pod.metadata.namespace}/{pod.metadata.name}"
            _log.warning("can't set the driver's limit for %s of the pod %s: %s", container, name, report.problem)
        self._reports[container] = report
        self._has_reported = True
