"""The webhook, the scheduler, a node and a Prometheus in miniature, around the controller's own decisions."""

import asyncio
import json
import re
from datetime import UTC, datetime

import jsonpatch
import msgspec
from msgspec.structs import replace

from aliquot.kube.objects.right_sizing import Store
from aliquot.kube.webhook.right_sizing import PublishedCuts
from aliquot.kube.webhook.webhook import _answer
from aliquot.model.device import INVENTORY_ANNOTATION
from aliquot.monitor.advice.prometheus import Series
from aliquot.monitor.advice.rules import Rules
from aliquot.podspec.right_sizing import BOUNDS_ANNOTATION, MODE_ANNOTATION
from aliquot.rightsize.decisions import decide
from aliquot.rightsize.evidence import History
from aliquot.rightsize.members import WatchedPod, view
from tests.helpers import gpu, pod
from tests.kube.scheduler.resizes.resizing import ResizingWorld
from tests.kube.world import node_object

MIB = 2**20
WINDOW_S = 8 * 3600


def node(kind="nvidia", count=4, resizes=True, name="n", **fields):
    made = node_object(name, kind, count, **fields)
    inventory = json.loads(made.metadata.annotations[INVENTORY_ANNOTATION]) | {"resizes": resizes}
    return replace(made, metadata=replace(made.metadata, annotations={INVENTORY_ANNOTATION: json.dumps(inventory)}))


def asker(name="web-0", limits=None, mode="auto", bounds=None, annotations=None, image="v1", namespace="ml"):
    ours = ({MODE_ANNOTATION: mode} if mode else {}) | ({BOUNDS_ANNOTATION: bounds} if bounds else {})
    manifest = pod(limits or gpu(mem=8000, cores=0), name=name, annotations=ours | (annotations or {}))
    manifest["metadata"]["namespace"] = namespace
    manifest["spec"]["containers"][0]["image"] = image
    return manifest


def review(manifest, cuts, reader):
    """Return the pod as the webhook leaves it, and its warnings."""
    request = {"uid": "u", "namespace": manifest["metadata"]["namespace"], "object": manifest}
    answer = asyncio.run(_answer(json.dumps({"request": request}).encode(), reader, None, cuts, with_counters=False))
    assert answer["allowed"], answer
    return jsonpatch.apply_patch(manifest, json.loads(answer.get("patch", "[]"))), answer["warnings"]


class Site(ResizingWorld):
    """Advice needs an hour here. Its GPUs have 16000 MiB."""

    url = "http://prometheus.test"
    least_hours = 1

    def __init__(self, *nodes, model="GPU"):
        super().__init__(*nodes or [node()])
        self.model = model
        self.time = 1_767_225_600
        self.store = Store()
        self.cuts = PublishedCuts(lambda: self.time)
        self.is_prometheus_up = True
        self.busy = {}  # percent, by pod
        self.further_labels = {}  # of its series, by pod
        self.statuses = {}  # of containers, by pod
        self.scraped = []  # (from, until, labels, values)
        self.said = []  # the controller's events
        self.requests = []
        self.last = {}  # each workload's recommendation, by key

    def stamp(self):
        return datetime.fromtimestamp(self.time, UTC).isoformat()

    def start(self, manifest, holds=2000, busy=40):
        name = manifest["metadata"]["name"]
        admitted, self.warnings = review(manifest, self.cuts, self.reader)
        admitted["metadata"]["creationTimestamp"] = self.stamp()
        self.run(admitted)
        self.holds[name] = holds
        self.busy[name] = busy
        return self.size(name)

    def stop(self, name):
        self.delete(name)
        self.deliver()

    def size(self, name="web-0"):
        return self.limits[name][1:]

    def crash(self, name):
        self.time += 1
        self.statuses[name] = [
            {"name": "main", "lastState": {"terminated": {"exitCode": 1, "finishedAt": self.stamp()}}}
        ]

    def wait(self, minutes):
        """Let Prometheus scrape for so long, and then let the controller act."""
        for name, (device, limit_mib, cores) in self.limits.items():
            namespace = self.pods[name].metadata.namespace
            labels = {"UUID": device, "modelName": self.model, "namespace": namespace, "pod": name, "container": "main"}
            labels |= self.further_labels.get(name, {})
            values = {"memory_limit_bytes": limit_mib * MIB, "memory_used_bytes": self.holds[name] * MIB}
            values["compute_used_ratio"] = self.busy[name] / 100
            if cores:
                values["compute_limit_ratio"] = cores / 100
            self.scraped.append((self.time, self.time + 60 * minutes, labels, values))
        self.time += 60 * minutes
        self.act()

    def act(self):
        """Make passes until there is nothing left to write. Each is by a controller that has just started."""
        evidence = History(self, WINDOW_S).read(self.store, self.time) if self.is_prometheus_up else None
        for _ in range(12):
            views = [view(self.watched(each), self.reader) for each in self.pods.values()]
            rules = Rules(self.reader.config, least_hours=self.least_hours)
            decisions = decide(self.store, views, evidence, rules, WINDOW_S, self.time)
            self.store = msgspec.json.decode(msgspec.json.encode(decisions.store), type=Store)
            self.cuts.adopt(self.store)
            self.said += decisions.events
            self.last = {each.workload.key: each for each in decisions.recommendations}
            if not decisions.patches:
                return
            for patch in decisions.patches:
                merged = self.pods[patch.pod.uid].metadata.annotations | patch.annotations
                self.edit(patch.pod.uid, annotations={key: text for key, text in merged.items() if text is not None})
                self.requests += [patch.request] if patch.request else []
            self.settle(4)
        raise AssertionError("the controller doesn't come to rest")

    def audit_limits(self):
        if self.model == "GPU":  # It knows only a GPU's size.
            super().audit_limits()

    def watched(self, stored):
        raw = msgspec.to_builtins(stored)
        raw["status"]["containerStatuses"] = self.statuses.get(stored.metadata.name, [])
        return msgspec.convert(raw, WatchedPod)

    def remove_annotation(self, name, key):
        self.edit(name, annotations={k: v for k, v in self.pods[name].metadata.annotations.items() if k != key})

    def set_image(self, name, image):
        stored = self.pods[name]
        containers = (replace(stored.spec.containers[0], image=image),)
        self._store(replace(stored, spec=replace(stored.spec, containers=containers)))

    def events_of_controller(self):
        return [(event.pod.name, event.reason) for event in self.said]

    def status(self):
        (recommendation,) = self.last.values()
        return recommendation.status

    # As Prometheus

    def select(self, metric):
        return metric

    def between(self, query, start, end, step_s):
        asked = re.search(r"aliquot_slice_(\w+)", query)
        found = []
        for since, until, labels, values in self.scraped if asked else ():
            times = [time for time in range(start, end + 1, step_s) if since < time and time - step_s < until]
            if asked[1] in values and times:
                found.append(Series(labels, [(time, str(values[asked[1]])) for time in times]))
        return found
