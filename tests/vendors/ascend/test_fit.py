"""What Huawei's hardware allows: its templates, its HCCS rings and its Duo cards."""

import pytest

from aliquot.config.config import Config
from aliquot.model.grant import Grant, Slice
from aliquot.placement.fleet import Allocation, Fleet, Node
from aliquot.vendors.ascend.catalog import CHIPS
from aliquot.vendors.ascend.kinds import chips_in, offer_npu
from aliquot.vendors.ascend.templates import chip_usage
from tests.helpers import container, npu, pod
from tests.planning import chips, config_from, node, plan, where

HAMIS_910B2 = {
    "chipName": "910B2",
    "commonWord": "Ascend910B2",
    "memoryAllocatable": 65536,
    "aiCore": 24,
    "aiCPU": 6,
    "templates": [
        {"name": "vir03_1c_8g", "memory": 8192, "aiCore": 3, "aiCPU": 1},
        {"name": "vir06_1c_16g", "memory": 16384, "aiCore": 6, "aiCPU": 1},
    ],
}


def pods(*limits):
    return [pod(each, name=f"pod-{number}") for number, each in enumerate(limits)]


def templates(result):
    return [
        each["containers"][0]["devices"][0]["template"] if each["containers"] else each["status"] for each in result
    ]


def on_free_chips(chip, total, free, *counts, **options):
    """Plans whole-chip pods on a node where other pods hold all but the `free` chips."""
    holders = [
        pod(npu(chip), name=f"holder-{index}", annotations={f"hami.io/use-Ascend{chip}-uuid": f"n-0/{index}"})
        for index in range(total)
        if index not in free
    ]
    result = plan(holders + pods(*(npu(chip, count) for count in counts)), node(chips(chip, total)), **options)
    assert all(each["status"] == "placed" for each in result[: len(holders)])
    return result[len(holders) :]


def indices(result):
    return [int(device["id"].partition("/")[2]) for device in result["containers"][0]["devices"]]


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.word)
def test_every_chip_can_be_asked_for_whole(chip):
    [result] = plan(pods({f"huawei.com/{chip.word}": 2}), node({"model": chip.word, "count": 2}))
    assert [(d["memory_mib"], d["cores"]) for d in result["containers"][0]["devices"]] == [
        (chip.allocatable_mib, 100)
    ] * 2


def test_a_small_request_on_a_910b2_gets_a_template_that_the_driver_accepts():
    result = plan(pods(*[npu("910B2", memory=4096)] * 5), node(chips("910B2")))
    assert templates(result) == ["vir06_1c_16g"] * 4 + ["pending"]


def test_a_configuration_that_names_the_refused_template_is_told_so_and_may_insist():
    request, nodes = pods(npu("910B2", memory=4096)), node(chips("910B2"))
    config = config_from({"vnpus": [HAMIS_910B2]})
    assert templates(plan(request, nodes, config=config)) == ["vir06_1c_16g"]
    [warning] = config.warnings
    assert "Ascend910B2: " in warning
    assert "vir03_1c_8g" in warning
    assert "aliquot.keepTemplates" in warning
    config = config_from({"vnpus": [HAMIS_910B2]}, {"aliquot": {"keepTemplates": ["vir03_1c_8g"]}})
    assert (templates(plan(request, nodes, config=config)), config.warnings) == (["vir03_1c_8g"], ())


def test_ai_cpus_can_run_out_before_memory_does():
    config = config_from({"vnpus": [HAMIS_910B2], "aliquot": {"keepTemplates": ["vir03_1c_8g"]}})
    result = plan(pods(*[npu("910B2", memory=8192)] * 7), node(chips("910B2")), config=config)
    assert templates(result) == ["vir03_1c_8g"] * 6 + ["pending"]
    assert "1 AI CPUs, and the most free is 0" in result[-1]["reason"]


@pytest.mark.parametrize("config", [Config(), config_from({"vnpus": [HAMIS_910B2]})], ids=["built in", "HAMi's"])
def test_running_pods_that_hold_the_refused_template_are_charged_only_its_size(config):
    fleet, device = (
        Fleet(config),
        offer_npu(config.offer, "chip", "Ascend910B2", 0, chips_in(config.kinds)["Ascend910B2"]),
    )
    fleet.set_node(Node("n", (device,)))
    for name in "abcd":
        grant = Grant("main", "app", (Slice("chip", "Ascend910B2", 0, 8192, 12, "vir03_1c_8g"),))
        fleet.hold(name, Allocation("n", (grant,)))
    [used] = fleet.state("n").used
    taken = chip_usage(used)
    assert (used.memory_mib, taken.ai_cores, taken.ai_cpus, taken.wholes) == (32768, 12, 4, 0)
    assert device.slots == 8  # The kubelet keeps the tokens that such pods hold.


@pytest.mark.parametrize("policy", ["hami", "least-waste"])
def test_one_910c_request_gets_each_variants_own_template(policy):
    variants = [node(chips(f"910C-{variant}"), name=f"v{variant}") for variant in (9363, 9382, 9372)]
    result = plan(pods(*[npu("910C", memory=20000)] * 5), *variants, policy=policy)
    assert sorted(zip(where(result), templates(result), strict=True)) == [
        ("pending", "pending"),
        *[("v9372-0/0", "vir10_3c_32g")] * 2,
        *[("v9382-0/0", "vir12_3c_32g")] * 2,
    ]


def test_a_memory_limit_on_a_950_asks_for_a_whole_chip_with_that_much():
    result = plan(pods(npu("950PR", memory=100000), npu("950PR", memory=2000)), node(chips("950PR", memory=86016)))
    assert where(result) == ["pending", "n-0/0"]
    assert result[1]["containers"][0]["devices"][0]["memory_mib"] == 86016


def test_in_a_virtual_machine_a_910_is_given_only_whole_and_a_310p_is_still_sliced():
    requests = pods(npu("910B3", memory=2000), npu("910B3"), npu("310P", memory=2000))
    result = plan(requests, node(chips("910B3"), chips("310P"), virtual_machine=True))
    assert templates(result) == ["pending", None, "vir01"]
    assert "can only be given whole" in result[0]["reason"]
    assert "(CardNotSliceable)" in result[0]["reason"]


@pytest.mark.parametrize("policy", ["hami", "least-waste"])
@pytest.mark.parametrize(
    ("chip", "total", "free", "count", "expected"),
    [
        ("910A", 8, [2, 3, 4, 5], 4, "the most that fit in one HCCS ring is 2"),
        ("910A", 8, [3, 4], 2, "the most that fit in one HCCS ring is 1"),
        ("910A", 8, [1, 2, 3, 4, 5, 6, 7], 4, [4, 5, 6, 7]),
        ("910A", 8, [0, 1, 2, 3, 6, 7], 2, [6, 7]),
        ("910A", 8, [0, 1, 2, 3, 7], 1, [7]),
        ("910ProB", 8, range(8), 8, list(range(8))),
        ("910B3", 8, [2, 3, 4, 5, 6], 5, [2, 3, 4, 5, 6]),
        ("910B2C", 16, range(4, 12), 8, "the most that fit in one HCCS ring is 4"),
        ("910B2C", 16, range(5, 16), 7, list(range(8, 15))),
        ("910B2C", 16, range(3, 16), 10, [3, 4, 5, 6, 7, 11, 12, 13, 14, 15]),
        ("910B2C", 16, range(2, 14), 10, "the most that fit as pairs across two HCCS rings is 8"),
        ("910B2C", 16, range(16), 16, list(range(16))),
    ],
)
def test_a_pods_chips_keep_to_the_rings(chip, total, free, count, expected, policy):
    [result] = on_free_chips(chip, total, free, count, policy=policy)
    if isinstance(expected, str):
        assert result["status"] == "pending"
        assert expected in result["reason"]
    else:
        assert indices(result) == expected


@pytest.mark.parametrize(
    ("chip", "total", "refused"), [("910A", 8, [3, 5, 6, 7]), ("910B3", 16, [9, 11, 13, 15]), ("310P", 8, [])]
)
def test_a_count_that_no_ring_can_link_is_refused(chip, total, refused):
    results = {count: on_free_chips(chip, total, range(total), count)[0] for count in range(1, total + 1)}
    assert {count: each["status"] for count, each in results.items() if each["status"] != "placed"} == dict.fromkeys(
        refused, "refused"
    )
    for count in refused:
        assert "HCCS" in results[count]["reason"]
        assert ("1, 2, 4 or 8" if chip == "910A" else "up to 8, 10, 12, 14 or 16") in results[count]["reason"]


def test_rings_can_be_made_a_mere_preference():
    config = config_from({"aliquot": {"enforceRings": False}})
    assert [indices(each) for each in on_free_chips("910A", 8, [2, 3, 4], 3, config=config)] == [[2, 3, 4]]


@pytest.mark.parametrize("policy", ["hami", "least-waste"])
def test_the_chips_of_a_duo_card_are_both_sliced_or_both_whole(policy):
    whole, half = npu("310P"), npu("310P", memory=12288)

    def placed(*requests, model="310P-Duo"):
        return plan(pods(*requests), node(chips(model, 4)), policy=policy)

    result = placed(npu("310P", memory=6144), whole, whole, whole)
    assert where(result) == ["n-0/0", "n-0/2", "n-0/3", "pending"]
    assert "(CardModeConflict)" in result[3]["reason"]
    assert where(placed(whole, half, half, half, whole)) == ["n-0/0", "n-0/2", "n-0/3", "pending", "n-0/1"]
    assert where(placed(half, whole, whole, whole, model="310P")) == ["n-0/0", "n-0/1", "n-0/2", "n-0/3"]


def test_a_duo_card_holds_for_one_pods_containers_and_for_its_init_container():
    whole, small = npu("310P"), npu("310P", memory=3072)
    both = pod(containers=[container("whole", whole), container("small", small)])
    assert where(plan([both], node(chips("310P-Duo", 2)))) == ["pending"]
    assert where(plan([both], node(chips("310P-Duo", 4)))) == ["n-0/0 n-0/2"]
    in_turn = pod(small, initContainers=[container("whole", whole)])
    assert where(plan([in_turn, *pods(whole, small)], node(chips("310P-Duo", 2))))[1:] == ["pending"] * 2
