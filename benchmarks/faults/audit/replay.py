"""Replays every version of every pod, and finds what must hold at each."""

from collections import Counter, defaultdict
from math import inf
from typing import NamedTuple

from benchmarks.faults.audit.claims import Claims
from benchmarks.faults.audit.devices import cut
from benchmarks.faults.audit.dra_node import DraNode
from benchmarks.faults.audit.gangs import Gang
from benchmarks.faults.audit.grants import read_placement
from benchmarks.faults.audit.in_force import InForce
from benchmarks.faults.audit.recalls import is_recall
from benchmarks.faults.audit.room import Room, accepts
from benchmarks.faults.audit.sizes import PodSizes
from benchmarks.faults.audit.sums import LimitSums, guarantee_faults, resized
from benchmarks.faults.audit.waiting import WAITS_FOR

LAG_S = 15  # how old a state the scheduler may act on, when nothing is failing
# What a kubelet says of any plugin that is not registered, or that dies during its call.
NO_PLUGIN = ("no healthy devices present", "unregistered device", "unknown Device Plugin", "code = Unavailable")


class Change(NamedTuple):
    revision: int
    at: float  # in seconds
    name: str
    version: int  # counts this pod's writes from 1
    pod: dict | None  # None once deleted


def ended(pod):
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_live(pod):
    return pod is not None and not ended(pod) and "deletionTimestamp" not in pod["metadata"]


def _has_condition(pod, name):
    return any(each["type"] == name and each["status"] == "True" for each in pod["status"].get("conditions", ()))


class Audit:
    def __init__(self, devices, tenancy, dra_node=None):
        """With DRA enabled, `dra_node` is the name of the node that uses it and has a kubelet."""
        self.devices = {(device.node, device.id): device for device in devices}
        self.dra_node = DraNode(dra_node) if dra_node else None
        self.tenancy = tenancy
        # The run fills these in, each before it acts.
        self.jobs = {}  # by pod name
        self.removed = set()  # the pods that it ends or deletes itself
        self.faults = []  # for each, [when it began, when it was over]

        self.room = Room(devices, tenancy)
        self.pods = {}
        self.claims = Claims()
        self.gangs = {}
        self.violations = []
        self.versions = 0
        self.bound = {}  # pod, to the revision that bound it
        self.released = {}  # pod, to the revision that ended its hold
        self.sizes = {}  # by bound pod
        self.resizes = Counter()  # by what became of them
        self.in_force = InForce()
        self.recalled = set()  # those of the evicted pods that went for a loan
        self.on_dra_nodes = set()  # those of the bound pods whose nodes use DRA
        self.cuts = {}  # bound pod, to the vNPU templates or MIG profiles that it got
        self.shares = {}  # bound pod, to what it counts as in its team's use
        self.waits = {}  # pod, to from when and until when it waited
        self.evicted = {}  # pod, to when, in that order
        self.earmarked = set()  # the pods that have said so
        self.team_uses = defaultdict(list)  # (team, kind), to each (when, use)
        self.limits_met = set()  # those that alone have kept a pod waiting
        self.vacated_at = -inf  # when a gang's member last gave up its room
        self.drawn_on_budget = set()  # the pods whose eviction the API server has charged to the budget
        self._budget_allows = 0
        self._ran = set()
        self._failed = {}
        self._nodes = {}  # by bound pod
        self._limits = LimitSums(self.room)
        self._version = {}
        self.revision = 0

    def horizon(self, at):
        """The time of the oldest state that the scheduler may be acting on. A fault can stop its clock."""
        began = [first for first, last in self.faults if first <= at <= last + LAG_S]
        return min([at, *began]) - LAG_S

    def was_failing(self, since, until):
        return any(first <= until and since <= last for first, last in self.faults)

    def replay_budget(self, budget):
        status = budget.get("status", {})
        self._budget_allows = status.get("disruptionsAllowed", 0)
        self.drawn_on_budget.update(status.get("disruptedPods", ()))

    def replay_claim(self, name, claim):
        self.violations += self.claims.replay(name, claim)

    def replay(self, change):
        name, pod = change.name, change.pod
        if change.revision <= self.revision or (pod and change.version != self._version.get(name, 0) + 1):
            self.violations.append(f"gap: the history skips or repeats before revision {change.revision} of {name}")
        self.violations += self.in_force.judge_sightings(self, change.revision)
        self.versions += 1
        self.revision, self._version[name] = change.revision, change.version
        job, is_new = self.jobs[name], name not in self.waits
        self._note_wait(change)
        self._note_eviction(change)
        if job.gang:
            gang = self.gangs.setdefault(job.gang, Gang(job.size))
            gang.follow(name, is_live(pod), is_bound=bool(pod and pod["spec"].get("nodeName")), at=change.at)
        if pod is None:
            self.pods.pop(name, None)
        else:
            self.pods[name] = pod
            self._note_status(name, pod)
            self._note_grants(change)
            self._note_run_under_dra(change)
        if name in self.room.holdings and (pod is None or ended(pod)):
            self._release(name, change.at)
            self._note_limits_met(self.pending())
        elif is_new:
            self._note_limits_met([name])

    def _note_wait(self, change):
        name, pod = change.name, change.pod
        created, until = self.waits.setdefault(name, (change.at, inf))
        if until == inf and (not is_live(pod) or pod["spec"].get("nodeName")):
            self.waits[name] = (created, change.at)
        if pod and "earmarked" in pod["metadata"].get("annotations", {}).get(WAITS_FOR, ""):
            self.earmarked.add(name)

    def _note_eviction(self, change):
        """Whoever deletes a pod behind the run's back has evicted it, with or without saying so."""
        name, pod = change.name, change.pod
        if not is_live(self.pods.get(name)):
            return
        is_deleted = pod is None or "deletionTimestamp" in pod["metadata"]
        if is_deleted and name in self.sizes and self._is_recall(name, pod):
            self.recalled.add(name)
            self.evicted.setdefault(name, change.at)
            self.resizes["recalled"] += 1
            if self._is_guarded(name) and name not in self.drawn_on_budget:
                self.resizes["recalled despite its budget"] += 1
        if name in self.evicted:
            return
        if (is_deleted and name not in self.removed) or (pod and _has_condition(pod, "DisruptionTarget")):
            self.evicted[name] = change.at
            if self._is_guarded(name) and name not in self.drawn_on_budget:
                self.violations.append(f"budget broken: {name} was evicted without its budget's leave")

    def _is_recall(self, name, pod):
        if pod and is_recall(pod):
            return True
        # An eviction first marks the pod, and then deletes it. If the run ends it in between, nothing says why it went.
        return name in self.evicted and name in self.removed and self.sizes[name].now.borrows

    def _is_guarded(self, name):
        return self.jobs[name].guarded and _has_condition(self.pods[name], "Ready")

    def is_shielded(self, name):
        """Whether the budget now bars a pod's eviction."""
        return self._is_guarded(name) and not self._budget_allows

    def _note_status(self, name, pod):
        status = pod["status"]
        if status.get("phase") == "Running":
            self._ran.add(name)
        if status.get("phase") == "Failed" and status.get("reason"):
            when = "while running" if name in self._ran else "before it ran"
            self._failed.setdefault(name, (self.revision, f"{when}, {status['reason']}: {status.get('message')}"))

    def _note_run_under_dra(self, change):
        name, pod = change.name, change.pod
        is_there = self.dra_node and pod["spec"].get("nodeName") == self.dra_node.name
        is_told_to_go = "deletionTimestamp" in pod["metadata"] or name in self.evicted
        if is_there and not is_told_to_go:
            self.violations += self.dra_node.follow(name, pod, change.at)

    def _note_grants(self, change):
        name, node = change.name, change.pod["spec"].get("nodeName")
        if node and name not in self.bound:
            self.bound[name], self._nodes[name] = self.revision, node
            self.sizes[name] = PodSizes(name, self.jobs[name], change, self.resizes)
            placed, instances, faults = read_placement(self.sizes[name], node, self.devices)
            self.violations += faults
            self._hold(name, placed, instances, change.at)
            if self.dra_node:
                self._note_hand_off(name, node)
        elif node and node != self._nodes[name]:
            self.violations.append(f"wrong grant: {name} changed its node at revision {self.revision}")
        elif node:
            before = self.sizes[name].now.set_aside
            self.violations += self.sizes[name].follow(change)
            if name in self.room.holdings and self.jobs[name].program and self.sizes[name].now.set_aside != before:
                self._resize(name, before, change.at)

    def _note_hand_off(self, name, node):
        uses_dra = any(device.dra for device in self.devices.values() if device.node == node)
        if uses_dra:
            self.on_dra_nodes.add(name)
        self.violations += self.claims.bind(name, self.pods[name], self.jobs[name], uses_dra)

    def _hold(self, name, placed, instances, at):
        job, where = self.jobs[name], f"at revision {self.revision}"
        self.room.hold(name, job, placed, instances)
        self.cuts[name] = {cut(ask, device)[0] for ask, device in placed} - {None}
        self.shares[name] = self.room.holdings[name].cost["share"]
        self._note_team_use(job, at)
        self.violations += guarantee_faults(self.room, name, self.revision)
        self.violations += self._limits.count(name, placed, self.revision)
        if job.gang and self.gangs[job.gang].complete_until < self.horizon(at):
            self.violations.append(f"bound early: {name} {where}, while its gang lacked members")

    def _resize(self, name, before, at):
        """Count a pod by the sizes that are now set aside for it."""
        job, pod, placed = self.jobs[name], self.sizes[name], self.room.holdings[name].placed
        self.room.hold(name, job, resized(placed, pod, "guaranteed_mib"))
        self._note_team_use(job, at)
        after = pod.now.set_aside
        if after[0].guaranteed_mib > before[0].guaranteed_mib or after[0].cores > before[0].cores:
            self.violations += guarantee_faults(self.room, name, self.revision)
        self.violations += self._limits.count(name, resized(placed, pod, "limit_mib"), self.revision)

    def _release(self, name, at):
        job = self.jobs[name]
        self._limits.release(name)
        self.released[name] = self.revision
        self.sizes[name].stop_asking(at)
        self.room.release(name)
        self.claims.release(name)
        self._note_team_use(job, at)
        if job.gang:
            self.vacated_at = at

    def _note_team_use(self, job, at):
        self.team_uses[self.tenancy.team_of(job).name, job.kind].append((at, self.room.team_use(job)))

    def _note_limits_met(self, waiting):
        for job in (self.jobs[name] for name in waiting):
            if job.gang or len(job.asks) > 1:
                continue  # What those would cost is known only roughly.
            for limit in set(self.tenancy.limits_on(job)) - self.limits_met:
                if self.room.place(job, limits=[]) and not self.room.place(job, limits=[limit]):
                    self.limits_met.add(limit)

    def holders(self):
        return set(self.room.holdings)

    def devices_of(self, name):
        """Those of a bound pod's first container, in the order of its grant."""
        return [self.devices.get((self._nodes[name], id)) for id in self.sizes[name].device_ids]

    def could_use(self, name, devices):
        return any(accepts(self.jobs[name], device) for device in devices)

    def unfinished(self):
        """The steps, requests and wishes that are still open, by pod."""
        return {name: found for name in self.room.holdings if (found := self.sizes[name].unfinished())}

    def pending(self):
        return [name for name, pod in self.pods.items() if not pod["spec"].get("nodeName")]

    def refusals(self, outages):
        """The pods that a kubelet failed: those that it failed for want of its plugin in an outage, and all others.

        An outage is the revisions from which, and until which, the agent or the kubelet was restarting.
        """
        away, others = {}, {}
        for name, (revision, why) in self._failed.items():
            overlaps = any(self.bound[name] <= last and first <= revision for first, last in outages)
            overlaps &= name not in self.on_dra_nodes  # Nothing excuses a failure there.
            (away if overlaps and any(text in why for text in NO_PLUGIN) else others)[name] = why
        return away, others
