import json

import pytest

from aliquot.support.errors import InputError
from tests.helpers import gpu, npu, pod
from tests.planning import a10, chips, config_from, node, plan, where

CHIP = {
    "chipName": "910B3",
    "commonWord": "Ascend910B",
    "resourceName": "huawei.com/Ascend910B",
    "memoryAllocatable": 65536,
    "aiCore": 20,
    "aiCPU": 7,
    "runtimeClassName": "ascend",
    "templates": [{"name": "big", "memory": 32768, "aiCore": 10}, {"name": "small", "memory": 8192, "aiCore": 2}],
}


def config_map(key, content):
    return {"apiVersion": "v1", "kind": "ConfigMap", "data": {key: json.dumps(content)}}


@pytest.mark.parametrize("vnpus", [[CHIP], {"hamiVnpuCore": False, "configs": [CHIP]}])
@pytest.mark.parametrize("wrap", [lambda file: file, lambda file: config_map("device-config.yaml", file)])
def test_both_shapes_bare_or_in_a_config_map(vnpus, wrap):
    config = config_from(wrap({"vnpus": vnpus, "cambricon": {"anything": 1}}))
    assert config.kinds["Ascend910B"].runtime_class == "ascend"
    pods = [pod(npu(name, memory=2000)) for name in ("910B", "910B3", "910")]
    result = plan(pods, node(chips("910B3")), config=config)
    assert [p["containers"][0]["devices"][0]["template"] for p in result] == ["small"] * 3


def test_aliases_can_be_pointed_elsewhere():
    config = config_from({"aliquot": {"aliases": {"Ascend910": "Ascend910B2"}}})
    result = plan([pod(npu("910", memory=2000))], node(chips("910B3")), node(chips("910B2"), name="b2"), config=config)
    assert where(result) == ["b2-0/0"]


def test_a_file_may_use_the_word_of_a_chip_that_hami_lacks():
    own_chip = {"chipName": "X", "commonWord": "X", "memoryAllocatable": 9000, "aiCore": 4}
    as_alias = {"aliquot": {"aliases": {"Ascend910B1": "Ascend910B2"}}}
    as_resource = {"vnpus": [own_chip | {"resourceName": "huawei.com/Ascend910B1"}]}
    for file, model in ((as_alias, "Ascend910B2"), (as_resource, "X")):
        assert where(plan([pod(npu("910B1"))], node({"model": model}, name="n"), config=config_from(file))) == ["n-0/0"]


def test_renamed_resources_and_defaults():
    nvidia = {"resourceCountName": "corp.example/gpu", "defaultMemory": 2000, "defaultCores": 20, "memoryFactor": 1024}
    pods = [pod({"corp.example/gpu": 1, "nvidia.com/gpumem": 3}), pod(gpu(None, cores=10)), pod(gpu())]
    first, second, third = plan(pods, node(a10()), config=config_from({"nvidia": nvidia}))
    sizes = [(d["memory_mib"], d["cores"]) for p in (first, second) for d in p["containers"][0]["devices"]]
    assert sizes == [(3072, 20), (2000, 10)]
    assert third["status"] == "skipped"  # It is left to NVIDIA's own plugin.
    assert "nvidia.com/gpu is not served by Aliquot" in third["warnings"][0]


def test_node_overrides_apply_whichever_file_comes_first():
    override = config_map(
        "config.json", {"nodeconfig": [{"name": "n-1", "devicesplitcount": 1, "filterdevices": {"index": [0]}}]}
    )
    config = config_from(override, {"nvidia": {"deviceMemoryScaling": 2}})
    pods = [
        pod(gpu(mem=30000), nodeSelector={"kubernetes.io/hostname": "n-1"}),
        pod(gpu(mem=1), nodeSelector={"kubernetes.io/hostname": "n-1"}),
    ]
    assert where(plan(pods, node(a10(2), count=2), config=config)) == ["n-1/1", "pending"]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"kind": "Pod"}, "no device configuration found"),
        ({"nodeconfig": [{"name": "a", "operatingmode": "mps"}]}, "operatingmode mps is not supported"),
        ({"nvidia": {"deviceSplitCount": 0}}, "nvidia.deviceSplitCount: expected int >= 1"),
        ({"nvidia": {"gpuCorePolicy": "sometimes"}}, "nvidia.gpuCorePolicy"),
        ({"nvidia": {"resourceCoreName": "nvidia.com/gpu"}}, "two meanings"),
        ({"vnpus": [CHIP | {"aiCore": 4}]}, "template big is larger than the chip"),
        ({"aliquot": {"aliases": {"Old": "Ascend910B9"}}}, "no chip is called Ascend910B9"),
    ],
)
def test_refusals_name_the_file_and_place(document, message):
    with pytest.raises(InputError, match=f"^config-0.yaml: .*{message}"):
        config_from(document)
