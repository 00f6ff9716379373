"""The agent carries out the scheduler's Steps. tests/cluster/test_resize.py has it do so for real pods."""

import asyncio
import random
from contextlib import ExitStack

from aliquot.drivers.limiter import read_limits, resizing, set_limits
from aliquot.kube.agent import checkpoint
from aliquot.kube.agent.counters import create_counters
from aliquot.kube.objects.resizes import RECORD_ANNOTATION, REPORT_ANNOTATION, Report
from tests.kube.agent.resizing.node import GPU, sized, until


async def test_a_step_reaches_its_own_pods_counters_on_the_watchs_event(node):
    node.settings = node.settings._replace(interval_s=3600)
    node.add("neighbour", 1000)
    async with node.agent():
        node.add("train", 1000, plugins=2)
        assert await node.resize("train", 3000) is None
    assert [read_limits(path, sized(1)) for path in node.counters["train"]] == [sized(3000)] * 2
    assert (node.limits("neighbour"), [list(patch) for patch in node.patches]) == (None, [[REPORT_ANNOTATION]])


async def test_no_run_of_steps_takes_the_limits_past_the_device(node):
    rng = random.Random(3)
    limits_mib = dict.fromkeys("abc", 2000)
    for name in limits_mib:
        node.add(name, 2000)
    async with node.agent():
        for _ in range(40):
            name, memory_mib = rng.choice("abc"), rng.randrange(1, 8) * 1000
            fits = sum((limits_mib | {name: memory_mib}).values()) <= GPU.memory_mib
            refusal = await node.resize(name, memory_mib)
            assert (refusal and refusal.cause) == (None if fits else "no-room")
            if fits:
                limits_mib[name] = memory_mib
            assert node.limits(name) in (sized(limits_mib[name]), None)


async def test_a_step_that_an_earlier_run_applied_is_never_refused(node):
    for name, memory_mib in (("locked", 1000), ("crowded", 1000), ("yielded", 4000), ("untouched", 1000)):
        node.add(name, memory_mib)
    for name, slices in (("locked", sized(500)), ("crowded", sized(9000)), ("yielded", sized(3000, 1000))):
        set_limits(node.counters[name][0], None, slices, slices)
    resizing.PATIENCE_S = 0.05
    node.begin("locked", sized(500))
    node.begin("crowded", sized(9000))
    node.begin("yielded", sized(2000), yielding=True)
    node.begin("untouched", sized(500))
    with node.locked("locked"), node.locked("yielded"), node.locked("untouched"):
        async with node.agent():
            reports = [await node.report(name) for name in node.pods]
    assert [report.limits_mib for report in reports] == [(500,), (9000,), (3000,), ()]
    assert reports[-1].refusal.cause == "busy"


async def test_a_stuck_lock_holds_up_no_other_pod(node):
    stuck = [f"stuck-{number}" for number in range(40)]  # more than asyncio's own pool has threads
    with ExitStack() as locks:
        for name in stuck:
            node.add(name, 100)
            locks.enter_context(node.locked(name))
            node.begin(name, sized(50))
        node.add("free", 1000)
        async with node.agent():
            assert await node.resize("free", 2000) is None
            assert not any(node.read(Report, name) for name in stuck)
            locks.close()
            assert (await node.report(stuck[0])).limits_mib == (50,)


async def test_a_refusal_that_may_have_been_stored_is_not_taken_back(node):
    resizing.PATIENCE_S = 0.05
    node.add("train", 1000)
    node.failures = [500] * 1000
    async with node.agent():
        with node.locked("train"):
            node.begin("train", sized(500))
            await until(lambda: node.patches)
        await until(lambda: len(node.patches) > 2)
        node.failures = []
        assert (await node.report("train")).refusal.cause == "busy"
    assert node.limits("train") in (None, sized(1000))


async def test_a_pod_from_an_older_agent_is_refused_with_the_reason(node):
    node.add("no-file", 1000, plugins=0)
    node.add("empty-file", 1000)
    node.counters["empty-file"][0].write_bytes(b"")
    async with node.agent():
        for name in node.pods:
            refusal = await node.resize(name, 2000)
            assert (refusal.cause, "an older release's" in refusal.message) == ("impossible", True)


async def test_with_no_record_of_the_counters_only_a_step_that_is_sure_not_to_hold_is_refused(node):
    node.add("earlier", 1000)
    node.add("later", 1000)
    node.begin("earlier", sized(2000))
    path = node.folder / checkpoint.FILE
    readable = path.read_bytes()
    path.write_text("{}")
    async with node.agent():
        await asyncio.sleep(0.05)
        assert "kubelet_internal_checkpoint can't be read" in (await node.resize("later", 2000)).message
        assert node.read(Report, "earlier") is None
        path.write_bytes(readable)
        assert (await node.report("earlier")).limits_mib == (2000,)


async def test_limits_are_put_back_to_those_in_force(node):
    node.add("train", 1000)
    node.add("unreadable", 1000)
    node.annotate("unreadable", {RECORD_ANNOTATION: "["})
    [counters] = node.counters["train"]
    async with node.agent():
        set_limits(counters, None, sized(1000), sized(9000))
        await until(lambda: node.limits("train") == sized(1000))

        # The scheduler has not rewritten the grant yet, but counts on the Report.
        node.begin("train", sized(600))
        await node.report("train")
    create_counters(counters)
    async with node.agent():
        await until(lambda: node.limits("train") == sized(600))
