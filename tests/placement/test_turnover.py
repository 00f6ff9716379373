"""Least-waste keeps devices idle where jobs leave, and looks for perfect fillings where they stay."""

import pytest

from aliquot.config.config import Config
from aliquot.model.request import ContainerRequest, JobRequest, Request
from aliquot.placement.fleet import Fleet, Node
from aliquot.placement.mix import Mix
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES
from aliquot.vendors.nvidia.kinds import offer_gpu


def job(percent):
    return JobRequest((ContainerRequest("main", Request("nvidia", 1, percent, cores=0)),))


@pytest.mark.parametrize(("leaves", "expected"), [(lambda n: False, 0), (lambda n: n % 2, 0.5), (lambda n: True, 1)])
def test_turnover_is_departures_for_each_placement(leaves, expected):
    mix, held, turnover = Mix(), set(), None
    for n in range(1024):
        mix.learn(str(n), job(50))
        if mix.has_moved:
            turnover = mix.turnover(held)
            mix.take()
        held.add(str(n))
        if n >= 512 and leaves(n):
            held.remove(str(n - 512))
    assert turnover == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("jobs_leave", "shares_a_device"), [(False, False), (True, True)])
def test_a_poor_remainder_is_accepted_only_where_jobs_leave(jobs_leave, shares_a_device):
    config = Config()
    fleet = Fleet(config)
    placer = Placer(fleet, POLICIES["least-waste"])

    def offer(id, percent, node):
        placer.learn(id, job(percent))
        allocation = placer.place(job(percent), [node])
        fleet.hold(id, allocation)
        return allocation.grants[0].slices[0].index

    for name, count in (("busy", 64), ("spare", 2)):
        fleet.set_node(Node(name, tuple(offer_gpu(config.offer, f"{name}/{n}", "T4", n, 100) for n in range(count))))
    for n in range(64):
        offer(str(n), (20, 10, 30, 40, 40, 60, 50, 50)[n % 8], "busy")
        if jobs_leave:
            fleet.release(str(n - 8))
    assert (offer("first", 50, "spare") == offer("second", 40, "spare")) == shares_a_device
