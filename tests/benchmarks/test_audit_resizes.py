"""The fault audit finds each way in which a resize or a loan can go wrong. An A10 here has 24576 MiB."""

import json
import os
from math import inf

import pytest

from aliquot.drivers.limiter import make_resizable, set_limits
from aliquot.model.grant import Slice
from benchmarks.faults.audit.coverage import of_resizes
from benchmarks.faults.audit.devices import Ask, Device
from benchmarks.faults.audit.in_force import Allocation, Limits, read_limits
from benchmarks.faults.audit.recalls import judge_recall, unjust_recalls
from benchmarks.faults.audit.sizes import GRANT, RECORD, REPORT, REQUEST, WISH, Size
from benchmarks.faults.audit.tenancy import Limit
from benchmarks.faults.audit.waiting import stranded
from tests.benchmarks.story import Story, kinds, piece, team

HOLDS_MORE = {"cause": "holds-more", "message": "it holds more."}


class Resizes(Story):
    def __init__(self, **tenancy):
        super().__init__("A10", **tenancy)

    def running(self, memory_mib, cores=0, **fields):
        return self.gpu(memory_mib, cores, program=True, **fields)

    def note(self, name, key):
        return json.loads(self.audit.pods[name]["metadata"]["annotations"].get(key, "{}"))

    def annotate(self, name, values):
        notes = self.audit.pods[name]["metadata"]["annotations"] | {k: json.dumps(v) for k, v in values.items()}
        self.change(name, metadata={"annotations": notes})

    def ask(self, name, **sizes):
        self.annotate(name, {REQUEST: {"id": f"r{self.revision}", **sizes}})
        return self.note(name, REQUEST)["id"]

    def wish(self, name):
        self.annotate(name, {WISH: {"number": self.revision}})
        return self.note(name, WISH)["number"]

    def begin(self, name, limit_mib, borrowed_mib=0, cores=0, **fields):
        slices = [piece(limit_mib, cores) | {"borrowed_mib": borrowed_mib}]
        step = {"number": self.revision, "container": "main", "slices": slices, **fields}
        self.annotate(name, {RECORD: self.note(name, RECORD) | {"step": step}})

    def report(self, name, **outcome):
        step = self.note(name, RECORD)["step"]
        outcome = outcome or {"limits_mib": [step["slices"][0]["memory_mib"]]}
        self.annotate(name, {REPORT: {"step": step["number"], **outcome}})

    def finish(self, name, refusal=None, **changed):
        record = self.note(name, RECORD)
        step = record.pop("step")
        if "request" in step:
            record["answer"] = {"request": step["request"]} | ({"refusal": refusal} if refusal else {})
        if "wish" in step:
            record["wish"] = step["wish"]
        grant = {} if refusal else {f"{GRANT}main": {"devices": [step["slices"][0] | changed]}}
        self.annotate(name, {RECORD: record} | grant)

    def resize(self, name, memory_mib, cores=0):
        self.begin(name, memory_mib, cores=cores, request=self.ask(name, memory_mib=memory_mib, cores=cores))
        self.report(name)
        self.finish(name)

    def borrower(self, own_mib, limit_mib, **fields):
        name = self.running(own_mib, ceiling_mib=24000, **fields)
        self.begin(name, limit_mib, limit_mib - own_mib, wish=self.wish(name))
        self.report(name)
        self.finish(name)
        return name

    def give_back(self, name, own_mib, held_mib):
        self.begin(name, own_mib, yielding=True)
        self.report(name, limits_mib=[held_mib])
        self.finish(name, memory_mib=held_mib, borrowed_mib=held_mib - own_mib)

    def recall(self, name):
        metadata = self.audit.pods[name]["metadata"] | {"deletionTimestamp": "now", "deletionGracePeriodSeconds": 10}
        self.change(name, metadata=metadata, spec={"nodeName": "node", "terminationGracePeriodSeconds": 15})
        self.write(name, None)

    def see(self, **limits_mib):
        limits = {f"pod-{name[1:]}": Limits(1, (Size(mib, mib, 0),)) for name, mib in limits_mib.items()}
        self.audit.in_force.see(limits, self.revision, self.revision)

    def allocate(self, name, total_mib, has_fitted):
        self.audit.in_force.allocations.append(Allocation(name, total_mib, has_fitted, self.revision, self.revision))

    def found(self):
        audit = self.audit
        audit.violations += audit.in_force.judge_sightings(audit, inf)
        return super().found() + kinds([*audit.in_force.judge_allocations(audit), *unjust_recalls(audit)])


@pytest.fixture
def story():
    return Resizes()


def test_a_history_that_keeps_the_rules_passes_and_is_counted(story):
    fixed = story.running(4000, 50)
    elastic = story.borrower(2000, 19000)
    story.resize(fixed, 4500, 20)
    waiting = story.create(Ask("nvidia", 1, 15000))
    story.give_back(elastic, 2000, 9000)
    story.recall(elastic)
    story.start(waiting)
    assert (story.found(), story.audit.unfinished()) == ([], {})
    happened = {sort for sort, has in of_resizes(story.audit, {"here": 1, "there": 0}).items() if has}
    assert happened == {
        *(f"no slice was {sort}" for sort in ("grown", "shrunk", "grown and shrunk at once", "lent")),
        *(f"no loan was {sort}" for sort in ("given back", "held on to", "recalled")),
        "no agent was killed here",
        "no limit changed on a real kubelet",
    }


@pytest.mark.parametrize(("sizes", "is_over"), [((4576, 50), False), ((4577, 50), True), ((4000, 51), True)])
def test_growth_counts_from_the_start_of_its_step(story, sizes, is_over):
    story.gpu(20000, 50)
    name = story.running(4000, 10)
    memory_mib, cores = sizes
    story.begin(name, memory_mib, cores=cores, request=story.ask(name, memory_mib=memory_mib, cores=cores))
    assert story.found() == (["overcommitted"] if is_over else [])


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_shrink_frees_room_only_at_the_end_of_its_step(story, has_ended):
    name = story.running(20000)
    story.begin(name, 4000, request=story.ask(name, memory_mib=4000))
    story.report(name)
    waiting = story.create(Ask("nvidia", 1, 10000))
    if has_ended:
        story.finish(name)
    assert bool(stranded(story.audit)) == has_ended
    story.start(waiting)
    assert story.found() == ([] if has_ended else ["overcommitted"])


@pytest.mark.parametrize(
    ("tenancy", "complaint"),
    [
        ({"quotas": [Limit(("a",), "nvidia", "memory_mib", 12288)]}, "past a ResourceQuota"),
        ({"teams": [team("a", ceiling=0.5)]}, "past a ceiling"),
    ],
)
def test_a_guarantee_may_not_grow_past_a_quota(tenancy, complaint):
    story = Resizes(**tenancy)
    name = story.running(4000, namespace="a")
    story.resize(name, 12288)
    assert story.found() == []
    story.resize(name, 12400)
    assert story.found() == [complaint]


def test_nobody_is_bound_grown_or_lent_to_before_lent_memory_is_back():
    def grow(story, name):
        story.resize(name, 5000)

    def borrow(story, name):
        story.begin(name, 5000, 1000, wish=story.wish(name))

    for take in (lambda story, _: story.gpu(1), grow, borrow):
        story = Resizes()
        name, elastic = story.running(4000, ceiling_mib=9000), story.borrower(2000, 19552)
        story.begin(elastic, 2000, yielding=True)
        take(story, name)
        assert story.found() == ["lent twice"]


def test_a_step_ends_only_on_its_report(story):
    name = story.running(8000)
    story.begin(name, 4000, request=story.ask(name, memory_mib=4000))
    story.finish(name)
    assert story.found() == ["freed early", "wrong grant"]


@pytest.mark.parametrize("changed", [{"memory_mib": 4001}, {"cores": 1}, {"borrowed_mib": 1}, {"index": 3}])
def test_a_step_ends_with_its_own_size_and_no_other_change(story, changed):
    name = story.running(8000)
    story.begin(name, 4000, request=story.ask(name, memory_mib=4000))
    story.report(name)
    story.finish(name, **changed)
    assert story.found() == ["wrong grant"]


@pytest.mark.parametrize(("is_refused", "is_told_so"), [(True, False), (False, True)])
def test_the_answer_and_the_grant_follow_the_report(story, is_refused, is_told_so):
    name = story.running(8000)
    story.begin(name, 4000, request=story.ask(name, memory_mib=4000))
    story.report(name, **({"refusal": HOLDS_MORE} if is_refused else {}))
    story.finish(name, HOLDS_MORE if is_told_so else None)
    assert story.found() == ["wrong grant", "wrong answer"]


@pytest.mark.parametrize(
    "step",
    [
        pytest.param(lambda story, name: {"limit_mib": 5000, "request": "never"}, id="no request"),
        pytest.param(
            lambda story, name: {"limit_mib": 5000, "request": story.ask(name, memory_mib=5001)}, id="another size"
        ),
        pytest.param(lambda story, name: {"limit_mib": 3000, "yielding": True}, id="yields its guarantee"),
        pytest.param(lambda story, name: {"limit_mib": 3000, "wish": story.wish(name)}, id="lowered"),
        pytest.param(lambda story, name: {"limit_mib": 4000, "cores": 9, "wish": story.wish(name)}, id="capped"),
        pytest.param(lambda story, name: {"limit_mib": 5000, "borrowed_mib": 1000}, id="no wish"),
        pytest.param(
            lambda story, name: {"limit_mib": 9001, "borrowed_mib": 5001, "wish": story.wish(name)}, id="past ceiling"
        ),
        pytest.param(lambda story, name: {"limit_mib": 6001, "wish": story.wish(name)}, id="past the uncut size"),
    ],
)
def test_no_size_changes_unasked(story, step):
    name = story.running(4000, ceiling_mib=9000, cut_from_mib=6000)
    story.begin(name, **step(story, name))
    assert story.found() == ["unasked change"]


def test_a_step_that_changes_nothing_is_no_request_to_give_back(story):
    name = story.borrower(2000, 9000)
    story.create(Ask("nvidia", 1, 20000))
    story.begin(name, 9000, 7000, yielding=True)
    story.report(name)
    story.finish(name)
    assert story.found() == []
    story.recall(name)
    assert story.found() == ["needless victim"]


def test_a_slice_that_cannot_be_resized_gets_no_step(story):
    name = story.gpu(4000)
    story.begin(name, 5000, request=story.ask(name, memory_mib=5000))
    assert story.found() == ["wrong step"]


def test_a_request_a_wish_and_a_step_are_open_until_they_are_served(story):
    names = [story.running(4000, ceiling_mib=9000) for _ in range(3)]
    story.ask(names[0], cores=5)
    story.wish(names[1])
    story.begin(names[2], 4000, yielding=True)
    assert list(story.audit.unfinished()) == names


@pytest.mark.parametrize(("stage", "allowed"), [(0, {8000}), (1, {8000, 4000}), (2, {4000})])
def test_a_limiter_has_the_old_size_or_the_new(stage, allowed):
    for limit_mib in (4000, 6000, 8000):
        story = Resizes()
        name = story.running(8000)
        if stage > 0:
            story.begin(name, 4000, request=story.ask(name, memory_mib=4000))
            story.report(name)
        if stage > 1:
            story.finish(name)
        story.see(p0=limit_mib)
        story.remove(name)
        assert story.found() == ([] if limit_mib in allowed else ["wrong limit"])


def test_the_limits_in_force_are_added_up_whatever_the_grants_say(story):
    story.resize(story.running(20000), 4000)
    story.gpu(10000)
    story.see(p0=20000)
    assert story.found() == ["wrong limit", "overcommitted"]


def test_it_reads_the_limits_that_the_product_writes(tmp_path):
    path = tmp_path / "counters"
    path.touch()
    make_resizable(path)
    descriptor = os.open(path, os.O_RDONLY)
    assert read_limits(descriptor, 1).generation == 0
    for generation in (1, 2):
        slices = [Slice(str(n), "nvidia", n, 5000 + generation + n, 30, borrowed_mib=1000) for n in range(2)]
        set_limits(path, None, slices, slices)
        sizes = tuple(Size(each.memory_mib, each.guaranteed_mib, 30) for each in slices)
        assert read_limits(descriptor, 2) == (generation, sizes)
    os.close(descriptor)


@pytest.mark.parametrize(
    ("total_mib", "has_fitted", "found"),
    [(4000, False, ["guaranteed pod harmed"]), (4001, False, []), (4000, True, []), (4002, True, ["limit passed"])],
)
def test_a_program_gets_its_limit_and_no_more(story, total_mib, has_fitted, found):
    story.allocate(story.running(4000), total_mib, has_fitted)
    assert story.found() == found


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_shrink_that_is_refused_costs_no_allocation(story, is_refused):
    name = story.running(8000)
    story.begin(name, 4000, request=story.ask(name, memory_mib=4000))
    story.allocate(name, 6000, has_fitted=False)
    story.report(name, **({"refusal": HOLDS_MORE} if is_refused else {}))
    story.finish(name, HOLDS_MORE if is_refused else None)
    assert story.found() == (["guaranteed pod harmed"] if is_refused else [])


@pytest.mark.parametrize("is_lent", [False, True])
def test_the_drivers_own_memory_excuses_a_refusal_only_if_none_of_it_was_lent(story, is_lent):
    name = story.running(4576)
    story.borrower(2000, 20000) if is_lent else story.running(20000)
    story.allocate(name, 4576, has_fitted=False)
    assert story.found() == (["lent twice", "guaranteed pod harmed"] if is_lent else [])


@pytest.mark.parametrize(
    ("held_mib", "is_wanted", "complaint"),
    [(2000, True, "guaranteed pod harmed"), (9000, False, "needless victim"), (None, True, "needless victim")],
)
def test_a_pod_goes_for_a_loan_only_if_it_has_held_on_to_one_that_is_wanted(story, held_mib, is_wanted, complaint):
    name = story.borrower(2000, 20000)
    story.wait()
    if is_wanted:
        story.create(Ask("nvidia", 1, 20000))
    if held_mib:
        story.give_back(name, 2000, held_mib)
    story.recall(name)
    assert story.found() == [complaint]


def test_a_loan_excuses_no_other_eviction_and_only_its_recall_passes_a_budget(story):
    preempted, recalled = (story.ready(story.borrower(2000, 9000, guarded=True)) for _ in range(2))
    story.create(Ask("nvidia", 1, 20000))
    story.give_back(recalled, 2000, 9000)
    story.recall(recalled)
    assert story.found() == []
    story.evict(preempted)
    assert story.found() == ["budget broken", "wrong victim"]


@pytest.mark.parametrize(
    ("victims", "found"),
    [
        ({"large"}, []),
        ({"small"}, ["wrong victim"]),
        ({"urgent"}, ["wrong victim"]),
        ({"large", "small"}, ["needless victim"] * 2),
        ({"large", "idle"}, ["guaranteed pod harmed"]),
    ],
)
def test_borrowers_at_rest_go_by_priority_and_then_by_loan(victims, found):
    borrowers = {"small": (0, 1000, 5000), "large": (0, 1000, 7000), "urgent": (9, 1000, 9000), "idle": (0, 1000, 900)}
    assert kinds(judge_recall(Device("0", "node", "pool", "A10"), borrowers, 4000, victims)) == found
