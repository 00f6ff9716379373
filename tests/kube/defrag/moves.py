"""Plans moves in a `World`, from the objects as an API server would send them."""

import msgspec
from msgspec.structs import replace

from aliquot.kube.defrag.cluster import FullQuota, cluster_of
from aliquot.kube.defrag.pods import FullPod
from aliquot.kube.objects.budgets import BudgetObject
from aliquot.kube.objects.nodes import NodeObject
from aliquot.support.documents import convert
from tests.helpers import gpu, pod
from tests.kube.world import READER, World, node_object

MOVABLE = {"aliquot.io/movable": "true"}


def node(name, count=1, labels=(), allocatable=(), **spec):
    plain = msgspec.to_builtins(node_object(name, "nvidia", count))
    plain["metadata"]["labels"] = {"name": name, **dict(labels)}
    plain["status"]["allocatable"] |= {"cpu": "8", "memory": "8Gi", "pods": "110", **dict(allocatable)}
    return convert(plain | {"spec": spec}, NodeObject)


def replica(name, memory_mib, owner="web", kind="ReplicaSet", namespace="team", limits=(), **fields):
    """A pod that has opted in, unless it is given other annotations."""
    manifest = pod(gpu(mem=memory_mib) | dict(limits), name, **({"annotations": MOVABLE} | fields))
    manifest["metadata"]["namespace"] = namespace
    if owner:
        manifest["metadata"]["ownerReferences"] = [{"kind": kind, "uid": owner, "controller": True}]
    return manifest


class MovingWorld(World):
    def __init__(self, *nodes):
        self.manifests = {}
        self.budgets = []
        self.native_quotas = []
        super().__init__(*nodes, policy="spread")

    def create(self, manifest):
        self.manifests[manifest["metadata"]["name"]] = manifest
        return super().create(manifest)

    def run(self, manifest, node):
        """Bind a pod to this node, whatever its constraints."""
        created = self.create(manifest)
        assert self.bind(created, self.cycle.filter(created, [node], self.tick()).nodes)
        grants = self.pods[created.metadata.uid].metadata.annotations
        self.edit(created.metadata.uid, annotations=created.metadata.annotations | grants)
        self.deliver()

    def run_without_devices(self, node, limits=None, **fields):
        manifest = pod(limits, "plain", nodeName=node, **fields)
        manifest["metadata"]["namespace"] = "team"
        self.create(manifest)
        self.deliver()

    def set_budget(self, allowed, name="budget"):
        metadata = {"namespace": "team", "name": name}
        budget = {"metadata": metadata, "spec": {"selector": {}}, "status": {"disruptionsAllowed": allowed}}
        self.budgets.append(convert(budget, BudgetObject))

    def annotate(self, name, annotations):
        old = self.nodes[name]
        merged = {key: text for key, text in (old.metadata.annotations | annotations).items() if text is not None}
        self.nodes[name] = replace(old, metadata=replace(old.metadata, annotations=merged))
        self.cache.node_changed(self.nodes[name])

    def cluster(self):
        pods = []
        for uid, stored in self.pods.items():
            plain = msgspec.to_builtins(stored)
            plain["spec"] = self.manifests[uid]["spec"] | {"nodeName": stored.spec.node_name}
            pods.append(convert(plain, FullPod))
        plain_quotas = [*map(msgspec.to_builtins, self.quotas.values()), *self.native_quotas]
        quotas = convert(plain_quotas, list[FullQuota])
        return cluster_of(READER.config, list(self.nodes.values()), pods, quotas, self.budgets)
