"""A World with versions on its pods, and a node whose agent and limiters keep their own account of each limit."""

import json
from collections import Counter

from msgspec.structs import replace

from aliquot.kube.objects import resizes
from aliquot.kube.objects.resizes import Record, Report, Request, Wish
from aliquot.model.device import INVENTORY_ANNOTATION
from aliquot.model.resize import Refusal
from aliquot.podspec.elastic import CEILING_ANNOTATION
from aliquot.support.errors import InputError
from tests.helpers import gpu, pod
from tests.kube.world import CAPACITY, World, node_object


def able_node(name="n", kind="nvidia", count=1, **fields):
    node = node_object(name, kind, count, **fields)
    inventory = json.loads(node.metadata.annotations[INVENTORY_ANNOTATION]) | {"resizes": True}
    return replace(node, metadata=replace(node.metadata, annotations={INVENTORY_ANNOTATION: json.dumps(inventory)}))


def sliced(name, memory_mib, cores=0, ceiling=None, annotations=None, **spec):
    elastic = {CEILING_ANNOTATION: str(ceiling)} if ceiling else {}
    return pod(gpu(mem=memory_mib, cores=cores), name=name, annotations=elastic | (annotations or {}), **spec)


class ResizingWorld(World):
    """Each pod has one container, main, on one device."""

    def __init__(self, *nodes, **options):
        self.version = 0
        self.limits = {}  # by pod: the device that it is on, and its limiter's MiB and percent
        self.holds = Counter()  # MiB, by pod
        self.in_flight = []  # the scheduler's writes that have yet to reach the API server
        self.evicted = []
        self.told = []
        self.silent = set()  # the pods about which the agent does nothing
        self.older = set()  # the pods whose limiter can't change its limits
        super().__init__(*nodes or [able_node()], **options)

    def _store(self, stored):
        self.version += 1
        return super()._store(replace(stored, metadata=replace(stored.metadata, resource_version=str(self.version))))

    def annotate(self, name, annotations):
        self.edit(name, annotations=self.pods[name].metadata.annotations | annotations)

    def read(self, kind, name):
        return resizes.read(kind, self.pods[name].metadata.annotations)

    def grant(self, name):
        return json.loads(self.pods[name].metadata.annotations["grant.aliquot.io/main"])["devices"][0]

    def delete(self, uid):
        super().delete(uid)
        self.limits.pop(uid, None)
        self.holds.pop(uid, None)

    # kube-scheduler, and the binder

    def start_bind(self, manifest):
        """Create and place a pod. Return whether it has room, which may still be lent."""
        created = self.create(manifest)
        self.deliver()
        nodes = self.filter(created).nodes
        if nodes:
            self.cycle.begin_bind(created, nodes[0], self.tick())
        return bool(nodes)

    def finish_bind(self, name):
        allocation = self.cache.assumed_pod(name).allocation
        if not self.cache.resizer.loans.is_clear(allocation):
            self.cache.resizer.recall.look_at(allocation.node)
            return False
        if self.apply_binding(name, allocation):
            granted = self.grant(name)
            self.limits[name] = (granted["id"], granted["memory_mib"], granted["cores"])
        return True

    def run(self, manifest):
        """Start a pod, and return its device."""
        name = manifest["metadata"]["name"]
        if not self.start_bind(manifest):
            raise InputError(f"no room for {name}")
        if not self.finish_bind(name):
            self.settle()
            assert self.finish_bind(name)
        self.deliver()
        return self.limits[name][0]

    # Users

    def ask(self, name, memory_mib=None, cores=None, **fields):
        self.annotate(name, resizes.written(Request(1, f"r{self.version}", "", memory_mib, cores, **fields)))

    def resize(self, name, memory_mib=None, cores=None):
        """Return the refusal, if there is one."""
        self.ask(name, memory_mib, cores)
        self.settle()
        answer = self.read(Record, name).answer
        assert answer.request == self.read(Request, name).id
        return answer.refusal

    def wish(self, name, limit_mib):
        last = self.read(Wish, name)
        self.annotate(name, resizes.written(Wish(1, last.number + 1 if last else 1, "main", (limit_mib,))))

    def allocate(self, name, total_mib):
        """Have the program hold this much, asking for more if it must. Return whether it could."""
        if total_mib > self.limits[name][1]:
            self.wish(name, total_mib)
            self.settle()
            assert self.read(Record, name).wish == self.read(Wish, name).number
        fits = total_mib <= self.limits[name][1]
        if fits:
            self.holds[name] = total_mib
        return fits

    # The keeper, the API server and the agent

    def decide(self):
        resizer = self.cache.resizer
        self.evicted += [victim.uid for victim in resizer.recall.victims(self.tick())]
        self.in_flight += resizer.next_writes(self.tick())
        self.told += resizer.take_events()

    def land(self, write):
        current = self.pods.get(write.pod.uid)
        if current and current.metadata.resource_version == write.pod.resource_version:
            self.annotate(write.pod.uid, write.annotations)
            self.told += [write.event] if write.event else []

    def carry_out(self, name, reports=True):
        """With no report, the agent is killed just after it has changed the limits."""
        record, report = self.read(Record, name), self.read(Report, name)
        if not record or not record.step or (report and report.step == record.step.number) or name in self.silent:
            return
        step = record.step
        device, limit_mib, _ = self.limits[name]
        wanted_mib = step.slices[0].memory_mib
        if step.yielding:
            wanted_mib = min(limit_mib, max(wanted_mib, self.holds[name]))
        report = Report(1, step.number, refusal=Refusal("holds-more", f"it holds {self.holds[name]} MiB."))
        if name in self.older:
            report = Report(1, step.number, refusal=Refusal("impossible", "its limiter is too old."))
        elif self.holds[name] <= wanted_mib:
            self.limits[name] = (device, wanted_mib, step.slices[0].cores)
            report = Report(1, step.number, (wanted_mib,))
        if reports:
            self.annotate(name, resizes.written(report))

    def settle(self, rounds=8):
        for _ in range(rounds):
            self.deliver()
            self.decide()
            while self.in_flight:
                self.land(self.in_flight.pop(0))
            for name in self.limits:
                self.carry_out(name)
            self.audit_limits()
        self.deliver()

    def fail_over(self):
        """Start a new leader, which changes the pods that its predecessor could be giving room."""
        self.restart()
        for uid in self.cache.resizer.may_grow():
            self.edit(uid)
        self.deliver()

    def reasons(self):
        return [event.reason for event in self.told]

    def audit_limits(self):
        used = {}
        for device, memory_mib, cores in self.limits.values():
            used.setdefault(device, Counter()).update(memory_mib=memory_mib, compute=cores)
        for device, amounts in used.items():
            assert amounts <= CAPACITY["nvidia"], (device, self.limits)
