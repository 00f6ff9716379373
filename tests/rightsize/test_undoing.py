"""What takes a cut back, and that it is not made again."""

import random

import pytest

from aliquot.podspec.elastic import CUT_ANNOTATION
from tests.helpers import gpu
from tests.kube.scheduler.resizes.resizing import sliced
from tests.rightsize.site import Site, asker, node
from tests.rightsize.test_cuts import CUT, OWN, watched

pytestmark = pytest.mark.slow


def by_an_allocation(site):
    assert site.allocate("web-0", 2600)
    assert site.reasons()[-1] == "CutUndone"
    site.holds["web-0"] = 2000  # between two scrapes
    site.act()


def by_a_peak(site):
    site.holds["web-0"] = 2500
    site.wait(2)
    site.holds["web-0"] = 2000


def by_a_crash(site):
    site.crash("web-0")
    site.act()


@pytest.mark.parametrize("reach_limit", [by_an_allocation, by_a_peak, by_a_crash])
def test_siblings_and_new_pods_get_their_size_back_and_a_later_cut_is_larger(reach_limit):
    site = watched(asker(), asker("web-1"))
    reach_limit(site)
    assert site.size("web-0") == site.size("web-1") == site.start(asker("web-2")) == OWN
    assert site.events_of_controller() == [("web-0", "CutWithdrawn")]
    site.wait(50)
    assert (site.size(), site.status()) == (OWN, "undone")
    site.wait(20)
    site.wait(20)
    assert {site.size(name) for name in site.pods} == {(3328, 0)}


def test_each_undoing_doubles_the_wait():
    site = watched()
    by_a_crash(site)
    site.wait(70)
    by_a_crash(site)
    site.wait(100)
    assert site.size() == OWN
    site.wait(30)
    assert site.size() == (4096, 0)


def test_a_crash_from_before_the_cut_is_not_held_against_it():
    site = Site()
    site.start(asker())
    site.crash("web-0")
    site.wait(70)
    site.wait(5)
    assert site.size() == CUT


def test_use_that_grows_into_its_headroom_is_given_more():
    site = watched()
    site.holds["web-0"] = 2300
    site.wait(5)
    assert (site.size(), site.said) == ((2816, 0), [])


@pytest.mark.parametrize(("bounds", "cap", "busy"), [("slowdown=50", 20, 20), (None, 0, 45)])
def test_a_cap_is_given_back_for_good(bounds, cap, busy):
    site = watched(asker(limits=gpu(mem=8000, cores=60), bounds=bounds), busy=8)
    assert site.size() == (2560, cap)
    site.busy["web-0"] = busy
    site.wait(15)
    assert site.size() == (8000, 60)
    site.busy["web-0"] = 8
    site.wait(80)
    assert site.size() == (2560, 60)


def test_a_pod_that_holds_more_than_prometheus_knew_keeps_its_size():
    site = watched(asker(mode="report"))
    site.holds["web-0"] = 5000
    site.annotate("web-0", {"aliquot.io/right-size": "auto"})
    site.act()
    assert (site.size(), site.status(), len(site.requests)) == (OWN, "undone", 1)
    assert CUT_ANNOTATION not in site.pods["web-0"].metadata.annotations
    assert site.start(asker("web-1")) == OWN


def test_with_no_room_it_asks_again_less_and_less_often_and_takes_what_there_is():
    site = Site(node(count=1))
    site.start(asker(limits=gpu(mem=8000, cores=60)), busy=8)
    site.wait(70)
    site.run(sliced("neighbour", 13400, cores=10))
    site.busy["neighbour"] = 0
    assert not site.allocate("web-0", 4000)
    site.act()
    assert (site.size(), site.status()) == ((2560, 60), "undone")
    asked_before = len(site.requests)
    for _ in range(12):
        site.wait(2)
    assert 2 <= len(site.requests) - asked_before <= 5
    site.stop("neighbour")
    site.wait(30)
    assert site.size() == (8000, 60)


def test_on_a_device_too_small_for_its_own_size_a_pod_still_gets_what_it_needs():
    site = Site(node(count=1), node(count=1, name="small", memory_mib=6000))
    site.start(asker())
    site.wait(70)
    site.start(asker("web-1", annotations={"nvidia.com/use-gpuuuid": "small/0"}))
    site.crash("web-1")
    site.act()
    assert (site.size("web-0"), site.size("web-1")) == (OWN, CUT)
    assert site.allocate("web-1", 4000)


@pytest.mark.parametrize("name", ["web-0", "web-1"], ids=["running", "admitted"])
def test_an_owners_own_resize_stands(name):
    site = watched()
    site.start(asker("web-1"))
    site.remove_annotation(name, CUT_ANNOTATION)
    assert site.resize(name, 5000) is None
    site.wait(5)
    assert (site.size(name), site.status()) == ((5000, 0), "cut")
    assert CUT_ANNOTATION not in site.pods[name].metadata.annotations
    site.start(asker("web-2"))
    site.crash("web-2")
    site.act()
    site.wait(100)
    assert site.size(name) == (5000, 0)


def test_an_owners_resize_that_is_refused_leaves_the_cut_able_to_be_undone():
    site = watched()
    site.remove_annotation("web-0", CUT_ANNOTATION)
    assert site.resize("web-0", 1000).cause == "holds-more"
    site.act()
    assert site.allocate("web-0", 7000)


def test_a_pod_that_cannot_be_resized_is_asked_once():
    site = Site(node(resizes=False))
    site.start(asker())
    site.wait(70)
    site.wait(60)
    assert (site.size(), len(site.requests), site.start(asker("web-1"))) == (OWN, 1, CUT)


@pytest.mark.parametrize("seed", range(3))
def test_whatever_happens_no_pod_gets_more_than_it_asked_or_a_size_that_has_failed(seed):
    rng = random.Random(seed)
    site = watched(asker(), asker("web-1"))
    failed_mib = 0
    for _ in range(8):
        name = rng.choice(["web-0", "web-1"])
        limit_mib = site.size(name)[0]
        wanted_mib = rng.randint(1000, 4500)
        assert site.allocate(name, wanted_mib)
        if wanted_mib > limit_mib:
            failed_mib = max(failed_mib, limit_mib)
        site.is_prometheus_up = rng.random() < 0.8
        site.act()
        site.wait(rng.choice((1, 70)))
        assert site.size("web-0") == site.size("web-1")
        assert failed_mib < site.size()[0] <= OWN[0]
