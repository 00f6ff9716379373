"""Keeps more pods and gangs alive than fit, and stands in for the kubelets that most nodes lack."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from random import Random

from benchmarks.faults import workload
from benchmarks.faults.audit.devices import CLAIM, LIMITS, PLUGIN_ONLY, TEMPLATE, WRITTEN, Job
from benchmarks.faults.audit.replay import ended, is_live
from benchmarks.faults.calls import insist
from benchmarks.faults.workload import AGAIN, FAKE, has_kubelet

LINGER_S = 1  # how long a pod with no kubelet stays, once it is terminating or has ended
GANG_EVERY = 6  # jobs, of those for the nodes with no kubelet
MEMBER_GAP_S = 0.8  # at most, between the members of a gang, so that they come interleaved with other pods
REPLACED_SHARE = 0.5  # of the gangs
# With DRA, the jobs for each pool and kind take these in turn. Their number shares no factor with GANG_EVERY.
DELIVERIES = (LIMITS, TEMPLATE, LIMITS, CLAIM, PLUGIN_ONLY, LIMITS, LIMITS)
_READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


@dataclass
class _Gang:
    job: Job
    to_create: int
    members: list[str] = field(default_factory=list)  # but for one that has been replaced
    created: int = 0


class Churn:
    def __init__(self, cluster, audit, history, programs, size, seed):
        self.created = 0
        self.paused = False
        self.kept = frozenset()  # pods that don't end for now
        self._cluster, self._audit, self._history, self._size, self._seed = cluster, audit, history, size, seed
        self._programs = programs
        devices = Counter((device.pool, device.kind) for device in audit.devices.values())
        self._wanted = {(p, kind): n * size.pods_per_device[p] for (p, kind), n in devices.items()}
        self._drawn = Counter()
        self._alive = {}  # single pod, to its job
        self._writers = set()  # the pods whose written claim or template is still there
        self._gangs = {}  # by name
        self._since = {}  # (pod or gang, stage), to when it was first seen there
        self._calls = {}  # pod or gang, to the call that is being made about it
        self._pool = ThreadPoolExecutor(4)
        self._turn = threading.Lock()
        self._stop = threading.Event()
        self._loop = self._pool.submit(self._run)

    def close(self):
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)

    def is_idle(self):
        with self._turn:
            return not self._calls

    def check(self):
        if self._loop.done():
            self._loop.result()

    def keep_half(self):
        """Pods are short-lived, and without this a new leader would inherit an empty cluster."""
        with self._history.lock:
            holders = [name for name in self._audit.holders() if self._audit.jobs[name].pool == FAKE]
        if len(holders) >= 4:
            self.kept = frozenset(sorted(holders)[::2])
        return self.kept

    def add(self, name, job):
        """Churn one more single pod, unless the churn has paused."""
        with self._turn:
            if not self.paused:
                self._add_single(name, self.delivered_by(job, LIMITS))

    # Calls

    def create(self, name, job):
        self._audit.jobs[name] = job
        manifest = self._cluster.runnable(workload.manifest(name, job))
        if job.program and has_kubelet(job):
            self._programs.add_to(manifest, job)
        if job.program or not has_kubelet(job):
            manifest["spec"]["terminationGracePeriodSeconds"] = workload.LONG_GRACE_S
        posts = [(self._pods_path(name), manifest)]
        if job.delivery in WRITTEN:
            posts.append((workload.written_folder(job), workload.written_manifest(name, job)))
            self._random(name, "order").shuffle(posts)  # A claim may come after its pod.
        for path, body in posts:
            insist(lambda path=path, body=body: self._cluster.admin.post(path, body), settled=(409,))
        if job.delivery in WRITTEN:
            with self._turn:
                self._writers.add(name)

    def delete(self, name):
        self._end([name], "delete" if has_kubelet(self._audit.jobs[name]) else "force")

    def _delete_written(self, name):
        path = f"{workload.written_folder(self._audit.jobs[name])}/{workload.written_name(name)}"
        insist(lambda: self._cluster.admin.call("DELETE", path))

    def _end(self, names, how):
        with self._history.lock:
            self._audit.removed.update(names)
        for name in names:
            if how != "delete":
                self._programs.stop(name)
            if how == "succeed":
                self._set_status(name, {"phase": "Succeeded"})
            else:
                path = f"{self._pods_path(name)}/{name}" + ("?gracePeriodSeconds=0" if how == "force" else "")
                insist(lambda path=path: self._cluster.admin.call("DELETE", path))

    def _start(self, name, pod):
        if self._audit.jobs[name].program:
            self._programs.start(name, pod)
        self._set_status(name, _READY)

    def _set_status(self, name, status):
        """A strategic patch leaves the other conditions as they are."""
        path, patch = f"{self._pods_path(name)}/{name}/status", "application/strategic-merge-patch+json"
        insist(lambda: self._cluster.admin.call("PATCH", path, {"status": status}, patch))

    def _pods_path(self, name):
        return f"/api/v1/namespaces/{self._audit.jobs[name].namespace}/pods"

    # The loop

    def _run(self):
        while not self._stop.wait(0.1):
            with self._turn:
                for name in [name for name, call in self._calls.items() if call.done()]:
                    self._calls.pop(name).result()
                # A member that the history has seen by now is in the copy below, unless it has gone.
                known = [name for name, gang in self._gangs.items() if all(map(self._history.has_seen, gang.members))]
                with self._history.lock:
                    pods = dict(self._audit.pods)
                for name in pods.keys() - self._calls.keys():
                    self._tend(name, pods[name])
                for name in [name for name in self._alive if self._history.has_gone(name)]:
                    del self._alive[name]
                for name in list(filter(self._history.has_gone, self._writers - self._calls.keys())):
                    self._pass_on_written(name)
                if not self.paused:
                    for name in set(known) - self._calls.keys():
                        self._tend_gang(name, self._gangs[name], pods)
                    self._top_up()

    def _random(self, *about):
        """Seeded by name, so a pod is the same in every run, however the timing falls."""
        return Random(" ".join(map(str, (self._seed, *about))))

    def _is_due(self, name, stage, seconds):
        """True once, when a pod or gang has been at a stage for so long."""
        now = time.monotonic()
        if now - self._since.setdefault((name, stage), now) < seconds:
            return False
        self._since[name, stage] = float("inf")
        return True

    def _call(self, name, function, *arguments):
        self._calls[name] = self._pool.submit(function, *arguments)

    def _top_up(self):
        alive = Counter()
        for job in (*self._alive.values(), *(gang.job for gang in self._gangs.values())):
            alive[job.pool, job.kind] += job.size
        for group, wanted in self._wanted.items():
            if alive[group] >= wanted or len(self._calls) >= 16:
                continue
            self._drawn[group] += 1
            name = f"{'-'.join(group).lower()}-{self._drawn[group]}"
            random = self._random(name)
            job = workload.draw(random, *group, self._size.urgent_share)
            job = self.delivered_by(job, DELIVERIES[self._drawn[group] % len(DELIVERIES)])
            if job.pool == FAKE and self._drawn[group] % GANG_EVERY == 1:
                size = random.randint(2, self._size.largest_gang)
                self._gangs[name] = _Gang(workload.as_gang(job, name, size), to_create=size)
            else:
                self._add_single(name, workload.with_program(random, job, self._drawn[group]))

    def delivered_by(self, job, delivery):
        """The job with that delivery, if DRA is enabled and some node can give it that way."""
        if not self._audit.dra_node:
            return job
        wanted = workload.delivered_by(job, delivery)
        return wanted if self._audit.room.nodes_for(wanted) else workload.delivered_by(job, LIMITS)

    def _add_single(self, name, job):
        self._alive[name] = job
        self._call(name, self.create, name, job)
        self.created += 1

    def _pass_on_written(self, name):
        """A written claim serves a second pod as soon as its first has gone, and is then deleted."""
        self._writers.remove(name)
        job = self._audit.jobs[name]
        if job.delivery == CLAIM and not (job.gang or name.endswith(AGAIN) or self.paused):
            self._add_single(name + AGAIN, job)
        else:
            self._call(name, self._delete_written, name)

    def _tend(self, name, pod):
        job = self._audit.jobs[name]
        is_bound, is_running = pod["spec"].get("nodeName"), pod["status"]["phase"] == "Running"
        if ended(pod) or not (has_kubelet(job) or is_live(pod)):
            if self._is_due(name, "leaving", LINGER_S):
                self._call(name, self.delete, name)
        elif (job.guarded or job.program) and is_bound and not (is_running or has_kubelet(job)):
            # A budget guards only the pods that are ready, and only those that run are resized.
            if self._is_due(name, "starting", 0):
                self._call(name, self._start, name, pod)
        elif self.paused or name in self.kept or name not in self._alive:
            return
        elif not is_bound:
            if self._is_due(name, "pending", self._size.patience_s):
                self._call(name, self.delete, name)
        elif is_running or not has_kubelet(job):
            self._end_in_time(name, job, [name])

    def _end_in_time(self, name, job, pods):
        random = self._random(name, "ends")
        if not has_kubelet(job):
            how = random.choice(("delete", "force", "succeed"))
        elif name in self._audit.on_dra_nodes and not job.program and random.random() < self._size.forced_share:
            how = "force"  # Its room is given away while its containers still run, so it must hold no memory.
        else:
            how = "delete"
        if self._is_due(name, "bound", random.uniform(*self._size.life_s[job.pool])):
            self._call(name, self._end, pods, how)

    def _tend_gang(self, name, gang, pods):
        """A gang that is bound or evicted in part is left as it is, for the next quiet point to find."""
        live = [member for member in gang.members if is_live(pods.get(member))]
        waiting = [member for member in live if not pods[member]["spec"].get("nodeName")]
        has_replaced = gang.created > gang.job.size
        if gang.to_create:
            self._add_member(name, gang)
        elif not live:
            del self._gangs[name]
        elif self.kept.intersection(live):
            return
        elif any(member in self._audit.evicted for member in gang.members):
            if waiting and self._is_due(name, "evicted", self._size.patience_s):
                self._call(name, self._end, waiting, "force")
        elif len(live) < gang.job.size:  # A quiet point has withdrawn the others.
            self._call(name, self._end, live, "force")
        elif waiting:
            if (has_replaced or waiting == live) and self._is_due(name, gang.created, self._size.patience_s):
                self._call(name, self._end, live, "force")
        elif not has_replaced and self._random(name, "replaces").random() < REPLACED_SHARE:
            self._replace_member(name, gang)
        else:
            self._end_in_time(name, gang.job, live)

    def _add_member(self, name, gang):
        member = f"{name}-{gang.created}"
        if self._is_due(member, "awaited", self._random(member, "comes").uniform(0, MEMBER_GAP_S)):
            gang.members.append(member)
            gang.created += 1
            gang.to_create -= 1
            self._call(name, self.create, member, gang.job)
            self.created += 1

    def _replace_member(self, name, gang):
        random = self._random(name, "loses")
        if self._is_due(name, "whole", random.uniform(0, 2)):
            member = gang.members.pop(random.randrange(len(gang.members)))
            gang.to_create = 1
            self._call(name, self._end, [member], random.choice(("delete", "force")))
