from prometheus_client import CollectorRegistry, generate_latest

from aliquot.kube.scheduler.hami_metrics import HamiMetrics
from aliquot.podspec.pod import Pod
from aliquot.support.documents import convert
from tests.exporter import Metrics
from tests.helpers import container, gpu, npu, pod
from tests.kube.world import World, node_object

MIB = 2**20


def scrape(cache, names):
    registry = CollectorRegistry()
    registry.register(HamiMetrics(lambda: cache, names))
    return Metrics(generate_latest(registry).decode())


def test_the_schedulers_families_have_hamis_labels_and_units():
    world = World(node_object("g", "nvidia", 1), node_object("a", "Ascend310P", 1))
    world.set_quota("loose", {"nvidia.com/gpumem": "9000"}, "team")
    world.set_quota("tight", {"nvidia.com/gpumem": "5000"}, "team")
    pair = pod(name="pair", containers=[container("a", gpu(mem=1000, cores=10)), container("b", gpu(mem=3000))])
    pair["metadata"]["namespace"] = "team"
    assert (world.schedule(pair), world.schedule(pod(npu("310P", memory=6144)))) == ("g", "a")

    now = scrape(world.cache, "legacy")
    device = {"node": "g", "device_uuid": "g/0", "device_index": "0", "device_type": "NVIDIA-GPU"}
    owner = {"namespace": "team", "node": "g", "pod": "pair", "container_index": "0", "device_uuid": "g/0"}
    for name, labels, value in (
        ("hami_gpu_memory_limit_bytes", device, 16000 * MIB),
        ("hami_gpu_core_limit_ratio", device, 100),
        ("hami_gpu_memory_allocated_bytes", device | {"device_cores": "100"}, 4000 * MIB),
        ("hami_gpu_core_allocated_ratio", device, 10),
        ("hami_gpu_shared_count", device, 2),
        ("hami_node_gpu_overview", device | {"device_cores": "100", "device_memory_limit": "16000"}, 4000 * MIB),
        ("hami_node_gpu_memory_allocated_ratio", device, 0.25),
        ("nodeGPUMemoryPercentage", {"nodeid": "g", "deviceuuid": "g/0", "deviceidx": "0"}, 0.25),
        ("hami_vgpu_memory_allocated_bytes", owner, 4000 * MIB),
        ("hami_vgpu_core_allocated_ratio", owner, 10),
        ("hami_resource_quota_limit", {"namespace": "team", "quota_name": "nvidia.com/gpumem"}, 5000),
        ("QuotaUsed", {"quotanamespace": "team", "quotaName": "nvidia.com/gpumem", "limit": "5000"}, 4000),
    ):
        assert now.one(name, **labels)[1:3] == (labels | {"zone": "vGPU"}, value)
    cores = ("hami_gpu_core_limit_ratio", "hami_gpu_core_allocated_ratio")
    assert [now.value(name, device_type="Ascend310P") for name in cores] == [8, 2]
    assert all(sample.name.startswith("hami_") for sample in scrape(world.cache, "current").samples)


def test_what_is_unknown_is_absent():
    world = World(node_object("g", "nvidia", 1))
    world.cache.pod_changed(convert(pod(gpu(), nodeName="g"), Pod))
    names = {sample.name for sample in scrape(world.cache, "current").samples}
    assert names == {"hami_gpu_memory_limit_bytes", "hami_gpu_core_limit_ratio"}
    assert not scrape(None, "legacy").samples
