"""A fit rule that counts something that no shared file knows of."""

import pytest

from aliquot.config.config import Config
from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.request import ContainerRequest, JobRequest, Request
from aliquot.model.usage import IDLE
from aliquot.placement.fleet import Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES
from aliquot.placement.reasons import summarize
from aliquot.vendors.fit_rule import zeros_if_exhausted
from aliquot.vendors.fractions import FractionRule

QUEUES = 3


class QueueRule(FractionRule):
    """Each slice also takes one of a device's three queues."""

    def cost(self, piece):
        return super().cost(piece)._replace(extra=(1,))

    def check(self, device, used, request):
        if used.extra == (QUEUES,):
            return DeviceFitFailure(Reason.CardComputeUnitsExhausted, text="0 queues are free")
        return super().check(device, used, request)

    def amounts(self, cost):
        return (*super().amounts(cost), *cost.extra)

    def free(self, device, used):
        return zeros_if_exhausted((*super().free(device, used), QUEUES - sum(used.extra)))


@pytest.mark.parametrize("policy", ["hami", "least-waste"])
def test_its_own_dimension_runs_out_is_explained_and_is_freed(policy):
    fleet = Fleet(Config())
    fleet.rules = {**fleet.rules, "tpu": QueueRule("TPU")}
    fleet.set_node(Node("n", (Device("0", "tpu", "T1", index=0, memory_mib=1000, slots=10),)))
    placer = Placer(fleet, POLICIES[policy])
    job = JobRequest((ContainerRequest("main", Request("tpu", memory_mib=100, cores=0)),))
    for owner in "abc":
        placer.learn(owner, job)
        fleet.hold(owner, placer.place(job))

    assert placer.place(job) is None
    assert 'container "main" needs 1 TPU with 100 MiB: 0 queues are free' in summarize(placer.fit_failures(job, ["n"]))
    fleet.release("a")
    assert placer.place(job).node == "n"
    fleet.release("b")
    fleet.release("c")
    assert fleet.state("n").used == [IDLE]
