"""Judges a history of pods. It imports nothing of Aliquot's, so that a mistake there can't hide itself here."""

import json
from collections import defaultdict
from itertools import combinations, product
from typing import NamedTuple


class Use(NamedTuple):
    slots: int = 0
    memory_mib: int = 0
    cores: int = 0  # percent of a GPU, or AI cores
    ai_cpus: int = 0


# Written out from HAMi 2.10's device configuration and the cards' sizes. Templates are smallest first.
CAPACITY = {
    "A10": Use(10, 24576, 100),
    "A100": Use(10, 81920, 100),
    "Ascend910B2": Use(8, 65536, 24, 6),
    "Ascend910B3": Use(4, 65536, 20, 7),
    "Ascend310P": Use(7, 21527, 8, 7),
}
TEMPLATES = {
    "Ascend910B2": {
        "vir03_1c_8g": Use(1, 8192, 3, 1),
        "vir06_1c_16g": Use(1, 16384, 6, 1),
        "vir12_3c_32g": Use(1, 32768, 12, 3),
    },
    "Ascend910B3": {"vir05_1c_16g": Use(1, 16384, 5, 1), "vir10_3c_32g": Use(1, 32768, 10, 3)},
    "Ascend310P": {"vir01": Use(1, 3072, 1, 1), "vir02": Use(1, 6144, 2, 2), "vir04": Use(1, 12288, 4, 4)},
}
# What a kubelet says of any plugin that is not registered, or that dies during its call.
NO_PLUGIN = ("no healthy devices present", "unregistered device", "unknown Device Plugin", "code = Unavailable")


class Device(NamedTuple):
    id: str
    node: str
    pool: str
    model: str

    @property
    def kind(self):
        return self.model if self.model in TEMPLATES else "nvidia"


class Ask(NamedTuple):
    """One container's request, as its author wrote it. No memory means whole devices."""

    kind: str
    count: int = 1
    memory_mib: int = 0
    cores: int = 0
    percentage: int = 0
    container: str = "main"
    init: bool = False


class Job(NamedTuple):
    pool: str
    asks: tuple[Ask, ...]
    only: str | None = None  # the one device that it accepts
    urgent: bool = False


class Change(NamedTuple):
    revision: int
    name: str
    version: int  # counts this pod's writes from 1
    pod: dict | None  # None once deleted


def total(uses):
    return Use(*map(sum, zip(*uses, strict=True)))


def within(use, device):
    return all(used <= most for used, most in zip(use, CAPACITY[device.model], strict=True))


def cut(ask, device):
    """The template that a request calls for on a device, and what it takes of the device."""
    whole = CAPACITY[device.model]
    if device.kind == "nvidia":
        memory_mib = ask.memory_mib or whole.memory_mib * ask.percentage // 100
        return None, Use(1, memory_mib, ask.cores) if memory_mib else whole
    covering = (item for item in TEMPLATES[device.model].items() if 0 < ask.memory_mib <= item[1].memory_mib)
    return next(covering, (None, whole))


def charge(placed):
    """On each device, the larger of the containers' sum and of each init container. Takes (ask, device) pairs."""
    charged = {}
    for device in {device for _, device in placed}:
        here = [(ask.init, cut(ask, device)[1]) for ask, other in placed if other == device]
        phases = [total(use for init, use in here if not init), *(use for init, use in here if init)]
        charged[device] = Use(*map(max, zip(*phases, strict=True)))
    return charged


def admits(device, held, more):
    """Whether a device is sure to have room for more, beside the uses that it holds."""
    if not within(total([*held, more]), device):
        return False
    if device.kind == "nvidia":
        return total(held).cores < 100 and not (held and more.cores == 100)
    if device.model == "Ascend310P" and more.cores > 1:
        # Cores come in four groups of two, and nobody is told which one-core vNPUs share a group.
        return sum((use.cores + 1) // 2 for use in [*held, more]) <= 4
    return True


def ended(pod):
    return pod["status"].get("phase") in ("Succeeded", "Failed")


class Audit:
    def __init__(self, devices, jobs):
        self.devices = {device.id: device for device in devices}
        self.jobs = jobs  # by pod name
        self.pods = {}
        self.violations = []
        self.versions = 0
        self.bound = {}  # pod, to the revision that bound it
        self.evicted = set()
        self._ran = set()
        self._failed = {}
        self._held = defaultdict(dict)  # device, to pod, to use
        self._grants = {}
        self._version = {}
        self._revision = 0

    def replay(self, change):
        name, pod = change.name, change.pod
        if change.revision <= self._revision or (pod and change.version != self._version.get(name, 0) + 1):
            self.violations.append(f"gap: the history skips or repeats before revision {change.revision} of {name}")
        self.versions += 1
        self._revision, self._version[name] = change.revision, change.version
        if pod is None:
            self.pods.pop(name, None)
        else:
            self.pods[name] = pod
            self._note(name, pod)
        if pod is None or ended(pod):
            for holders in self._held.values():
                holders.pop(name, None)

    def _note(self, name, pod):
        status, node = pod["status"], pod["spec"].get("nodeName")
        if status.get("phase") == "Running":
            self._ran.add(name)
        if status.get("phase") == "Failed" and status.get("reason"):
            when = "while running" if name in self._ran else "before it ran"
            self._failed.setdefault(name, (self._revision, f"{when}, {status['reason']}: {status.get('message')}"))
        if any(condition["type"] == "DisruptionTarget" for condition in status.get("conditions", ())):
            self.evicted.add(name)
        annotations = pod["metadata"].get("annotations", {})
        grants = {key: text for key, text in annotations.items() if key.startswith("grant.aliquot.io/")}
        if node and name not in self.bound:
            self.bound[name], self._grants[name] = self._revision, (node, grants)
            self._hold(name, node, grants)
        elif node and self._grants[name] != (node, grants):
            self.violations.append(f"wrong grant: that of {name} changed at revision {self._revision}")

    def _hold(self, name, node, grants):
        job, placed = self.jobs[name], []
        for ask in job.asks:
            pieces = json.loads(grants.get(f"grant.aliquot.io/{ask.container}", '{"devices": []}'))["devices"]
            devices = {self.devices[piece["id"]] for piece in pieces if self._answers(piece, job, ask, node)}
            if not len(pieces) == len(devices) == ask.count:
                self.violations.append(f"wrong grant: {name} on {node} asked for {ask} and got {pieces}")
            placed += [(ask, device) for device in devices]
        for device, use in charge(placed).items():
            holders = self._held[device]
            holders[name] = use
            if not within(total(holders.values()), device):
                self.violations.append(f"overcommitted: {device.id} at revision {self._revision}, by {holders}")

    def _answers(self, piece, job, ask, node):
        device = self.devices.get(piece["id"])
        if device is None or (device.node, device.kind) != (node, ask.kind) or job.only not in (None, device.id):
            return False
        template, use = cut(ask, device)
        if device.kind == "nvidia" and piece.get("cores", 0) != use.cores:
            return False
        return (piece.get("template"), piece["memory_mib"]) == (template, use.memory_mib)

    def holders(self):
        return {name for holders in self._held.values() for name in holders}

    def pending(self):
        return [name for name, pod in self.pods.items() if not pod["spec"].get("nodeName")]

    def stranded(self):
        """The pending pods that fit, each with a node that has room."""
        nodes = {name: self._room_for(self.jobs[name]) for name in self.pending()}
        return {name: node for name, node in nodes.items() if node}

    def _room_for(self, job):
        nodes = defaultdict(list)
        for device in self.devices.values():
            if device.pool == job.pool and job.only in (None, device.id):
                nodes[device.node].append(device)
        for node, devices in nodes.items():
            ways = []
            for ask in job.asks:
                candidates = [(ask, d) for d in devices if d.kind == ask.kind and self._admits(d, ask)]
                ways.append(combinations(candidates, ask.count))
            for way in product(*ways):
                charged = charge([pair for pairs in way for pair in pairs])
                if all(admits(device, self._uses(device), use) for device, use in charged.items()):
                    return node
        return None

    def _uses(self, device):
        return list(self._held[device].values())

    def _admits(self, device, ask):
        return admits(device, self._uses(device), cut(ask, device)[1])

    def fillers(self):
        """Jobs that take all that should be free. One that stays pending has met a leak."""
        for device in self.devices.values():
            held, whole = self._uses(device), CAPACITY[device.model]
            used = total(held)
            if not held:
                asks = [Ask(device.kind)]
            elif device.kind == "nvidia":
                rest_mib = whole.memory_mib - used.memory_mib
                # All 100 cores are given only on an idle GPU.
                asks = [Ask("nvidia", 1, rest_mib, min(99, 100 - used.cores))] if rest_mib > 0 else []
            else:
                asks = [Ask(device.kind, 1, use.memory_mib) for use in reversed(TEMPLATES[device.model].values())]
            for ask in asks:
                _, use = cut(ask, device)
                while admits(device, held, use):
                    held.append(use)
                    yield Job(device.pool, (ask,), device.id)

    def refusals(self, outages):
        """The pods that a kubelet failed: those that it failed for want of its plugin in an outage, and all others.

        An outage is the revisions from which, and until which, the agent or the kubelet was restarting.
        """
        away, others = {}, {}
        for name, (revision, why) in self._failed.items():
            overlaps = any(self.bound[name] <= last and first <= revision for first, last in outages)
            (away if overlaps and any(text in why for text in NO_PLUGIN) else others)[name] = why
        return away, others
