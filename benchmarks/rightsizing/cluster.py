"""Pods on as many GPUs as they need, under the real webhook edit and placement core, and a model of resizes."""

from collections import Counter
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.kube.objects import resizes
from aliquot.kube.objects.injection import grant_annotations
from aliquot.kube.objects.resizes import Answer, Wish
from aliquot.kube.webhook.right_sizing import right_size
from aliquot.model.request import ContainerRequest, JobRequest, Request
from aliquot.model.resize import Refusal, Size, resized
from aliquot.placement.fleet import Fleet, Node
from aliquot.placement.growth import why_cannot_grow
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES
from aliquot.podspec.elastic import cut_from_mib
from aliquot.podspec.pod_requests import PodReader
from aliquot.podspec.resizable import with_resizable
from aliquot.podspec.right_sizing import MODE_ANNOTATION
from aliquot.rightsize.members import WatchedPod, record_of, view
from aliquot.vendors.nvidia.kinds import offer_gpu
from benchmarks.rightsizing.scrapes import MODEL
from benchmarks.rightsizing.week import DEVICE_MIB

CONFIG = Config()
READER = PodReader(CONFIG)


class Devices:
    """Places by best fit, and adds a GPU only when a request fits on none."""

    def __init__(self, sizes=None):
        """`sizes` has MiB and cores by pod, and is placed largest first."""
        self.fleet = Fleet(CONFIG)
        self._placer = Placer(self.fleet, POLICIES["binpack"])
        for name, size in sorted(
            (sizes or {}).items(), key=lambda item: -max(item[1][0] / DEVICE_MIB, item[1][1] / 100)
        ):
            self.place(name, size)

    def __len__(self):
        return len(self.fleet.nodes)

    def place(self, name, size):
        request = JobRequest((ContainerRequest("main", Request("nvidia", memory_mib=size[0], cores=size[1])),))
        allocation = self._placer.place(request)
        if allocation is None:
            node = str(len(self))
            self.fleet.set_node(Node(node, (offer_gpu(CONFIG.offer, node, MODEL, 0, DEVICE_MIB),)))
            allocation = self._placer.place(request)
        self.fleet.hold(name, allocation)

    def resize(self, name, size):
        """Returns the refusal, if there is one."""
        old = self.fleet.allocations[name]
        (grant,) = old.grants
        new = replace(old, grants=(replace(grant, slices=resized(grant.slices, size)),))
        refusal = why_cannot_grow(self.fleet.state(old.node), old, new)
        if refusal is None:
            self.fleet.hold(name, new)
        return refusal


class Cluster:
    def __init__(self, cuts):
        self._cuts = cuts
        self.devices = Devices()
        self.pods = {}  # as JSON, by name
        self.views = {}
        self.holds = Counter()  # MiB
        self._version = 0

    def size(self, name):
        (piece,) = self.devices.fleet.allocations[name].grants[0].slices
        return piece.memory_mib, piece.cores

    def start(self, workload, life, now):
        limits = {"nvidia.com/gpu": 1}
        if workload.cores < 100:
            limits |= {"nvidia.com/gpumem": workload.memory_mib, "nvidia.com/gpucores": workload.cores}
        container = {"name": "main", "image": life.image, "resources": {"limits": limits}}
        restart_policy = "Never" if workload.kind == "short-lived" else "Always"
        metadata = {"name": life.name, "namespace": "ml", "uid": life.name, "creationTimestamp": _stamp(now)}
        raw = {
            "metadata": metadata | {"annotations": {MODE_ANNOTATION: "auto"}},
            "spec": {"containers": [container], "restartPolicy": restart_policy},
            "status": {"phase": "Running"},
        }
        right_size(raw, "ml", READER, self._cuts)
        request = READER.read(msgspec.convert(raw, WatchedPod)).job_request.containers[0].request
        self.devices.place(life.name, (request.memory_mib or DEVICE_MIB, request.cores))
        self.pods[life.name] = raw
        self._annotate(life.name, {})

    def stop(self, name):
        self.devices.fleet.release(name)
        del self.pods[name], self.views[name], self.holds[name]

    def repack(self):
        self.devices = Devices({name: self.size(name) for name in self.pods})

    def apply(self, patch):
        name = patch.pod.name
        annotations = dict(patch.annotations)
        if request := patch.request:
            refusal = Refusal("holds-more", "it holds more.")
            if self.holds[name] <= (request.memory_mib or DEVICE_MIB):
                refusal = self.devices.resize(name, request.size)
            annotations |= resizes.written(replace(self._record(name), answer=Answer(request.id, refusal)))
        self._annotate(name, annotations)

    def wish(self, name, needed_mib):
        """As the scheduler does, it gives back all of the memory, or else what is needed. Returns whether it could."""
        former_mib = cut_from_mib(self.pods[name]["metadata"]["annotations"], "main")
        offers = (former_mib, min(former_mib, needed_mib * 9 // 8), needed_mib) if needed_mib <= former_mib else ()
        is_granted = any(self.devices.resize(name, Size(memory_mib)) is None for memory_mib in offers)
        record = self._record(name)
        wish = Wish(1, record.wish + 1, "main", (needed_mib,))
        self._annotate(name, resizes.written(wish) | resizes.written(replace(record, wish=wish.number)))
        return is_granted

    def crash(self, name, now):
        ending = {"terminated": {"exitCode": 1, "finishedAt": _stamp(now)}}
        self.pods[name]["status"]["containerStatuses"] = [{"name": "main", "lastState": ending}]
        self._annotate(name, {})

    def _record(self, name):
        return record_of(self.views[name].pod)

    def _annotate(self, name, annotations):
        metadata = self.pods[name]["metadata"]
        grants = self.devices.fleet.allocations[name].grants
        grants = tuple(with_resizable(grant, metadata["annotations"], CONFIG) for grant in grants)
        granted = grant_annotations(grants, CONFIG)
        merged = metadata["annotations"] | annotations | granted
        self._version += 1
        metadata["annotations"] = {key: text for key, text in merged.items() if text is not None}
        metadata["resourceVersion"] = str(self._version)
        self.views[name] = view(msgspec.convert(self.pods[name], WatchedPod), READER)


def _stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()
