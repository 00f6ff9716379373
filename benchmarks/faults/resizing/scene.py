"""One guaranteed pod arrives on a GPU that borrowers have filled. Nothing else moves, so victims are judged exactly."""

from contextlib import suppress

from benchmarks.faults.audit.devices import CAPACITY, LIMITS, NEVER_LENT_MIB, Ask, Job
from benchmarks.faults.audit.recalls import judge_recall
from benchmarks.faults.tenants import BATCH
from benchmarks.faults.workload import FAKE

_WHEN = "among borrowers at rest"
_GUARANTEED_MIB = 4096  # of each borrower
_PATIENCE_S = 60  # On a busy machine a loan can come too late, and the limiter then asks for none for 30 s.


class Scene:
    def __init__(self, run, random, create, delete, settles):
        """The three functions are a quiet point's. The cluster must be empty."""
        self._run, self._audit, self._random = run, run.audit, random
        self._create, self._delete, self._settles = create, delete, settles
        self._device = next(each for each in run.audit.room.devices if (each.pool, each.model) == (FAKE, "A100"))

    def play(self, number):
        """In the first, the borrower that has to go is under a disruption budget that allows no eviction."""
        random, audit = self._random, self._audit
        lendable_mib = CAPACITY[self._device.model].memory_mib - NEVER_LENT_MIB
        # The priority of each, and what it holds. The last has borrowed the rest, and then freed it.
        parts = [(0, 20000), (0, 12000), (100, 30000), (0, _GUARANTEED_MIB)]
        claim_mib = 20000
        if number:
            parts[:3] = [(random.choice((0, 0, 100)), random.randrange(6000, 22000, 2)) for _ in range(3)]
            claim_mib = random.randrange(20000, 60000, 2)
        plan = {f"borrower-{number}-{index}": part for index, part in enumerate(parts)}
        *holders, idler = plan
        jobs = {name: self._job(_GUARANTEED_MIB, priority, lendable_mib) for name, (priority, _) in plan.items()}
        jobs[holders[0]] = jobs[holders[0]]._replace(guarded=True)
        rest_mib = lendable_mib - sum(plan[name][1] for name in holders)
        orders = [*((name, plan[name][1]) for name in holders), (idler, rest_mib), (idler, _GUARANTEED_MIB)]
        owner = f"owner-{number}"

        self._create(jobs)
        is_set = self._start(plan) and all(self._hold(*order) for order in orders)
        if is_set:
            self._create({owner: self._job(claim_mib)})
        if is_set and self._start([owner]) and self._hold(owner, claim_mib) and self._hold(idler, _GUARANTEED_MIB):
            borrowers = {name: (priority, _GUARANTEED_MIB, held_mib) for name, (priority, held_mib) in plan.items()}
            with self._run.history.lock:
                self._run.problems += judge_recall(self._device, borrowers, claim_mib, plan.keys() & audit.evicted)
            self._delete(plan)
            self._pass_on(owner, claim_mib, f"heir-{number}")
        self._delete(list(audit.pods))
        self._settles(_WHEN, "pods left", lambda: list(audit.pods))

    def _pass_on(self, owner, owner_mib, heir):
        """The owner withdraws a growth, and shrinks. If any of that room stays reserved, the heir never starts."""
        self._hold(owner, _GUARANTEED_MIB)
        self._run.owners.ask(owner, {"memory_mib": owner_mib + 1000}, None, {"memory_mib": _GUARANTEED_MIB})
        self._create({heir: self._job(CAPACITY[self._device.model].memory_mib - _GUARANTEED_MIB)})
        self._settles(_WHEN, "leaked room", lambda: {heir} - self._audit.bound.keys())

    def _job(self, memory_mib, priority=0, ceiling_mib=0):
        asks = (Ask("nvidia", 1, memory_mib),)
        job = Job(FAKE, asks, self._device.id, priority, BATCH, program=True, ceiling_mib=ceiling_mib)
        return self._run.churn.delivered_by(job, LIMITS)

    def _start(self, names):
        return self._settles(_WHEN, "never started", lambda: set(names) - self._run.programs.idle().keys())

    def _hold(self, name, total_mib):
        programs = self._run.programs

        def has_settled():
            held_mib = programs.idle().get(name)
            if held_mib is None or held_mib == total_mib:
                return held_mib is not None or name in self._audit.evicted
            programs.order(name, total_mib)
            return False

        with suppress(AssertionError):
            return self._run.until(has_settled, _PATIENCE_S)
        self._run.problems.append(f"{name} never got {total_mib} MiB {_WHEN}, though there was room")
        return False
