"""An agent's resizer on real counters files, with stand-ins for the API server, the kubelet and the driver."""

import asyncio
import base64
import hashlib
import json
import os
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from types import SimpleNamespace

from msgspec.structs import replace

from aliquot.drivers.base import CgroupLimiter, Scan
from aliquot.drivers.errors import DriverError
from aliquot.drivers.limiter import layout, read_limits
from aliquot.kube.agent import checkpoint
from aliquot.kube.agent.counters import CounterFiles
from aliquot.kube.agent.resizing.driver_limits import DriverLimits
from aliquot.kube.agent.resizing.finder import CountersFinder
from aliquot.kube.agent.resizing.keeper import NodeParts
from aliquot.kube.agent.resizing.resizer import Resizer
from aliquot.kube.agent.settings import AgentSettings
from aliquot.kube.client.api import ApiError
from aliquot.kube.client.kubelet import MESSAGES
from aliquot.kube.dra.hardware import Hardware
from aliquot.kube.dra.ledger import Ledger
from aliquot.kube.objects import resizes
from aliquot.kube.objects.injection import GRANT_PREFIX
from aliquot.kube.objects.resizes import Record, Report, Step
from aliquot.model.grant import Slice, encode_slices
from aliquot.podspec.pod import Condition, PodStatus
from aliquot.support.locks import try_to_lock
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.kube.owners.bound_pods import bound
from tests.kube.world import READER

GPU = offer_gpu(READER.config.offer, "GPU-0", "A100", 0, 10000)


def sized(memory_mib, borrowed_mib=0):
    return (Slice(GPU.id, "nvidia", 0, memory_mib, 0, borrowed_mib=borrowed_mib),)


async def until(probe):
    deadline = time.monotonic() + 60
    while not (result := probe()):
        assert time.monotonic() < deadline
        await asyncio.sleep(0.002)
    return result


class FakeDriver(CgroupLimiter):
    def __init__(self):
        self.absence = "the driver is too old"
        self.failure = None
        self.limits_mib = {}  # by cgroup
        self.on_limit = lambda memory_mib: None

    def why_unavailable(self):
        return self.absence

    def limit(self, device_id, cgroup, memory_mib):
        if self.failure:
            raise DriverError(self.failure)
        self.on_limit(memory_mib)
        self.limits_mib[cgroup] = memory_mib


class Node:
    def __init__(self, folder):
        self.folder = folder
        self.settings = AgentSettings("n", folder, folder, 0.02, *[folder] * 5, cgroup_dir=folder / "cgroup")
        for path in ("cgroup/kubepods.slice", "var/log/containers"):
            (folder / path).mkdir(parents=True)
        (folder / "cgroup/cgroup.controllers").touch()
        self.files = CounterFiles(folder)
        self.driver = FakeDriver()
        self.pods, self.counters = {}, {}  # by name, which is also the UID
        self.patches = []
        self.failures = []  # that the next patches meet
        self._entries = []
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def agent(self):
        hardware = Hardware(SimpleNamespace(driver_of=lambda device: SimpleNamespace(cgroup_limiter=self.driver)))
        hardware.last_scan = Scan(devices=(GPU,))
        self.driver_limits = DriverLimits(self.settings, hardware, lambda: self.pods)
        await self.driver_limits.judge()
        finder = CountersFinder(self.folder, self.folder, Ledger(self.folder / "claims.json"), claim_files=None)
        parts = NodeParts(self, finder, hardware, self.driver_limits, lambda: self.pods, self.settings.interval_s)
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(Resizer(parts, self._changed).run())
            yield
            running.cancel()

    async def patch(self, path, body, shape):
        self.patches.append(body["metadata"]["annotations"])
        if self.failures:
            raise ApiError(self.failures.pop(), "the API server fails")
        self.annotate(body["metadata"]["uid"], body["metadata"]["annotations"])

    def annotate(self, name, annotations):
        metadata = self.pods[name].metadata
        metadata = replace(metadata, annotations=metadata.annotations | annotations)
        self.pods[name] = replace(self.pods[name], metadata=metadata)
        self._changed.set()

    def add(self, name, memory_mib, plugins=1):
        """Admit a pod. With no plugin's file, it is one from release 2b1c49c."""
        status = PodStatus("Running", conditions=(Condition("PodReadyToStartContainers", "True"),))
        self.pods[name] = replace(bound(name, *sized(memory_mib)), status=status)
        mounts = [self.files.create(["the same token"]) for _ in range(plugins)]
        self.counters[name] = [Path(mount.host_path) for mount in mounts]
        for own in [[mount._asdict()] for mount in mounts] or [[]]:
            answer = base64.b64encode(MESSAGES["ContainerAllocateResponse"](mounts=own).SerializeToString())
            self._entries.append({"PodUID": name, "ContainerName": "main", "AllocResp": answer.decode()})
        (self.folder / checkpoint.FILE).write_text(json.dumps({"Data": {"PodDeviceEntries": self._entries}}))
        self._changed.set()

    def start(self, name, run=0, container="main"):
        """Start a container as the kubelet does, and return its cgroup. The pod's status doesn't show it yet."""
        id = hashlib.sha256(f"{name}/{container}/{run}".encode()).hexdigest()
        cgroup = self.folder / f"cgroup/kubepods.slice/cri-containerd-{id}.scope"
        cgroup.mkdir()
        link = self.folder / f"var/log/containers/{name}_ml_{container}-{id}.log"
        link.symlink_to(f"/var/log/pods/ml_{name}_{name}/{container}/{run}.log")
        return cgroup

    def limits(self, name):
        return read_limits(self.counters[name][0], sized(1))

    @contextmanager
    def locked(self, name):
        """As by a process that is stopped in the middle of an allocation."""
        descriptor = os.open(self.counters[name][0], os.O_RDWR)
        try:
            assert try_to_lock(descriptor, layout.CHARGING_BYTE)
            yield
        finally:
            os.close(descriptor)

    # The scheduler's part

    def read(self, kind, name):
        return resizes.read(kind, self.pods[name].metadata.annotations)

    def begin(self, name, slices, **fields):
        number = 1 + (self.read(Record, name) or Record(1)).steps
        self.annotate(name, resizes.written(Record(1, number, Step(number, "main", slices, **fields))))

    async def report(self, name):
        def latest():
            report = self.read(Report, name)
            return report if report and report.step == self.read(Record, name).steps else None

        return await until(latest)

    async def resize(self, name, memory_mib):
        """Return the refusal, if there is one."""
        self.begin(name, sized(memory_mib))
        report = await self.report(name)
        grant = {} if report.refusal else {GRANT_PREFIX + "main": encode_slices(sized(memory_mib), "hard")}
        self.annotate(name, grant | resizes.written(Record(1, report.step)))
        return report.refusal
