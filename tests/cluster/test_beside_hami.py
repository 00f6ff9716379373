"""What our policies and docs/hami.md say of HAMi, checked against its real scheduler."""

import random

import pytest

from aliquot.config.config import Config
from aliquot.kube.hami.pods import hami_grants
from aliquot.placement.fleet import Allocation, Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.documents import convert
from aliquot.vendors.ascend.kinds import chips_in, offer_npu
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.cluster import hami
from tests.cluster.cluster import PODS
from tests.cluster.hami import CHIP, GPUS
from tests.cluster.hami_scheduler import PROGRAM, DeniedError, HamiScheduler, needs_hami
from tests.cluster.test_migration import left_to_hami
from tests.helpers import container, eventually, gpu, npu, pod, sidecar

pytestmark = needs_hami

CONFIG = Config()
READER = PodReader(CONFIG)


def gpu_node(name, sizes_mib):
    """With no links, since we keep to linked GPUs under any policy."""
    devices = (offer_gpu(CONFIG.offer, f"{name}-{n}", "NVIDIA A10", n, mib) for n, mib in enumerate(sizes_mib))
    return Node(name, tuple(devices))


def npu_node(name):
    """One ring, since we keep to rings under any policy."""
    chip = chips_in(CONFIG.kinds)["Ascend910B3"]
    return Node(name, tuple(offer_npu(CONFIG.offer, f"{name}-{n}", "Ascend910B3", n, chip) for n in range(4)))


def register(cluster, node):
    # Of devices that tie, HAMi takes the last that is listed, and we the first.
    annotations = hami.registrations(reversed(node.devices))
    metadata = {"name": node.name, "labels": {"pool": "fake"}, "annotations": annotations}
    resource = GPUS if node.devices[0].kind == "nvidia" else CHIP
    capacity = {resource: str(sum(device.slots for device in node.devices))}
    cluster.admin.post("/api/v1/nodes", {"metadata": metadata, "status": {"capacity": capacity}})


def random_pod(draw, name):
    def part(count=1):
        return gpu(count, mem=draw.randint(500, 12000), cores=draw.choice([0, draw.randint(1, 40)]))

    choices = [
        ([part()], 40),
        ([part(2)], 6),
        ([part(), part()], 6),
        ([gpu(percentage=draw.randint(5, 60), cores=draw.randint(0, 30))], 10),
        ([gpu(draw.choice([1, 1, 2, 4]))], 6),
        ([npu("910B3", memory=draw.choice([2000, 16384, 20000]))], 26),
        ([npu("910B3", draw.choice([1, 1, 2]))], 6),
    ]
    (limits,) = draw.choices(*zip(*choices, strict=True))
    annotations = {}
    if draw.random() < 0.15:
        annotations["hami.io/node-scheduler-policy"] = draw.choice(["binpack", "spread"])
    if draw.random() < 0.15:
        annotations["hami.io/gpu-scheduler-policy"] = draw.choice(["binpack", "spread"])
    if draw.random() < 0.1:
        annotations["hami.io/device-scoring-weights"] = f"slot={draw.randint(0, 3)},core={draw.randint(0, 3)},memory=2"
    containers = [container(f"c{n}", each) for n, each in enumerate(limits)]
    return pod(name=name, annotations=annotations, containers=containers)


def holdings(grants):
    return [sorted((piece.id, piece.memory_mib, piece.template) for piece in grant.slices) for grant in grants]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("policy", ["hami", "binpack", "spread"])
def test_a_policy_chooses_as_hami_does(cluster, policy, seed):
    """Both are offered each pod and the same few nodes, and both then go on from HAMi's choice."""
    draw = random.Random(f"{policy} {seed}")
    sizes_mib = [16384, 24576, 46068, 81920]
    nodes = [gpu_node(f"alike-{n}", [draw.choice(sizes_mib)] * draw.choice([2, 4, 8])) for n in range(5)]
    nodes += [gpu_node(f"mixed-{n}", draw.choices(sizes_mib, k=4)) for n in range(5)]
    nodes += [npu_node(f"npu-{n}") for n in range(8)]
    fleet = Fleet(CONFIG)
    for node in nodes:
        fleet.set_node(node)
        register(cluster, node)
    placer = Placer(fleet, POLICIES[policy])
    flags = []
    if policy != "hami":
        flags = [f"--node-scheduler-policy={policy}", f"--gpu-scheduler-policy={policy}"]

    differences = []
    placed = ties = 0
    with left_to_hami(cluster), HamiScheduler(PROGRAM, cluster.admin, *flags, tls=False) as real:
        for number in range(250):
            manifest = random_pod(draw, f"pod-{number}")
            job = READER.read(convert(manifest, Pod)).job_request
            offered = [node.name for node in draw.sample(nodes, 10)]
            ours = placer.place(job, offered)
            chosen = real.filter(cluster.admin.post(PODS, real.admit(manifest)), offered)
            if not (ours and chosen):
                assert (ours, chosen) == (None, []), manifest
                continue
            (node,) = chosen
            placed += 1
            if ours.node != node:
                # Of nodes that tie, HAMi takes any.
                if fleet.state(ours.node).fullness == pytest.approx(fleet.state(node).fullness):
                    ties += 1
                else:
                    differences.append((number, node, ours.node))
                ours = placer.place(job, [node])
            stored = cluster.pod(f"pod-{number}")
            stored["spec"]["nodeName"] = node
            theirs = hami_grants(convert(stored, Pod), READER)
            if holdings(ours.grants) != holdings(theirs):
                differences.append((number, holdings(theirs), holdings(ours.grants)))
            fleet.hold(f"pod-{number}", Allocation(node, theirs))
    print(f"{placed} placed, {ties} ties, {len(differences)} differences")
    assert differences == []
    assert 150 < placed < 250  # The fleet filled up, so refusals were compared too.
    assert ties < placed / 5


@pytest.fixture
def real(cluster):
    register(cluster, gpu_node("gpus", [24576]))
    register(cluster, npu_node("npus"))
    with left_to_hami(cluster), HamiScheduler(PROGRAM, cluster.admin) as scheduler:
        yield scheduler


def offer(cluster, real, manifest):
    return real.filter(cluster.admin.post(PODS, real.admit(manifest)), ["gpus", "npus"])


def test_the_requests_that_hami_passes_over(cluster, real):
    requests = [gpu(mem="16Gi"), gpu(0, mem=1000), gpu(None, priority=1), npu("910B3", None, memory=16384), npu("910")]
    for number, limits in enumerate(requests):
        offer(cluster, real, pod(limits, name=f"pod-{number}"))
        annotations = cluster.pod(f"pod-{number}")["metadata"].get("annotations", {})
        assert not any("," in value for key, value in annotations.items() if key.endswith("-allocated")), limits
    assert real.admit(pod(gpu(), schedulerName="other"))["spec"]["schedulerName"] == "other"
    with pytest.raises(DeniedError, match="soft split"):
        real.admit(pod(npu("910B3", core=25)))


def test_hami_charges_a_sidecar_as_an_init_container(cluster, real):
    manifest = pod(gpu(mem=20000), name="both", initContainers=[sidecar("side", gpu(mem=20000))])
    assert offer(cluster, real, manifest) == ["gpus"]


def test_hami_remembers_a_node_that_has_moved_until_it_is_restarted(cluster, real):
    cluster.admin.patch("/api/v1/nodes/gpus", {"metadata": {"annotations": {"hami.io/node-nvidia-register": None}}})
    # It has read the nodes again once it knows one that came later.
    register(cluster, gpu_node("later", [24576]))
    probe = cluster.admin.post(PODS, real.admit(pod(gpu(mem=1), name="probe")))
    eventually(lambda: real.filter(probe, ["later"]))
    assert offer(cluster, real, pod(gpu(mem=1), name="before")) == ["gpus"]
    real.restart()
    assert offer(cluster, real, pod(gpu(mem=1), name="after")) == []
