"""When the agent sets the driver's own limit. tests/cluster/test_driver_limits.py has it stop a program."""

import pytest

from aliquot.kube.agent.resizing.cgroups import CGROUP_DIR, cgroup_root, container_cgroups
from aliquot.kube.agent.resizing.driver_limits import MARGIN_MIB
from aliquot.kube.dra.hardware import DriverHungError
from aliquot.kube.objects.driver_limits import DRIVER_LIMITS_ANNOTATION, DriverLimit, read_driver_limits
from tests.kube.agent.resizing.node import GPU, sized, until
from tests.kube.owners.bound_pods import bound


def reported(node, name):
    return read_driver_limits(node.pods[name].metadata.annotations)


async def test_each_run_of_a_container_is_limited_and_the_drivers_limit_is_never_the_lower(node):
    node.driver.absence = None
    node.add("train", 1000)
    node.add("whole", GPU.memory_mib)
    node.start("whole")
    async with node.agent():
        first = node.start("train")
        await until(lambda: reported(node, "train") == {"main": DriverLimit({GPU.id: 1000 + MARGIN_MIB})})
        assert node.driver.limits_mib == {first: 1000 + MARGIN_MIB}
        del node.pods["whole"]

        seen = []
        node.driver.on_limit = lambda memory_mib: seen.append((memory_mib - MARGIN_MIB, node.limits("train")))
        for memory_mib in (500, 4000, 2000):
            assert await node.resize("train", memory_mib) is None
        assert seen == [(500, sized(500)), (4000, sized(500)), (2000, sized(2000))]

        first.rmdir()
        second = node.start("train", run=1)
        await until(lambda: node.driver.limits_mib.get(second) == 2000 + MARGIN_MIB)


async def test_containers_that_share_a_claim_may_each_use_all_of_it(node):
    node.driver.absence = None
    node.pods["pair"] = bound("pair", *sized(3000), users=["a", "b"], running=[])
    first, second, _ = (node.start("pair", container=name) for name in ("a", "b", "bystander"))
    async with node.agent():
        await until(lambda: len(reported(node, "pair")) == 2)
    assert node.driver.limits_mib == dict.fromkeys((first, second), 3000 + MARGIN_MIB)


async def test_a_failure_is_reported_and_stops_only_growth_that_the_driver_would_undo(node):
    node.driver.absence, node.driver.failure = None, "no"
    node.add("train", 1000)
    node.start("train")
    async with node.agent():
        await until(lambda: reported(node, "train") == {"main": DriverLimit(problem="no")})
        assert await node.resize("train", 2000) is None
        node.driver.failure = None
        await until(lambda: reported(node, "train") == {"main": DriverLimit({GPU.id: 2000 + MARGIN_MIB})})
        node.driver.failure = "no"
        assert "the driver's own limit can't be raised: no" in (await node.resize("train", 3000)).message
        assert node.limits("train") == sized(2000)
        assert await node.resize("train", 500) is None


async def test_growth_is_refused_while_an_earlier_agents_limit_cant_be_raised(node):
    node.driver.absence = None
    node.add("train", 1000)
    node.start("train")
    async with node.agent():
        await until(lambda: reported(node, "train"))
    node.driver.failure = "no"
    for _ in range(2):
        async with node.agent():
            assert "the driver's own limit can't be raised: no" in (await node.resize("train", 3000)).message
    assert node.limits("train") in (None, sized(1000))


async def test_a_call_that_took_effect_after_it_was_given_up_leaves_no_limit_too_low(node):
    node.driver.absence = None
    node.add("train", 4000)
    cgroup = node.start("train")

    def lower_late(memory_mib):
        if memory_mib < 4000:
            node.driver.limits_mib[cgroup] = memory_mib
            raise DriverHungError("the driver has stopped answering")

    node.driver.on_limit = lower_late
    async with node.agent():
        await until(lambda: reported(node, "train"))
        for memory_mib in (1000, 4000):
            assert await node.resize("train", memory_mib) is None
        assert node.driver.limits_mib == {cgroup: 4000 + MARGIN_MIB}


def test_the_usual_path_to_the_cgroups_is_taken_only_if_it_leads_to_the_nodes(tmp_path):
    host, privileged, confined = (tmp_path / name for name in ("host", "privileged", "confined"))
    for root in (host, confined):
        (root / CGROUP_DIR).mkdir(parents=True)
    privileged.symlink_to(host)
    found = [cgroup_root(host, own) for own in (privileged, confined, tmp_path / "absent")]
    assert found == [root / CGROUP_DIR for root in (privileged, host, host)]


async def test_nothing_is_set_or_written_where_it_is_not_in_use(node):
    async def obstacle():
        async with node.agent():
            assert await node.resize("train", 2000) is None
        assert (node.driver.limits_mib, any(DRIVER_LIMITS_ANNOTATION in patch for patch in node.patches)) == ({}, False)
        return node.driver_limits.use.obstacle

    node.add("train", 1000)
    node.start("train")
    assert await obstacle() == "the driver is too old"
    node.driver.absence = None
    node.settings = node.settings._replace(driver_limits=False)
    assert "--no-driver-limits" in await obstacle()
    (node.folder / "cgroup/cgroup.controllers").unlink()
    assert "needs cgroup v2" in await obstacle()


async def test_a_limit_that_is_already_set_follows_its_pod_after_they_are_turned_off(node):
    node.driver.absence = None
    node.add("train", 1000)
    cgroup = node.start("train")
    async with node.agent():
        await until(lambda: reported(node, "train"))
    node.settings = node.settings._replace(driver_limits=False)
    node.begin("train", sized(2000))
    async with node.agent():
        await node.report("train")
        assert node.driver.limits_mib == {cgroup: 2000 + MARGIN_MIB}


@pytest.mark.parametrize(
    "path",
    [
        "kubepods/burstable/pod1/ID",
        "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod1.slice/cri-containerd-ID.scope",
        "kubepods.slice/kubepods-pod1.slice/crio-ID.scope",
        "system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ID",
    ],
)
def test_a_cgroup_is_found_under_each_engine_and_cannot_be_passed_off_by_a_neighbour(tmp_path, path):
    ours, theirs = "a" * 64, "b" * 64
    cgroup = tmp_path / path.replace("ID", ours)
    for folder in (cgroup / "container", tmp_path / f"crio-conmon-{ours}.scope", tmp_path / theirs / ours):
        folder.mkdir(parents=True)
    assert container_cgroups(tmp_path) == {ours: cgroup, theirs: tmp_path / theirs}
