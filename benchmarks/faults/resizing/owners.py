"""What running pods do about their size: their programs take and free memory, and their owners ask for resizes."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from benchmarks.faults.audit.devices import CAPACITY, NEVER_LENT_MIB, Ask, Job, total
from benchmarks.faults.audit.replay import is_live
from benchmarks.faults.audit.sizes import REQUEST
from benchmarks.faults.calls import insist

_LEAST_MIB = 1000  # A context takes some hundreds.
_RIVAL_SHARE = 0.4  # of a borrower's turns
_FIXED_SHARE = 0.05  # of the pods with a template or an instance, whose owners ask all the same


class Owners:
    """They rest while the churn does."""

    def __init__(self, run, seed):
        self._run, self._audit, self._programs, self._seed = run, run.audit, run.programs, seed
        self.spared = frozenset()  # pods that do nothing for now
        self._due = {}  # pod, to when it next acts
        self._randoms = {}  # by pod
        self._calls = {}  # pod, to the call that is being made about it
        self._ids, self._rivals = itertools.count(), itertools.count()
        # All pods share one round of these, so that even a short run has each.
        self._requests = itertools.cycle(
            (_grow, _shrink, _trade, _below_held, _past_quota, _supersede, _withdraw, _past_device, _into_loans)
        )
        self._turn = threading.Lock()
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(4)
        self._loop = self._pool.submit(self._keep_acting)

    def close(self):
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)

    def check(self):
        if self._loop.done():
            self._loop.result()

    def is_idle(self):
        with self._turn:
            return not self._calls and self._programs.is_idle()

    def ask(self, name, *requests):
        """Write each request on the pod in turn, with no wait for an answer. None withdraws the one before."""
        path = f"/api/v1/namespaces/{self._audit.jobs[name].namespace}/pods/{name}"
        for sizes in requests:
            fields = {"version": 1, "id": f"r{next(self._ids)}", "container": self._audit.jobs[name].asks[0].container}
            patch = {"metadata": {"annotations": {REQUEST: sizes and json.dumps(fields | sizes)}}}
            insist(lambda patch=patch: self._run.cluster.admin.patch(path, patch), settled=(404,))

    def _keep_acting(self):
        while not self._stop.wait(0.1):
            with self._turn:
                for name in [name for name, call in self._calls.items() if call.done()]:
                    self._calls.pop(name).result()
                if not self._run.churn.paused:
                    self._act()

    def _act(self):
        idle, now = self._programs.idle(), time.monotonic()
        with self._run.history.lock:
            live = [name for name in self._audit.room.holdings if is_live(self._audit.pods[name])]
            due = [name for name in live if self._due.get(name, 0) < now and name not in self._calls]
            due = [name for name in due if name not in self.spared]
            views = [_View(self._audit, name, idle[name], self._random(name)) for name in due if name in idle]
            fixed = [name for name in due if self._audit.cuts[name]]
        for view in [view for view in views if view.is_running]:
            is_first = view.name not in self._due
            self._due[view.name] = now + view.random.uniform(*self._run.size.whim_s)
            if view.over_quota() and not self._audit.resizes["refused: over quota"]:
                self._begin_asking(view, _past_quota)  # Few pods can, and even a short run must have one.
            elif view.can_be_recalled and view.random.random() < _RIVAL_SHARE:
                self._send_rival(view)
            elif is_first or view.random.random() < 0.5:
                self._programs.order(view.name, _next_holding(view, is_first))
            else:
                self._begin_asking(view, next(self._requests))
        for name in fixed:
            self._due[name] = float("inf")
            if self._random(name).random() < _FIXED_SHARE:
                self._calls[name] = self._pool.submit(self.ask, name, {"memory_mib": _LEAST_MIB})

    def _send_rival(self, view):
        """Have a new pod ask for a borrower's memory, which every other borrower frees first.

        The churn's own pods seldom do, since they go where no loan is in their way.
        """
        number = next(self._rivals)
        if number % 2:
            self._programs.order(view.name, view.guaranteed_mib)
        loan_mib = view.limit_mib - view.guaranteed_mib
        memory_mib = max(_LEAST_MIB, view.free_mib - view.random.randint(0, loan_mib // 2))
        job = Job(view.job.pool, (Ask("nvidia", 1, memory_mib),), only=view.device_id, program=True)
        self._run.churn.add(f"{view.job.pool}-rival-{number}", job)

    def _begin_asking(self, view, requests):
        self._calls[view.name] = self._pool.submit(self.ask, view.name, *requests(view))

    def _random(self, name):
        return self._randoms.setdefault(name, Random(f"{self._seed} {name} acts"))


class _View:
    """A running pod as its owner sees it."""

    def __init__(self, audit, name, held_mib, random):
        self.name, self.held_mib, self.random = name, held_mib, random
        self.job = job = audit.jobs[name]
        self.is_running = audit.pods[name]["status"]["phase"] == "Running"
        self.limit_mib, self.guaranteed_mib, self.cores = audit.sizes[name].now.granted[0]
        device = audit.devices_of(name)[0]
        self.device_id, self.device = device.id, CAPACITY[device.model]
        used = total(audit.room.held[device].values())
        self.free_mib, self.free_cores = self.device.memory_mib - used.memory_mib, self.device.cores - used.cores
        is_awaited = any(audit.jobs[other].only == device.id for other in audit.pending())
        has_room = self.free_cores > 0 and self.free_mib >= _LEAST_MIB
        self.can_be_recalled = self.limit_mib > self.guaranteed_mib and has_room and not is_awaited
        self._left = {
            limit.measure: limit.most - audit.room.spent(limit.namespaces, limit.kind, limit.measure)
            for limit in audit.tenancy.limits_on(job)
        }

    def over_quota(self):
        """A size for which its device has room and its quota or its team's ceiling has none, if there is one."""
        if self._left.get("cores", 100) < self.free_cores - 1:
            return {"cores": self.cores + self.free_cores - 1}
        share = max(self.guaranteed_mib / self.device.memory_mib, self.cores / self.device.cores, 1 / self.device.slots)
        more_share = (self.guaranteed_mib + self.free_mib) / self.device.memory_mib - share
        if self._left.get("memory_mib", self.free_mib) < self.free_mib or self._left.get("share", 1) < more_share:
            return {"memory_mib": self.guaranteed_mib + self.free_mib}
        return None


def _next_holding(view, is_first):
    """All of its guarantee, little, or more than its limit: as a loan, to undo a cut, or in vain."""
    job, random = view.job, view.random
    choices = [view.guaranteed_mib, view.guaranteed_mib, _LEAST_MIB, view.limit_mib + 100]
    if is_first and (job.ceiling_mib or job.cut_from_mib):
        choices = []  # Most pods don't live for many turns.
    if job.cut_from_mib:
        choices += [view.limit_mib + 100] * 4
    if job.ceiling_mib:
        most_mib = min(job.ceiling_mib, view.guaranteed_mib + view.free_mib)
        most_mib = max(most_mib, view.guaranteed_mib)
        choices += [most_mib, max(_LEAST_MIB, most_mib - NEVER_LENT_MIB)]
        choices += [random.randint(view.guaranteed_mib, most_mib) for _ in range(4)]
    return random.choice(choices)


def _grow(view):
    return [{"memory_mib": view.guaranteed_mib + view.random.randint(1, max(1, min(4000, view.free_mib)))}]


def _shrink(view):
    least_mib = min(max(_LEAST_MIB, view.held_mib), view.guaranteed_mib)
    return [{"memory_mib": view.random.randint(least_mib, view.guaranteed_mib), "cores": view.cores // 2}]


def _trade(view):
    """One figure grows, and the other shrinks."""
    if view.cores:
        return [_grow(view)[0] | {"cores": view.cores // 2}]
    return [_shrink(view)[0] | {"cores": 5}]


def _below_held(view):
    return [{"memory_mib": max(_LEAST_MIB, min(view.held_mib, view.guaranteed_mib) // 2)}]


def _past_quota(view):
    return [view.over_quota() or {"cores": min(100, view.cores + 20)}]


def _past_device(view):
    return [{"memory_mib": view.guaranteed_mib + view.free_mib + 1}]


def _into_loans(view):
    return [{"memory_mib": view.guaranteed_mib + view.free_mib}]


def _supersede(view):
    return [*_grow(view), *_shrink(view)]


def _withdraw(view):
    return [*_grow(view), None]
