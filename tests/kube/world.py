"""An API server, a late watch and the hardware, in miniature, with an audit that shares no code with placement."""

import json
from collections import Counter, defaultdict, deque
from contextlib import suppress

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
from aliquot.podspec.pod import Condition, Pod, PodStatus
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.documents import convert
from aliquot.support.errors import InputError
from aliquot.vendors.ascend.kinds import chips_in, offer_npu
from aliquot.vendors.nvidia.kinds import offer_gpu

READER = PodReader(Config())
READY = PodStatus("Running", conditions=(Condition("Ready", "True"),))

# (memory, compute, AI cores, AI CPUs, slots), written out again from the vendors' tables.
CAPACITY = {
    "nvidia": (16000, 100, 0, 0, 10),
    "Ascend910B2": (65536, 100, 24, 6, 8),
    "Ascend310P": (21527, 100, 8, 7, 7),
    "Ascend910C": (65536, 100, 20, 7, 4),
}
TEMPLATES = {
    "vir01": (1, 1),
    "vir02": (2, 2),
    "vir04": (4, 4),
    "vir03_1c_8g": (3, 1),
    "vir06_1c_16g": (6, 1),
    "vir12_3c_32g": (12, 3),
    "vir05_1c_16g": (5, 1),
    "vir10_3c_32g": (10, 3),
}


def node_object(name, kind, count=2, **fields):
    config = READER.config
    chip, ids = chips_in(config.kinds).get(kind), [f"{name}/{index}" for index in range(count)]
    devices = [
        offer_npu(config.offer, id, kind, n, chip) if chip else offer_gpu(config.offer, id, "GPU", n, 16000)
        for n, id in enumerate(ids)
    ]
    annotations = {INVENTORY_ANNOTATION: encode_inventory(tuple(replace(device, **fields) for device in devices))}
    allocatable = {config.kinds[kind].resources.count: "10"}
    return convert(
        {"metadata": {"name": name, "annotations": annotations}, "status": {"allocatable": allocatable}}, NodeObject
    )


class World:
    def __init__(self, *nodes, policy="hami"):
        self.nodes = {node.metadata.name: node for node in nodes}
        self.policy = POLICIES[policy]
        self.pods, self.quotas = {}, {}
        self.now = 0
        self.restart()

    def restart(self):
        self.cache = SchedulerCache(READER, self.policy)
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
        self.events = deque()
        for pod in self.pods.values():
            self.cache.pod_changed(pod)
        self.cache.pods_listed(set(self.pods), self.tick())

    def tick(self, seconds=0.001):
        self.now += seconds
        return self.now

    def create(self, manifest):
        mutate_pod(manifest, READER)
        manifest["metadata"]["uid"] = manifest["metadata"]["name"]
        return self._store(convert(manifest, Pod))

    def delete(self, uid):
        del self.pods[uid]
        self.events.append(uid)

    def deliver(self, count=None):
        for _ in range(len(self.events) if count is None else min(count, len(self.events))):
            event = self.events.popleft()
            if isinstance(event, Pod):
                self.cache.pod_changed(event)
            else:
                self.cache.remove_pod(event)

    def filter(self, pod):
        return self.cycle.filter(pod, list(self.nodes), self.tick())

    def apply_binding(self, uid, allocation):
        pod = self.pods.get(uid)
        if pod is None or pod.spec.node_name:
            return False
        metadata = replace(pod.metadata, annotations=grant_annotations(allocation.grants, Config()))
        self._store(replace(pod, metadata=metadata, spec=replace(pod.spec, node_name=allocation.node), status=READY))
        return True

    def bind(self, pod, nodes):
        """To the first of the nodes, if there is one and it still has room."""
        with suppress(InputError):
            allocation = nodes and self.cycle.begin_bind(pod, nodes[0], self.tick())
            return bool(allocation) and self.apply_binding(pod.metadata.uid, allocation)
        return False

    def edit(self, uid, **metadata):
        self._store(replace(self.pods[uid], metadata=replace(self.pods[uid].metadata, **metadata)))

    def schedule(self, manifest):
        """Returns the node, or the reason why there is none."""
        pod = self.create(manifest)
        result = self.filter(pod)
        self.bind(pod, result.nodes)
        self.deliver()
        return result.nodes[0] if result.nodes else next(iter(result.refused.values()))

    def _store(self, pod):
        self.pods[pod.metadata.uid] = pod
        self.events.append(pod)
        return pod

    def audit(self):
        """Whichever phase each bound pod is in, no device is overcommitted or both whole and shared."""
        peaks, kinds, wholes, holders = defaultdict(Counter), {}, set(), defaultdict(set)
        for uid, pod in self.pods.items():
            sidecars = [c for c in pod.spec.init_containers if c.restart_policy]
            moments = [[*sidecars, *pod.spec.containers]]
            moments += [
                [*(s for s in pod.spec.init_containers[:n] if s.restart_policy), c]
                for n, c in enumerate(pod.spec.init_containers)
            ]
            peak = defaultdict(Counter)
            for moment in moments:
                used = defaultdict(Counter)
                for container in moment:
                    for piece in json.loads(
                        pod.metadata.annotations.get(f"grant.aliquot.io/{container.name}", "{}")
                    ).get("devices", ()):
                        cores, cpus = TEMPLATES[piece["template"]] if "template" in piece else (0, 0)
                        used[piece["id"]].update(dict(enumerate((piece["memory_mib"], piece["cores"], cores, cpus, 1))))
                        kinds[piece["id"]] = piece["kind"]
                        holders[piece["id"]].add(uid)
                        if piece["cores"] == 100:
                            wholes.add(piece["id"])
                for id, amounts in list(used.items()):
                    if kinds[id] == "Ascend910C" and amounts[1] == 100 and not amounts[2]:
                        node, index = id.split("/")
                        assert used[f"{node}/{int(index) ^ 1}"][1] == 100, f"{id} is whole without its pair"
                    peak[id] |= amounts
            for id, amounts in peak.items():
                peaks[id] += amounts
        for id, amounts in peaks.items():
            assert all(amounts[n] <= most for n, most in enumerate(CAPACITY[kinds[id]])), (id, amounts)
            assert id not in wholes or len(holders[id]) == 1, id
