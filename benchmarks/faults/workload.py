"""The nodes, and the pods that contend for them."""

import json

from aliquot.config.config import Config
from aliquot.model.device import INVENTORY_ANNOTATION, encode_inventory
from aliquot.vendors.ascend.kinds import offer_npu
from aliquot.vendors.nvidia.kinds import offer_gpu
from aliquot.vendors.nvidia.mig import offer_mig_gpu
from aliquot.vendors.nvidia.mig_cards import known_profiles
from benchmarks.faults.audit.devices import (
    CAPACITY,
    CLAIM,
    LIMITS,
    MIG_MODEL,
    PLUGIN_ONLY,
    TEMPLATE,
    TEMPLATES,
    WRITTEN,
    Ask,
    Device,
    Job,
)
from benchmarks.faults.audit.recalls import GRACE_S
from benchmarks.faults.tenants import BATCH, GUARDED, PRIORITY_CLASSES, SERVING, SPEECH, VISION
from benchmarks.made_up import dra_inventory
from tests.cluster.dra import DRA_NODE
from tests.cluster.worker import NODE
from tests.helpers import container, gpu, npu, pod

# A pod asks for one pool of devices. These have no kubelet, and each real node is a pool of its own.
FAKE, FAKE_MIG = "fake", "fake-mig"
DRA_MIG = "dra-mig"  # but for the DRA node's GPU in MIG mode
AGAIN = "-again"  # ends the name of the second pod that uses a written claim
STOOD_IN = {"churn-agent": "stand-in"}  # labels the pods that have a program, and no real agent
LONG_GRACE_S = GRACE_S + 5  # by which the audit tells an eviction for a loan from any other

_HOSTS = {NODE: NODE, DRA_NODE: DRA_NODE, DRA_MIG: DRA_NODE}
_GPU_MODES = {DRA_NODE: "hami-core", DRA_MIG: "mig"}  # A pod in FAKE_MIG gets an instance without asking.
_POOL_LABEL = "churn-pool"
_POD_CLAIM, _REQUEST = "slice", "device"


def has_kubelet(job):
    return job.pool in _HOSTS


def real_devices(cluster, dra=None):
    devices = [Device(d["id"], NODE, NODE, d["kind"].replace("nvidia", "A100")) for d in cluster.inventory()]
    for each in dra.inventory() if dra else ():
        pool, model = (
            (DRA_MIG, MIG_MODEL) if each.get("mig") else (DRA_NODE, each["kind"].replace("nvidia", "A100-40GB"))
        )
        devices.append(Device(each["id"], DRA_NODE, pool, model, dra=True))
    return devices


def add_nodes(cluster, fleet, with_dra=False):
    """Add a node with no kubelet for each (model, count), and return their devices.

    `with_dra` has every other node use DRA, and adds one whose two GPUs are in MIG mode.
    """
    devices = []
    for number, (model, count) in enumerate(fleet):
        devices += _add_node(cluster, f"{model.lower()}-{number}", FAKE, model, count, with_dra and number % 2 == 0)
    if with_dra:
        devices += _add_node(cluster, "a100-mig", FAKE_MIG, MIG_MODEL, 2, uses_dra=True)
    return devices


def _add_node(cluster, name, pool, model, count, uses_dra):
    config = Config()
    devices = [Device(f"{name}-{index}", name, pool, model, uses_dra) for index in range(count)]
    offered = tuple(_offer(config, device, index) for index, device in enumerate(devices))
    capacity = {"cpu": "64", "memory": "256Gi", "pods": "110"}
    if uses_dra:
        inventory = dra_inventory(offered, resizes=True)
    else:
        inventory = encode_inventory(offered, resizes=True)
        capacity[config.kinds[devices[0].kind].resources.count] = str(sum(device.slots for device in offered))
    labels = {"pool": "fake", _POOL_LABEL: pool, "kubernetes.io/hostname": name}  # The test bed cleans up by the first.
    metadata = {"name": name, "labels": labels, "annotations": {INVENTORY_ANNOTATION: inventory}}
    cluster.admin.post("/api/v1/nodes", {"metadata": metadata, "status": {"capacity": capacity}})
    return devices


def _offer(config, device, index):
    if device.is_mig:
        return offer_mig_gpu(config.offer, device.id, "NVIDIA A100-SXM4-80GB", index, known_profiles("A100-80GB"))
    if device.kind == "nvidia":
        return offer_gpu(config.offer, device.id, f"NVIDIA {device.model}", index, CAPACITY[device.model].memory_mib)
    return offer_npu(config.offer, device.id, device.kind, index, config.kinds[device.kind].chip)


def draw(random, pool, kind, urgent_share):
    """A single pod's job. Only those in FAKE belong to teams, so that no quota keeps a kubelet idle."""
    namespace = random.choice(("default", VISION, SPEECH, SERVING, BATCH, BATCH)) if pool == FAKE else "default"
    is_urgent = namespace != SERVING and random.random() < urgent_share
    return Job(
        pool,
        draw_asks(random, pool, kind),
        priority=random.choice((100, 1000)) if is_urgent else 0,
        namespace=namespace,
        guarded=namespace == BATCH and random.random() < 0.6,
    )


def with_program(random, job, number):
    """Give some jobs a program that allocates, and by turns a ceiling, a cut or neither."""
    ask = job.asks[0]
    if job.kind != "nvidia" or job.pool in (FAKE_MIG, DRA_MIG) or not (ask.memory_mib or ask.percentage):
        return job
    job = job._replace(program=True)
    if not ask.memory_mib or number % 4 == 0:
        return job
    if number % 4 == 2:
        return job._replace(cut_from_mib=ask.memory_mib + random.choice((1000, 4000)))
    # SERVING may never lose a pod, and a borrower can be lost.
    return job if job.namespace == SERVING else job._replace(ceiling_mib=random.choice((45000, 81920)))


def delivered_by(job, delivery):
    """The job in a cluster with DRA enabled. A written claim has one request, which all of the pod's containers use."""
    asks = job.asks
    if delivery in WRITTEN:
        asks = (asks[0]._replace(container=f"{_POD_CLAIM}.{_REQUEST}"),)
    elif delivery == LIMITS and job.kind != "nvidia":
        asks = tuple(ask._replace(lasting=ask.init) for ask in asks)
    return job._replace(asks=asks, delivery=delivery)


def as_gang(job, name, size):
    """Members have one container, so that whether they all fit doesn't depend on how they are packed."""
    return job._replace(asks=(job.asks[0]._replace(count=1),), gang=name, size=size)


def draw_asks(random, pool, kind):
    def piece(**fields):
        if kind != "nvidia":
            largest_mib = max(use.memory_mib for use in TEMPLATES[kind].values())
            return Ask(kind, 1, random.randint(1000, largest_mib // random.choice((1, 2, 4))), **fields)
        cores = random.choice((0, 10, 25, 30, 50, 70))
        if random.random() < 0.2:
            return Ask(kind, cores=cores, percentage=random.choice((10, 25, 50)), **fields)
        return Ask(kind, 1, random.choice((2000, 4096, 8192, 12000, 20000, 40000)), cores, **fields)

    shape = random.choices(("slice", "whole", "several", "init", "two"), (60, 8, 10, 14, 8))[0]
    asks = [piece()]
    if shape == "whole":
        asks = [Ask(kind)]
    elif shape == "several" and kind == "nvidia" and pool != DRA_MIG:  # That pool has one GPU.
        asks = [piece()._replace(count=2)]
    elif shape == "several" and pool == FAKE:
        asks = [Ask(kind, 2)]
    # Which groups of cores several vNPUs take on a 310P depends on their order, so "fits" would have no one answer.
    elif shape in ("init", "two") and kind != "Ascend310P":
        asks.append(piece(container="other", init=shape == "init"))
    return tuple(asks)


def manifest(name, job):
    def limits(ask):
        if ask.kind != "nvidia":
            return npu(
                ask.kind.removeprefix("Ascend"), ask.count, **({"memory": ask.memory_mib} if ask.memory_mib else {})
            )
        sizes = {"mem": ask.memory_mib, "cores": ask.cores, "percentage": ask.percentage}
        return gpu(ask.count, **{key: value for key, value in sizes.items() if value})

    pin = "nvidia.com/use-gpuuuid" if job.kind == "nvidia" else f"hami.io/use-{job.kind}-uuid"
    annotations = {pin: job.only} if job.only else {}
    if job.gang:
        annotations |= {"aliquot.io/gang": job.gang, "aliquot.io/gang-size": str(job.size)}
    if job.delivery == PLUGIN_ONLY:
        annotations["aliquot.io/hand-off"] = "device-plugin"
    if job.pool in _GPU_MODES and job.kind == "nvidia":
        annotations["nvidia.com/vgpu-mode"] = _GPU_MODES[job.pool]
    holder = job.asks[0].container
    if job.ceiling_mib:
        annotations["aliquot.io/memory-ceiling"] = f"{holder}={job.ceiling_mib}Mi"
    if job.cut_from_mib:
        cuts = {"version": 1, "containers": {holder: {"memory_mib": job.cut_from_mib}}}
        annotations["aliquot.io/cut-from"] = json.dumps(cuts)
    labels = dict(GUARDED) if job.guarded else {}
    if job.program and not has_kubelet(job):
        labels |= STOOD_IN
    spec = {
        "containers": [container(ask.container, limits(ask)) for ask in job.asks if not ask.init],
        "initContainers": [container(ask.container, limits(ask)) for ask in job.asks if ask.init],
    }
    if job.delivery in WRITTEN:
        source = "resourceClaimTemplateName" if job.delivery == TEMPLATE else "resourceClaimName"
        spec["resourceClaims"] = [{"name": _POD_CLAIM, source: written_name(name)}]
        users = ("a", "b") if job.kind == "nvidia" else ("a",)  # Huawei's driver gives a chip to one container.
        spec["containers"] = [container(each, resources={"claims": [{"name": _POD_CLAIM}]}) for each in users]
    return pod(
        name=name,
        annotations=annotations,
        labels=labels,
        nodeSelector={"kubernetes.io/hostname": _HOSTS[job.pool]} if has_kubelet(job) else {_POOL_LABEL: job.pool},
        priorityClassName=PRIORITY_CLASSES[job.priority],
        **spec,
    )


def written_name(pod_name):
    """The name of a pod's own claim or template. A pod that comes again has the claim of the one before."""
    return pod_name.removesuffix(AGAIN)


def written_folder(job):
    resource = "resourceclaims" if job.delivery == CLAIM else "resourceclaimtemplates"
    return f"/apis/resource.k8s.io/v1/namespaces/{job.namespace}/{resource}"


def written_manifest(pod_name, job):
    (ask,) = job.asks
    device_class = "gpu.aliquot.io" if ask.kind == "nvidia" else f"{ask.kind.lower()}.aliquot.io"
    sizes = {"memory": ask.memory_mib, "memoryPercent": ask.percentage, "cores": ask.cores}
    parameters = {"apiVersion": "aliquot.io/v1", "kind": "Slice"} | {key: size for key, size in sizes.items() if size}
    devices = {
        "requests": [{"name": _REQUEST, "exactly": {"deviceClassName": device_class, "count": ask.count}}],
        "config": [{"opaque": {"driver": "aliquot.io", "parameters": parameters}}],
    }
    spec = {"devices": devices} if job.delivery == CLAIM else {"spec": {"devices": devices}}
    return {"metadata": {"name": written_name(pod_name)}, "spec": spec}
