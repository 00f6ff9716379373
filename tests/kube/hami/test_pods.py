"""The pods that HAMi placed."""

import json
import random

import pytest
from msgspec.structs import replace

from aliquot.config.hami_config import parse_config
from aliquot.kube.agent.inherited import withhold_doubtful
from aliquot.kube.objects.held import held_grants
from aliquot.kube.objects.nodes import read_node
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.documents import convert
from tests.helpers import container, gpu, npu, pod, sidecar
from tests.kube.world import READER, node_object

GPUS, CHIPS = "hami.io/vgpu-devices-allocated", "hami.io/Ascend910B3-devices-allocated"
SLICE, QUARTER = gpu(mem=3000, cores=30), npu("910B3", memory=16384)
RECORD = "a,NVIDIA,3000,30:;"


def placed(limits, annotations, phase="Running", **spec):
    return convert(pod(limits, annotations=annotations, nodeName="n", **spec) | {"status": {"phase": phase}}, Pod)


def held(pod, reader=READER):
    grants = held_grants(pod, reader)
    return grants and [(g.container, s.id, s.memory_mib, s.cores, s.template) for g in grants for s in g.slices]


def vnpus(*templates):
    return {"huawei.com/Ascend910B3": json.dumps([{"UUID": "a", "temp": name} for name in templates])}


@pytest.mark.parametrize(
    ("limits", "annotations", "expected"),
    [
        (SLICE, {GPUS: RECORD, "hami.io/gpu-scheduler-policy": "a typo that HAMi let by"}, (3000, 30, None)),
        (gpu(), {GPUS: "a,NVIDIA,16000,0:;"}, (16000, 0, None)),
        (gpu(), {GPUS: "a,NVIDIA,16000,100:;"}, (16000, 100, None)),
        (gpu(percentage=50, cores=200), {GPUS: "a,NVIDIA,8000,200:;"}, (8000, 100, None)),
        (QUARTER, {CHIPS: "a,Ascend910B3,16384,0:;", **vnpus("vir05_1c_16g")}, (16384, 25, "vir05_1c_16g")),
        (npu("910B3", memory=65536), {CHIPS: "a,Ascend910B3,65536,0:;", **vnpus("")}, (65536, 100, None)),
        (npu("910C"), {"hami.io/Ascend910C-devices-allocated": "a,Ascend910C,65536,0:;"}, (65536, 100, None)),
        (
            npu("910B", memory=32768),
            {"hami.io/Ascend910B-devices-allocated": "a,Ascend910B,32768,0:;"},
            (32768, 50, "vir10_3c_32g"),
        ),
    ],
)
def test_a_record_is_counted(limits, annotations, expected):
    assert held(placed(limits, annotations)) == [("main", "a", *expected)]


@pytest.mark.parametrize(
    ("chip", "memory_mib", "cores", "template"),
    [("910B2", 8192, 12, "vir03_1c_8g"), ("910A", 2184, 6, "vir02"), ("910A", 17476, 50, "vir16")],
)
def test_a_template_that_we_would_not_have_given_is_counted(chip, memory_mib, cores, template):
    annotations = {
        f"hami.io/Ascend{chip}-devices-allocated": f"a,Ascend{chip},{memory_mib},0:;",
        f"huawei.com/Ascend{chip}": json.dumps([{"UUID": "a", "temp": template}]),
    }
    assert held(placed(npu(chip, memory=memory_mib), annotations)) == [("main", "a", memory_mib, cores, template)]
    assert held(placed(npu(chip, memory=32768), annotations)) is None


def test_a_number_of_chips_that_we_would_have_refused_is_counted():
    record = {"hami.io/Ascend910A-devices-allocated": "".join(f"{id},Ascend910A,32768,0:" for id in "abc") + ";"}
    assert [piece[1] for piece in held(placed(npu("910A", 3), record))] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("limits", "annotations"),
    [
        (SLICE, {}),
        *((SLICE, {GPUS: text}) for text in ("", "a,NVIDIA,3000:;", "a,NVIDIA,-3000,30:;", RECORD * 2, "9" * 200_000)),
        (SLICE, {GPUS: "a,NVIDIA,1,30:;"}),
        (SLICE, {GPUS: "a,NVIDIA,3000,0:;"}),
        (gpu(mem=3000), {GPUS: "a,NVIDIA,3000,100:;"}),
        (gpu(2, mem=3000), {GPUS: "a,NVIDIA,3000,0:a,NVIDIA,3000,0:;"}),
        (SLICE, {GPUS: RECORD, "hami.io/vgpu-node": "another"}),
        (SLICE, {GPUS: "a[1-0],NVIDIA,3000,30:;"}),
        (SLICE, {GPUS: RECORD, "hami.io/vgpu-mig-allocations": "[]"}),
        (SLICE, {GPUS: RECORD, "hami.io/vgpu-mig-allocations": '[{"gpuUUID": "a", "profile": "1g.5gb"}]'}),
        (SLICE, {GPUS: "a[0-1],NVIDIA,5120,14:;", "nvidia.com/vgpu-mode": "mig"}),
        (SLICE, {GPUS: RECORD, "nvidia.com/vgpu-mode": "mps"}),
        (QUARTER, {CHIPS: "a,Ascend910B3,16384,0:;", "huawei.com/vnpu-mode": "hami-core"}),
        (QUARTER, {CHIPS: "a,Ascend910B3,16384,0:;", **vnpus("")}),
        (QUARTER, {CHIPS: "a,Ascend910B3,16384,0:;", "huawei.com/Ascend910B3": "[" * 10_000}),
        (npu("910B3"), {CHIPS: "a,Ascend910B3,16384,0:;"}),
    ],
)
def test_a_record_that_is_malformed_or_unlike_the_limits_leaves_the_devices_unknown(limits, annotations):
    assert held(placed(limits, annotations)) is None


def test_a_pod_holds_only_the_kinds_that_it_asks_for():
    assert held(placed({}, {GPUS: RECORD, CHIPS: "?"})) == ()
    assert held(placed(SLICE, {GPUS: RECORD, CHIPS: "b,Ascend910B3,65536,0:;"})) == [("main", "a", 3000, 30, None)]


def test_the_record_is_in_mib_whatever_the_memory_factor():
    scaled = placed(gpu(mem=3), {GPUS: "a,NVIDIA,3072,0:;"})
    reader = PodReader(parse_config([("file", b"nvidia: {memoryFactor: 1024}")]))
    assert (held(scaled, reader), held(scaled)) == ([("main", "a", 3072, 0, None)], None)


def test_an_init_container_may_be_left_out_only_once_it_has_ended():
    first = [container("first", gpu(mem=9000))]
    assert held(placed(SLICE, {GPUS: RECORD}, initContainers=first)) == [("main", "a", 3000, 30, None)]
    assert held(placed(SLICE, {GPUS: RECORD}, "Pending", initContainers=first)) is None
    assert held(placed(SLICE, {GPUS: RECORD}, initContainers=[sidecar("beside", SLICE)])) is None


@pytest.mark.parametrize("seed", range(4))
def test_any_layout_is_read_and_no_edit_changes_the_sizes(seed):
    rng, refused = random.Random(seed), 0
    for _ in range(150):
        containers, entries, expected = [], [], []
        empty, inits = rng.choice(("", ",,0,0:")), rng.randrange(3)
        for at in range(inits + rng.randint(1, 3)):
            ids, mib, cores = rng.sample("abcd", rng.randrange(3)), rng.randint(1, 80_000), rng.randint(0, 100)
            containers.append(container(f"c{at}", gpu(len(ids), mem=mib, cores=cores) if ids else {}))
            expected += [(f"c{at}", f"GPU-{id}", mib, cores, None) for id in ids]
            if ids or rng.random() < 0.7:
                entries.append("".join(f"GPU-{id},NVIDIA,{mib},{cores}:" for id in ids) or empty)
        text, spec = "".join(f"{entry};" for entry in entries), {"initContainers": containers[:inits]}
        spec["containers"] = containers[inits:]
        assert held(placed({}, {GPUS: text}, **spec)) == (expected or ())

        for _ in range(5):
            at = rng.randint(0, len(text))
            edited = text[:at] + rng.choice(["", *",:;09-[ \n\u0663"]) + text[at + rng.choice((0, 1, 20)) :]
            found = held(placed({}, {GPUS: edited}, "Pending", **spec))
            if found is None:
                refused += 1
            assert found is None or [(f[0], *f[2:]) for f in found] == [(e[0], *e[2:]) for e in expected], edited
    assert refused > 200


@pytest.mark.parametrize(
    ("limits", "record", "offered"),
    [
        (SLICE, "n/0,NVIDIA,3000,30:;", True),
        (SLICE, "n/7,NVIDIA,3000,30:;", False),
        (SLICE, "chips/0,NVIDIA,3000,30:;", False),
        (gpu(percentage=50), "n/0,NVIDIA,7990,0:;", True),
        (gpu(percentage=50), "n/0,NVIDIA,10,0:;", False),
    ],
)
def test_the_agent_withholds_every_gpu_when_a_record_does_not_fit_the_node(limits, record, offered):
    gpus, chips = (
        read_node(node_object(*n), READER.config).devices for n in (("n", "nvidia"), ("chips", "Ascend310P"))
    )
    devices = withhold_doubtful(gpus + chips, [placed(limits, {GPUS: record})], READER)
    assert [device.healthy for device in devices] == [offered, offered, True, True]


def test_a_node_that_hami_has_registered_offers_nothing():
    node = node_object("n", "nvidia")
    annotations = node.metadata.annotations | {"hami.io/node-nvidia-register": "[]"}
    assert read_node(node, READER.config).devices
    assert not read_node(replace(node, metadata=replace(node.metadata, annotations=annotations)), READER.config).devices


def hamis_soft_pod(limits, record, listed):
    annotations = {"huawei.com/vnpu-mode": "hami-core", CHIPS: record, "huawei.com/Ascend910B3": json.dumps([listed])}
    return placed(limits, annotations)


def test_a_soft_slice_is_counted_where_its_record_agrees_with_its_limits():
    limits, listed = npu("910B3", memory=28672, core=40), {"UUID": "a", "memory": 28672, "core": 40}
    (grant,) = held_grants(hamis_soft_pod(limits, "a,Ascend910B3,28672,40:;", listed), READER)
    assert [(piece.mode, piece.memory_mib, piece.cores) for piece in grant.slices] == [("soft", 28672, 40)]
    for record in ("a,Ascend910B3,100,40:;", "a,Ascend910B3,28672,0:;"):
        assert held(hamis_soft_pod(limits, record, listed)) is None
    assert held(hamis_soft_pod(QUARTER, "a,Ascend910B3,16384,0:;", {"UUID": "a", "temp": "vir05_1c_16g"})) is None


def test_a_template_stays_one_when_the_cluster_turns_to_soft_slices():
    reader = PodReader(parse_config([("c", b"vnpus: {hamiVnpuCore: true}")]))
    running = placed(QUARTER, {CHIPS: "a,Ascend910B3,16384,0:;", **vnpus("vir05_1c_16g")})
    assert held(running, reader) == [("main", "a", 16384, 25, "vir05_1c_16g")]
