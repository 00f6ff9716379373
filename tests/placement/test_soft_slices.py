"""Soft chips beside chips with templates, while nodes change their mode under running jobs."""

import itertools
import random
from collections import defaultdict

import pytest
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.model.kind import Offer
from aliquot.model.request import ContainerRequest, JobRequest, Preferences, Request
from aliquot.placement import device_failures, node_rows, placer, refusals
from aliquot.placement.choices import check_device
from aliquot.placement.device_failures import DeviceFailures, code_of
from aliquot.placement.fleet import Allocation, Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES
from aliquot.placement.reasons import NodeFitFailure, by_cause
from aliquot.placement.search import Fit, fit
from aliquot.placement.table import Table
from aliquot.vendors.ascend.kinds import chips_in, in_soft_mode, offer_npu
from aliquot.vendors.ascend.soft_rule import ChipRule

CONFIG = Config()
CHIPS = chips_in(CONFIG.kinds)
KINDS = ("Ascend910B3", "Ascend310P", "Ascend910C")
B3 = KINDS[0]


def chips(name, kind, *, soft, count=2, offer=CONFIG.offer):
    devices = [offer_npu(offer, f"{name}/{index}", kind, index, CHIPS[kind]) for index in range(count)]
    return Node(name, tuple(in_soft_mode(device, offer) if soft else device for device in devices))


def job_of(*requests, **more):
    return JobRequest(tuple(ContainerRequest(str(n), request) for n, request in enumerate(requests)), **more)


def template_request(kind, template):
    return Request(kind, 1, template.memory_mib, cores=CHIPS[kind].percent(template), template=template.name)


def random_job(rng):
    kind = rng.choice(KINDS)
    chip = CHIPS[kind]
    mode = rng.choice(("soft", "soft", "soft", "template", "whole"))

    def request():
        if mode == "whole":
            return Request(kind, 2 if chip.paired else 1, rng.choice((None, chip.allocatable_mib)))
        if mode == "template":
            return template_request(kind, rng.choice(chip.templates))
        memory_mib = rng.choice((None, 1, *(rng.randrange(1, chip.allocatable_mib // 2) for _ in range(8))))
        return Request(kind, rng.choice((1, 1, 1, 2)), memory_mib, cores=rng.choice((0, 0, 7, 33, 100)), mode="soft")

    return job_of(*(request() for _ in range(rng.choice((1, 1, 2)))))


def audit(fleet):
    """Shares no code with placement. Return the modes that were seen."""
    held = defaultdict(list)
    for allocation in fleet.allocations.values():
        for piece in (piece for grant in allocation.grants for piece in grant.slices):
            held[piece.id].append(piece)
    for pieces in held.values():
        (mode,) = {piece.mode for piece in pieces}
        assert sum(piece.memory_mib for piece in pieces) <= CHIPS[pieces[0].kind].allocatable_mib
        assert sum(piece.cores for piece in pieces) <= 100
        is_exclusive = mode == "fraction" or any(piece.cores == 100 for piece in pieces)
        assert len(pieces) <= (1 if is_exclusive else 10)
    return {pieces[0].mode for pieces in held.values()}


@pytest.mark.parametrize("policy", ["least-waste", "binpack", "spread"])
def test_modes_never_mix_on_a_chip_and_nothing_is_overcommitted(policy, monkeypatch):
    monkeypatch.setattr(device_failures, "_FEW_STATES", 0)
    monkeypatch.setattr(node_rows, "_FEW_NODES", 0)
    rng, fleet = random.Random(policy), Fleet(CONFIG)
    chooser, kinds = Placer(fleet, POLICIES[policy]), {f"n{n}": KINDS[n % 3] for n in range(9)}
    names, modes, outcomes = tuple(kinds), set(), set()
    for name, kind in kinds.items():
        fleet.set_node(chips(name, kind, soft=rng.random() < 0.6))
    for step in range(200):
        job = random_job(rng)
        chooser.learn(str(step), job)
        results = {name: fit(fleet.state(name), job, chooser.policy) for name in names}
        failures = {name: result for name, result in results.items() if isinstance(result, NodeFitFailure)}
        causes = chooser.explain(job, names).causes
        counted = [
            {(each.closest.cause.reason, each.node_count) for each in found}
            for found in (causes, by_cause(failures.values()))
        ]
        assert counted[0] == counted[1]
        allocation = chooser.place(job, names)
        assert (allocation is None) == (len(failures) == len(names))
        outcomes.add(allocation is None)
        if allocation:
            is_soft = fleet.state(allocation.node).node.devices[0].soft
            for asker, grant in zip(job.containers, allocation.grants, strict=True):
                assert asker.request.mode != ("template" if is_soft else "soft")
                for piece in grant.slices:
                    assert (piece.mode, piece.cores) == (asker.request.mode, asker.request.cores)
                    assert asker.request.memory_mib in (None, piece.memory_mib)
            fleet.hold(str(step), allocation)
        modes |= audit(fleet)
        if rng.random() < 0.4 and fleet.allocations:
            fleet.release(rng.choice(list(fleet.allocations)))
        if rng.random() < 0.15:
            name = rng.choice(names)
            fleet.set_node(chips(name, kinds[name], soft=not fleet.state(name).node.devices[0].soft))
    assert (modes, outcomes) == ({"soft", "template", "fraction"}, {True, False})


def soft(memory_mib, cores=0):
    return Request(B3, 1, memory_mib, cores=cores, mode="soft")


def hold(fleet, name, *requests):
    result = fit(fleet.state(name), job_of(*requests), POLICIES["binpack"])
    assert isinstance(result, Fit)
    fleet.hold(name, Allocation(name, result.allocation.grants))


def test_soft_chips_are_checked_in_bulk_as_the_rule_checks_each(monkeypatch):
    monkeypatch.setattr(device_failures, "_FEW_STATES", 0)
    fleet, quarter = Fleet(CONFIG), template_request(B3, CHIPS[B3].templates[0])
    residents = [[soft(mib, cores)] for mib in (1, 30000, 65536) for cores in (0, 50, 100)]
    residents += [[Request(B3)], [quarter], [soft(1)] * 10]
    for number, (requests, scaling) in enumerate(itertools.product(residents, (1, 1.5))):
        offer = Offer(soft_core_scaling=scaling)
        fleet.set_node(chips(f"n{number}", B3, soft=requests != [quarter], count=1, offer=offer))
        hold(fleet, f"n{number}", *requests)
        fleet.set_node(chips(f"n{number}", B3, soft=True, count=1, offer=offer))
    fleet.set_node(chips("idle", B3, soft=True))
    table = Table(fleet)
    table.sync()
    asked = [soft(mib, cores) for mib in (None, 1, 35536, 35537) for cores in (0, 50, 100)]
    for request in (*asked, quarter, Request(B3), Request(B3, memory_mib=65536), Request(B3, memory_mib=65600)):
        rule, wishes = fleet.rules[B3], Preferences()
        each = [check_device(rule, state.device, state.used, False, request, wishes) for state in table.states[1:]]
        assert DeviceFailures(table, fleet.rules).codes(request, wishes)[1:].tolist() == list(map(code_of, each))


@pytest.mark.parametrize("asked", [soft(65500), Request(B3), template_request(B3, CHIPS[B3].templates[0])])
def test_a_refusal_asks_about_few_chips_though_no_two_are_alike(asked, monkeypatch):
    fleet, names, calls = Fleet(CONFIG), [f"n{n}" for n in range(100)], []
    for number, name in enumerate(names):
        fleet.set_node(chips(name, B3, soft=True, count=1))
        hold(fleet, name, soft(100 + number))
    for module in (placer, refusals):
        monkeypatch.setattr(module, "fit", lambda state, *rest: calls.append(state) or fit(state, *rest))
    check = ChipRule.check
    monkeypatch.setattr(ChipRule, "check", lambda *arguments: calls.append(arguments) or check(*arguments))
    chooser = Placer(fleet, POLICIES["binpack"])
    assert chooser.place(job_of(asked), names) is None
    assert chooser.explain(job_of(asked), names).by_node(names).keys() == set(names)
    assert len(calls) <= 10


def test_a_vnpu_that_the_agent_reports_closes_a_soft_chip():
    fleet, node = Fleet(CONFIG), chips("n", B3, soft=True, count=1)
    fleet.set_node(replace(node, devices=(replace(node.devices[0], surplus=("vir05_1c_16g",)),)))
    assert fit(fleet.state("n"), job_of(soft(1)), POLICIES["binpack"]).cause.text == "a chip still holds vNPUs"
