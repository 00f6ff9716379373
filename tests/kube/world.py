"""An API server, a late watch and the hardware, in miniature, with an audit that shares no code with placement."""

import json
from collections import Counter, defaultdict, deque

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.kube.objects.injection import grant_annotations
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.objects.quotas import QuotaObject
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.kube.scheduler.cycle import SchedulingCycle
from aliquot.kube.webhook.mutation import mutate_pod
from aliquot.model.device import INVENTORY_ANNOTATION, encode_inventory
from aliquot.placement.policy import POLICIES
from aliquot.podspec.elastic import with_ceiling
from aliquot.podspec.pod import Condition, Pod, PodStatus
from aliquot.podspec.pod_requests import PodReader
from aliquot.podspec.resizable import with_resizable
from aliquot.support.documents import convert
from aliquot.support.errors import InputError
from aliquot.vendors.ascend.kinds import chips_in, offer_npu
from aliquot.vendors.nvidia.kinds import offer_gpu

READER = PodReader(Config())
READY = PodStatus("Running", conditions=(Condition("Ready", "True"),))

# Written out again from the vendors' tables.
CAPACITY = {
    "nvidia": Counter(memory_mib=16000, compute=100, slots=10),
    "Ascend910B2": Counter(memory_mib=65536, compute=100, ai_cores=24, ai_cpus=6, slots=8),
    "Ascend310P": Counter(memory_mib=21527, compute=100, ai_cores=8, ai_cpus=7, slots=7),
    "Ascend910C": Counter(memory_mib=65536, compute=100, ai_cores=20, ai_cpus=7, slots=4),
}
TEMPLATES = {
    "vir01": Counter(ai_cores=1, ai_cpus=1),
    "vir02": Counter(ai_cores=2, ai_cpus=2),
    "vir04": Counter(ai_cores=4, ai_cpus=4),
    "vir03_1c_8g": Counter(ai_cores=3, ai_cpus=1),
    "vir06_1c_16g": Counter(ai_cores=6, ai_cpus=1),
    "vir12_3c_32g": Counter(ai_cores=12, ai_cpus=3),
    "vir05_1c_16g": Counter(ai_cores=5, ai_cpus=1),
    "vir10_3c_32g": Counter(ai_cores=10, ai_cpus=3),
}


def node_object(name, kind, count=2, **fields):
    """A node whose devices are NAME/0, NAME/1 and so on, each with these fields changed."""
    config = READER.config
    chip = chips_in(config.kinds).get(kind)
    devices = []
    for index in range(count):
        if chip:
            device = offer_npu(config.offer, f"{name}/{index}", kind, index, chip)
        else:
            device = offer_gpu(config.offer, f"{name}/{index}", "GPU", index, 16000)
        devices.append(replace(device, **fields))
    metadata = {"name": name, "annotations": {INVENTORY_ANNOTATION: encode_inventory(tuple(devices))}}
    status = {"allocatable": {config.kinds[kind].resources.count: "10"}}
    return convert({"metadata": metadata, "status": status}, NodeObject)


class World:
    def __init__(self, *nodes, policy="hami", reader=READER):
        self.reader = reader
        self.nodes = {node.metadata.name: node for node in nodes}
        self.policy = POLICIES[policy]
        self.pods = {}  # as the API server has them, by UID, which is also the name
        self.quotas = {}
        self.now = 0
        self.restart()

    def restart(self):
        """Start a new scheduler, which knows only what the API server lists."""
        self.cache = SchedulerCache(self.reader, self.policy)
        self.cache.clock = self.cache.queue.parts.waiting.wall_clock = lambda: self.now
        self.cycle = SchedulingCycle(self.cache)
        for node in self.nodes.values():
            self.cache.node_changed(node)
        for quota in self.quotas.values():
            self.cache.quota_changed(quota)
        self.relist()
        self.cycle.resume(self.now)

    def set_quota(self, name, hard, namespace="", **spec):
        hard = {f"limits.{resource}": str(limit) for resource, limit in hard.items()}
        quota = {"metadata": {"name": name, "namespace": namespace}, "spec": {"hard": hard, **spec}}
        self.quotas[name] = convert(quota, QuotaObject)
        self.cache.quota_changed(self.quotas[name])

    def relist(self):
        self.events = deque()  # what the watch has yet to deliver: a changed pod, or a deleted pod's UID
        for pod in self.pods.values():
            self.cache.pod_changed(pod)
        self.cache.pods_listed(set(self.pods), self.tick())

    def tick(self, seconds=0.001):
        self.now += seconds
        return self.now

    def create(self, manifest):
        mutate_pod(manifest, self.reader)
        manifest["metadata"]["uid"] = manifest["metadata"]["name"]
        return self._store(convert(manifest, Pod))

    def delete(self, uid):
        del self.pods[uid]
        self.events.append(uid)

    def deliver(self, count=None):
        """Have the watch deliver at most `count` events, or all of them."""
        if count is None or count > len(self.events):
            count = len(self.events)
        for _ in range(count):
            event = self.events.popleft()
            if isinstance(event, Pod):
                self.cache.pod_changed(event)
            else:
                self.cache.remove_pod(event)

    def filter(self, pod):
        return self.cycle.filter(pod, list(self.nodes), self.tick())

    def apply_binding(self, uid, allocation):
        """Have a Binding reach the API server. Return whether it was accepted."""
        pod = self.pods.get(uid)
        if pod is None or pod.spec.node_name:
            return False
        grants = tuple(with_ceiling(grant, pod.metadata.annotations, self.reader.config) for grant in allocation.grants)
        grants = tuple(with_resizable(grant, pod.metadata.annotations, self.reader.config) for grant in grants)
        annotations = grant_annotations(grants, Config())
        annotations |= self.cache.queue.binding_annotations(uid, self.now)
        metadata = replace(pod.metadata, annotations=pod.metadata.annotations | annotations)
        spec = replace(pod.spec, node_name=allocation.node)
        self._store(replace(pod, metadata=metadata, spec=spec, status=READY))
        return True

    def bind(self, pod, nodes):
        """Bind to the first of the nodes, if there is one and it still has room. Return whether that happened."""
        if not nodes:
            return False
        try:
            allocation = self.cycle.begin_bind(pod, nodes[0], self.tick())
        except InputError:
            return False
        return allocation is not None and self.apply_binding(pod.metadata.uid, allocation)

    def edit(self, uid, **changes):
        """Change a pod's metadata."""
        pod = self.pods[uid]
        self._store(replace(pod, metadata=replace(pod.metadata, **changes)))

    def schedule(self, manifest):
        """Create, filter and bind a pod. Return its node, or the reason why there is none."""
        pod = self.create(manifest)
        result = self.filter(pod)
        self.bind(pod, result.nodes)
        self.deliver()
        if result.nodes:
            return result.nodes[0]
        return next(iter(result.refused.values()))

    def _store(self, pod):
        self.pods[pod.metadata.uid] = pod
        self.events.append(pod)
        return pod

    def audit(self):
        """Whichever phase each bound pod is in, no device is overcommitted or both whole and shared."""
        used = defaultdict(Counter)  # Each of these is by device.
        holders = defaultdict(set)
        kinds = {}
        held_whole = set()
        for uid, pod in self.pods.items():
            peaks = defaultdict(Counter)
            for containers in _phases(pod):
                pieces = [piece for container in containers for piece in _granted(pod, container)]
                _check_pairs(pieces)
                in_phase = defaultdict(Counter)
                for piece in pieces:
                    device = piece["id"]
                    in_phase[device] += _cost(piece)
                    holders[device].add(uid)
                    kinds[device] = piece["kind"]
                    if piece["cores"] == 100:
                        held_whole.add(device)
                for device, amounts in in_phase.items():
                    peaks[device] |= amounts
            for device, amounts in peaks.items():
                used[device] += amounts
        for device, amounts in used.items():
            assert amounts <= CAPACITY[kinds[device]], (device, amounts)
        for device in held_whole:
            assert len(holders[device]) == 1, f"{device} is both whole and shared"


def _phases(pod):
    """The sets of containers that run together: each init container with the sidecars before it, and then the rest."""
    sidecars = []
    for container in pod.spec.init_containers:
        yield [*sidecars, container]
        if container.restart_policy:
            sidecars.append(container)
    yield [*sidecars, *pod.spec.containers]


def _granted(pod, container):
    grant = pod.metadata.annotations.get(f"grant.aliquot.io/{container.name}")
    return json.loads(grant)["devices"] if grant else []


def _cost(piece):
    cost = Counter(memory_mib=piece["memory_mib"], compute=piece["cores"], slots=1)
    if "template" in piece:
        cost += TEMPLATES[piece["template"]]
    return cost


def _check_pairs(pieces):
    """A 910C's chips come in pairs, 0 with 1 and so on, and a job that has one whole must have both."""
    whole = set()
    for piece in pieces:
        if piece["kind"] == "Ascend910C" and piece["cores"] == 100 and "template" not in piece:
            whole.add(piece["id"])
    for device in whole:
        node, index = device.split("/")
        assert f"{node}/{int(index) ^ 1}" in whole, f"{device} is whole without its pair"
