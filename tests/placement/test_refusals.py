"""The causes that are worked out for all nodes at once, against a plain search of each."""

import itertools
import random

import pytest
from msgspec.structs import replace

from aliquot.model.request import ContainerRequest, JobRequest, Preferences, QuotaRemaining, Request, Selector
from aliquot.model.usage import Usage
from aliquot.placement import device_failures, node_rows, placer, refusals
from aliquot.placement.choices import check_device
from aliquot.placement.device_failures import DeviceFailures, code_of
from aliquot.placement.fleet import Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES
from aliquot.placement.reasons import NodeFitFailure, by_cause
from aliquot.placement.search import Fit, fit
from aliquot.placement.table import Table
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.placement.test_placer import CONFIG, random_job, random_node


def gpus(name, count=2):
    return Node(
        name, tuple(replace(offer_gpu(CONFIG.offer, f"{name}/{n}", "T4", n, 16000), numa=n % 2) for n in range(count))
    )


def job_of(*requests, **more):
    return JobRequest(tuple(ContainerRequest(str(n), request) for n, request in enumerate(requests)), **more)


@pytest.mark.parametrize("seed", range(2))
def test_the_causes_are_those_that_a_search_of_each_node_finds(seed, monkeypatch):
    monkeypatch.setattr(device_failures, "_FEW_STATES", seed * 32)
    monkeypatch.setattr(node_rows, "_FEW_NODES", 0)
    rng, fleet = random.Random(seed), Fleet(CONFIG)
    chooser, names = Placer(fleet, POLICIES["binpack"]), tuple(f"n{n}" for n in range(21))
    for name in names[:-1]:
        fleet.set_node(random_node(rng, name))
    for step in range(150):
        job = random_job(rng)
        if rng.random() < 0.2:
            job = replace(job, quota_remaining=(QuotaRemaining("q", "nvidia", "memory", 90000, 30000),))
        if rng.random() < 0.1:
            job = replace(job, preferences=Preferences({"nvidia": Selector(not_ids=frozenset(["n1/0", "n2/0"]))}))
        if not job.containers or chooser._over_quota(job):
            continue
        results = {name: fit(fleet.state(name), job, chooser.policy) for name in names}
        failures = {name: result for name, result in results.items() if isinstance(result, NodeFitFailure)}
        explanation = chooser.explain(job, names)
        assert set(explanation.causes) == set(by_cause(failures.values()))
        sentences = explanation.by_node(names)
        assert sentences.keys() == failures.keys()
        assert all(sentences[name].endswith(f"({failures[name].cause.reason.name})") for name in failures)
        allocation = chooser.place(job, names)
        assert (allocation is None) == (len(failures) == len(names))
        if allocation:
            fleet.hold(str(step), allocation)
        if rng.random() < 0.1:
            changed = random_node(rng, rng.choice(names[:-1]))
            fleet.set_node(replace(changed, unknown_holders=rng.choice((0, 0, 1))))


def test_fractions_are_checked_in_bulk_as_the_rule_checks_each():
    fleet = Fleet(CONFIG)
    fleet.set_node(gpus("n", 1))
    table = Table(fleet)
    table.sync()
    for used in itertools.product((1, 9, 10), (0, 8000, 8001, 16000, 17000), (0, 50, 51, 100, 120)):
        table.states.append(table.states[1]._replace(used=Usage(*used)))
    failures = DeviceFailures(table, fleet.rules)
    for memory_mib, cores, idle_only in itertools.product((None, 8000), (0, 50, 100), (False, True)):
        request, wishes = Request("nvidia", 1, memory_mib, 50, cores), Preferences(idle_only=idle_only)
        rule = fleet.rules["nvidia"]
        each = [check_device(rule, state.device, state.used, False, request, wishes) for state in table.states[1:]]
        assert failures.codes(request, wishes)[1:].tolist() == list(map(code_of, each))


WHOLE = Request("nvidia")
NEAR_MISSES = {
    "too large": job_of(Request("nvidia", memory_mib=20000)),
    "two containers": job_of(WHOLE, WHOLE, WHOLE),
    "one NUMA node": job_of(Request("nvidia", 2), preferences=Preferences({"nvidia": Selector(one_numa_node=True)})),
    "a quota": job_of(WHOLE, quota_remaining=(QuotaRemaining("q", "nvidia", "memory", 20000, 9000),)),
    "a device's id": job_of(WHOLE, preferences=Preferences({"nvidia": Selector(ids=frozenset(["n7/0"]))})),
}


@pytest.mark.parametrize("kind", NEAR_MISSES)
def test_a_refusal_searches_a_few_nodes_though_no_two_are_alike(kind, monkeypatch):
    fleet, names, searched = Fleet(CONFIG), [f"n{n}" for n in range(40)], []
    chooser = Placer(fleet, POLICIES["binpack"])
    for number, name in enumerate(names):
        fleet.set_node(gpus(name, 3))
        result = fit(fleet.state(name), job_of(Request("nvidia", memory_mib=100 + number, cores=0)), chooser.policy)
        assert isinstance(result, Fit)
        fleet.hold(name, result.allocation)
    for module in (placer, refusals):
        monkeypatch.setattr(module, "fit", lambda state, *rest: searched.append(state) or fit(state, *rest))
    assert chooser.place(NEAR_MISSES[kind], names) is None
    assert chooser.explain(NEAR_MISSES[kind], names).by_node(names).keys() == set(names)
    assert len(searched) <= 5
