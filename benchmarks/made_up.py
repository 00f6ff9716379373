"""Nodes and pods for the speed benchmarks, as large as a real API server's, and as unlike each other."""

import copy
import json
import random
import uuid
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.kube.objects.hand_off import HAND_OFFS_VERSION, HandOffs
from aliquot.kube.objects.injection import grant_annotations
from aliquot.kube.webhook.mutation import mutate_pod
from aliquot.model.device import INVENTORY_ANNOTATION, encode_inventory
from aliquot.model.grant import Grant
from aliquot.model.hand_off import HandOff
from aliquot.placement.fleet import Allocation, Fleet, Node, NodeState
from aliquot.podspec.host_requests import host_requests
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.documents import convert
from aliquot.vendors.ascend.kinds import chips_in, offer_npu
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.helpers import gpu, npu, pod

READER = PodReader(Config())
RULES = Fleet(READER.config).rules
CHIP = "Ascend910B3"
MODELS = {"NVIDIA A10": 24576, "Tesla V100": 32768, "NVIDIA L40S": 49152, "NVIDIA H100": 81920, CHIP: 0}
ENCODE = msgspec.json.encode
WHEN = "2026-01-01T00:00:00Z"


class Workload(NamedTuple):
    manifest: dict  # after the webhook
    demand: object
    host: tuple
    written: dict  # before the webhook


def device_limits(draw):
    """Three in five ask for part of a GPU, and one in ten for several devices."""
    return draw.choices(
        [
            gpu(mem=500 * draw.randint(2, 32), cores=5 * draw.randint(0, 10)),
            gpu(percentage=draw.choice([10, 25, 50]), cores=draw.choice([0, 10, 25])),
            gpu(),
            gpu(draw.choice([2, 2, 2, 4, 4, 8])),
            npu("910B3", memory=draw.choice([16384, 32768])),
            npu("910B3", draw.choice([1, 2])),
        ],
        [50, 10, 13, 8, 15, 4],
    )[0]


def workload(draw, name, limits):
    host = {"cpu": f"{250 * draw.randint(1, 12)}m", "memory": f"{512 * draw.randint(1, 24)}Mi"}
    manifest = pod(limits | host, labels={"app": name, "pod-template-hash": f"{draw.getrandbits(40):x}"})
    manifest["spec"]["containers"][0] |= {
        "image": f"registry.example/team/{name}:1.2.3",
        "args": ["serve", "--port=8080", f"--model=/models/{name}"],
        "env": [{"name": f"SETTING_{n}", "value": f"{name}-{n}"} for n in range(8)],
    }
    written = copy.deepcopy(manifest)
    mutate_pod(manifest, READER)
    read = convert(manifest, Pod)
    return Workload(manifest, READER.read(read).job_request, host_requests(read.spec), written)


class MadeUp:
    def __init__(self, seed=1):
        self.draw = draw = random.Random(seed)
        self.with_devices = [workload(draw, f"model-{n}", device_limits(draw)) for n in range(400)]
        self.without = [workload(draw, f"service-{n}", {}) for n in range(100)]
        self._pods = self._nodes = 0

    def uid(self):
        return str(uuid.UUID(int=self.draw.getrandbits(128)))

    def node(self):
        """Eight devices in two linked sets. Returns the manifest, and the state that `fill` takes."""
        self._nodes += 1
        name, config = f"ip-10-20-{self._nodes // 250}-{self._nodes % 250}.ec2.internal", READER.config
        model = self.draw.choice(list(MODELS))
        devices = tuple(
            replace(
                offer_npu(config.offer, self.uid(), CHIP, n, chips_in(config.kinds).get(CHIP))
                if model == CHIP
                else offer_gpu(config.offer, f"GPU-{self.uid()}", model, n, MODELS[model]),
                numa=n // 4,
                group=n // 4,
            )
            for n in range(8)
        )
        cpus = self.draw.choice([64, 96, 128])
        capacity = {"cpu": str(cpus), "memory": f"{8 * cpus}Gi", "pods": "250"}
        capacity[config.kinds[devices[0].kind].resources.count] = str(sum(device.slots for device in devices))
        metadata = {
            "name": name,
            "labels": {"kubernetes.io/hostname": name},
            "annotations": {INVENTORY_ANNOTATION: encode_inventory(devices)},
        }
        manifest = {"metadata": metadata, "status": {"capacity": capacity, "allocatable": capacity}}
        return manifest, NodeState(Node(name, devices, cpu_milli=1000 * cpus, host_memory_bytes=cpus << 33), RULES)

    def pod(self, of=None):
        manifest = (of or self.draw.choice(self.with_devices)).manifest
        self._pods += 1
        metadata = manifest["metadata"] | {"name": f"{manifest['metadata']['labels']['app']}-{self._pods:06}"}
        return manifest | {"metadata": metadata}

    def fill(self, state, with_devices, in_all=0):
        """Bound pods, on devices drawn at random, which leaves nodes more unlike than any policy would."""
        pods, devices = [], state.node.devices
        for _ in range(20 * with_devices):
            each = self.draw.choice(self.with_devices)
            request = each.demand.containers[0].request
            if len(pods) < with_devices and request.kind == devices[0].kind:
                rule, chosen = RULES[request.kind], self.draw.sample(range(len(devices)), request.count)
                if not any(rule.check(devices[at], state.used[at], request) for at in chosen):
                    grant = Grant("main", "app", tuple(rule.cut(devices[at], request) for at in chosen))
                    pods.append(self._bound(each, state, (grant,)))
        return pods + [self._bound(self.draw.choice(self.without), state, ()) for _ in range(in_all - len(pods))]

    def _bound(self, of, state, grants):
        state.add(Allocation(state.node.name, grants, *of.host))
        return bound(self.pod(of), state.node.name, grants)

    def stored(self, manifest):
        """With what the API server, a controller and a kubelet add."""
        uid, spec = self.uid(), manifest["spec"]
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "owner", "uid": uid, "controller": True}
        metadata = manifest["metadata"] | {
            "namespace": f"team-{self.draw.randrange(50)}",
            "uid": uid,
            "resourceVersion": "1",
            "creationTimestamp": f"2026-01-01T{self.draw.randrange(24):02}:{self.draw.randrange(60):02}:00Z",
            "ownerReferences": [owner],
            "managedFields": _MANAGED,
        }
        status = {"phase": "Pending", "qosClass": "Guaranteed"}
        if "nodeName" in spec:
            status |= _RUNNING
        return manifest | {"metadata": metadata, "spec": spec | _DEFAULTS, "status": status}


def dra_inventory(devices, resizes=False):
    """The annotation of a node whose agent uses DRA."""
    hand_offs = HandOffs(HAND_OFFS_VERSION, by_class={}, other=HandOff("ok", "made up"), dra=True)
    return encode_inventory(devices, hand_offs, dra=True, resizes=resizes)


def bound(manifest, node, grants):
    metadata = manifest["metadata"] | {"annotations": grant_annotations(grants, Config())}
    return manifest | {"metadata": metadata, "spec": manifest["spec"] | {"nodeName": node}}


_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_RUNNING = {
    "phase": "Running",
    "conditions": [
        {"type": name, "status": "True", "lastProbeTime": None, "lastTransitionTime": WHEN} for name in _CONDITIONS
    ],
    "hostIP": "10.20.0.1",
    "podIP": "10.30.0.1",
    "startTime": WHEN,
    "containerStatuses": [
        {
            "name": "main",
            "state": {"running": {"startedAt": WHEN}},
            "ready": True,
            "restartCount": 0,
            "imageID": f"registry.example/team/model@sha256:{'0' * 64}",
            "containerID": f"containerd://{'0' * 64}",
        }
    ],
}
_DEFAULTS = {
    "restartPolicy": "Always",
    "terminationGracePeriodSeconds": 30,
    "dnsPolicy": "ClusterFirst",
    "serviceAccountName": "default",
    "priority": 0,
    "preemptionPolicy": "PreemptLowerPriority",
    "tolerations": [
        {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for name in ("not-ready", "unreachable")
    ],
}
_FIELDS = {f'k:{{"name":"FIELD_{n}"}}': {".": {}, "f:name": {}, "f:value": {}} for n in range(25)}
_MANAGED = msgspec.Raw(
    json.dumps(
        [
            {"manager": name, "operation": "Update", "time": WHEN, "fieldsType": "FieldsV1", "fieldsV1": _FIELDS}
            for name in ("kube-controller-manager", "kubelet")
        ],
        separators=(",", ":"),
    )
)
