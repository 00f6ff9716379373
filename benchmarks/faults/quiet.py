"""The quiet points, at which the churn pauses and the audit can judge what takes the scheduler time."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

from benchmarks.faults import dra_node
from benchmarks.faults.audit.devices import LIMITS, Job
from benchmarks.faults.audit.gangs import broken_gangs
from benchmarks.faults.audit.replay import is_live
from benchmarks.faults.audit.victims import is_owed_room, judge_claim
from benchmarks.faults.audit.waiting import stranded
from benchmarks.faults.resizing.scene import Scene
from benchmarks.faults.tenants import BATCH, OWNERS, VISION
from benchmarks.faults.workload import FAKE, FAKE_MIG, as_gang, draw_asks
from tests.helpers import eventually

# Well under the five minutes after which kube-scheduler retries a pod by itself, and would hide a lost wake-up. It is
# well over keepRoomSeconds, so room that is kept for a gang's member is waited out, and found if it is kept for good.
SETTLE_S = 90
# If a kubelet dies before it unprepares a deleted pod's claim, the agent waits two minutes for it to come back to that.
DRA_NODE_SETTLE_S = 200
# The namespace, priority and size of each job that claims room at a quiet point. The short form has the first three.
CLAIMS = ((OWNERS, 0, 2), (OWNERS, 0, 1), (VISION, 1000, 1), (BATCH, 1000, 3), ("default", 100, 1))
_DRAWS_PER_CLAIM = 100


class QuietPoints:
    def __init__(self, run, seed):
        self.left_pending = []  # at each
        self.fillers = self.claims = self.victims = self.reclaimed = 0
        self._run, self._audit, self._churn, self._lock = run, run.audit, run.churn, run.history.lock
        self._random = Random(f"{seed} claims")
        self._scene = Scene(run, Random(f"{seed} scenes"), self._create, self._delete, self._settles)
        self._guests = []  # the fillers and claimants
        self._dra_inventory = run.dra.inventory() if run.dra else ()

    def look(self, when):
        self._churn.paused = True
        self._check_dra_node(when)
        if not self._settles(when, "left pending", lambda: stranded(self._audit)):
            return
        with self._lock:
            self.left_pending.append(len(self._audit.pending()))
        if self._has_no_leak(when) and self._has_no_leak_once_nobody_waits(when):
            self._outlast_kept_room()
            for claim in CLAIMS if self._run.size.thorough else CLAIMS[:3]:
                self._claim(when, *claim)
        self._delete(self._guests)
        self._guests = []

    def drain(self):
        with self._lock:
            # Those first, or they would take the others' room.
            names = [*self._audit.pending(), *self._audit.pods]
        self._delete(dict.fromkeys(names))
        chips = self._run.cluster.chips.values()
        self._settles(
            "at the end",
            "pods or vNPUs left",
            lambda: [*self._audit.pods, *(v for chip in chips for v in chip.vnpus())],
        )
        for number in range(self._run.size.scenes):
            self._scene.play(number)
        if self._run.size.thorough:
            self._has_no_leak("at the end", pools={device.pool for device in self._audit.room.devices})
            self._check_dra_node("with every device taken")
            self._delete(self._guests)
        self._settles("at the end", "pods or claims left", lambda: [*self._audit.pods, *self._audit.claims.existing])
        self._check_dra_node("at the end")

    def _check_dra_node(self, when):
        def differences():
            found = dra_node.contents(self._run.dra, self._dra_inventory)
            return self._audit.dra_node.differences(self._audit, found)

        if self._run.dra and not self._settles(when, "wrong on the DRA node", differences, DRA_NODE_SETTLE_S):
            with self._lock:
                stuck = self._audit.dra_node.unstarted(self._audit)
            self._delete(stuck)  # Or each later quiet point would wait for them too.

    def _settles(self, when, complaint, trouble, timeout_s=SETTLE_S):
        """Whether `trouble` comes to return nothing, with every gang whole, no pod leaving and no resize open.

        If not, reports that.
        """

        def problem():
            with self._lock:
                if leaving := [name for name, pod in self._audit.pods.items() if not is_live(pod)]:
                    return f"never gone {when}: {leaving}"
                if broken := broken_gangs(self._audit):
                    return f"broken gangs {when}: {broken}"
                if unfinished := self._audit.unfinished():
                    return f"never answered {when}: {unfinished}"
                found = trouble()
                return f"{complaint} {when}: {found}" if found else None

        def is_settled():
            is_idle = self._churn.is_idle() and self._run.owners.is_idle()
            return is_idle and self._run.history.is_current() and not problem()

        with suppress(AssertionError):
            return eventually(is_settled, timeout_s)
        self._run.check()
        self._run.problems.append(problem() or f"the pods never came to rest {when}")
        return False

    def _create(self, jobs):
        self._guests += jobs
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._churn.create, jobs, jobs.values()))

    def _delete(self, names):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._churn.delete, names))

    def _withdraw_waiting(self):
        with self._lock:
            waiting = self._audit.pending()
        self._delete(waiting)

    def _has_no_leak(self, when, pools=(FAKE, FAKE_MIG)):
        with self._lock:
            jobs = [job for job in self._audit.room.fillers() if job.pool in pools]
        self._create({f"filler-{self.fillers + number}": job for number, job in enumerate(jobs)})
        self.fillers += len(jobs)
        return self._settles(when, "leaked room", lambda: stranded(self._audit))

    def _has_no_leak_once_nobody_waits(self, when):
        """Earmarks end with their jobs, so this time they excuse nothing."""
        self._withdraw_waiting()
        return self._settles(when, "not withdrawn", self._audit.pending) and self._has_no_leak(f"{when}, with no queue")

    def _outlast_kept_room(self):
        kept_s = self._run.size.queue["keepRoomSeconds"] + 1
        time.sleep(max(0, self._audit.vacated_at + kept_s - time.monotonic()))

    def _claim(self, when, namespace, priority, size):
        """Sends one job that has to evict. Nothing else moves, so its victims can be judged exactly."""
        audit, name = self._audit, f"claim-{self.claims}"
        with self._lock:
            before, evicted_before = audit.room.without(()), set(audit.evicted)
        job = self._draw_claim(before, name, namespace, priority, size)
        if job is None:
            return
        self.claims += 1
        members = [f"{name}-{number}" for number in range(size)]
        self._create(dict.fromkeys(members, job))
        if not self._settles(when, f"no room was made for {job}", lambda: set(members) - audit.bound.keys()):
            self._withdraw_waiting()
            return
        with self._lock:
            victims = audit.evicted.keys() - evicted_before - audit.recalled
            self._run.problems += judge_claim(audit, before, members, victims)
        self.victims += len(victims)
        self.reclaimed += sum(audit.jobs[victim].priority >= priority for victim in victims)

    def _draw_claim(self, room, name, namespace, priority, size):
        kinds = sorted({device.kind for device in room.devices if device.pool == FAKE})
        for _ in range(_DRAWS_PER_CLAIM):
            asks = draw_asks(self._random, FAKE, self._random.choice(["nvidia", *kinds]))
            job = self._churn.delivered_by(Job(FAKE, asks, priority=priority, namespace=namespace), LIMITS)
            if size > 1:
                job = as_gang(job, name, size)
            if is_owed_room(room, job):
                return job
        return None
