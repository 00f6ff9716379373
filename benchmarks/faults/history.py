"""Feeds the audit every write to a pod, budget or claim, straight from etcd, so that no restart leaves a gap."""

import http.client
import json
import threading
import time
from base64 import b64decode, b64encode
from collections import defaultdict

from benchmarks.faults.audit.replay import Change
from benchmarks.faults.tenants import NAMESPACES
from tests.cluster.sandbox import WORK

# Budgets, pods and claims lie close together in etcd, so one watch has them all in order.
KEYS = {
    "key": b64encode(b"/registry/poddisruptionbudgets/").decode(),
    "range_end": b64encode(b"/registry/resourceclaims0").decode(),
}


def _etcd(path, body):
    connection = http.client.HTTPConnection("127.0.0.1", 2379)
    connection.request("POST", f"/v3/{path}", json.dumps(body))
    return connection.getresponse()


def _name(item, resource="pods"):
    """The object's name, if it is of that resource and in one of the run's namespaces."""
    *_, its_resource, namespace, name = b64decode(item["key"]).decode().split("/")
    return name if its_resource == resource and namespace in ("default", *NAMESPACES) else None


def _stored(item):
    return json.loads(b64decode(item["value"])) if "value" in item else None


def _listing():
    with _etcd("kv/range", KEYS | {"keys_only": True}) as reply:
        return json.load(reply)


def revision():
    with _etcd("kv/range", {"key": KEYS["key"]}) as reply:
        return int(json.load(reply)["header"]["revision"])


class History:
    def __init__(self, audit):
        self.lock = threading.Lock()  # over the audit
        self.binds_at = []
        self.revisions = defaultdict(list)  # by pod
        self._audit = audit
        self._latest = {}
        self._open = True
        stream = _etcd("watch", {"create_request": KEYS | {"start_revision": revision() + 1}})
        threading.Thread(target=self._follow, args=(stream,), daemon=True).start()

    def close(self):
        self._open = False

    def has_seen(self, name):
        with self.lock:
            return name in self.revisions

    def has_gone(self, name):
        with self.lock:
            return name in self.revisions and name not in self._latest

    def is_current(self):
        stored = {_name(item): int(item["mod_revision"]) for item in _listing().get("kvs", ()) if _name(item)}
        with self.lock:
            return stored == self._latest

    def _follow(self, stream):
        with stream, open(WORK / "history.log", "w", buffering=1) as log:
            for line in stream:
                if not self._open:
                    return
                with self.lock:
                    for event in json.loads(line)["result"].get("events", ()):
                        self._record(event["kv"], log)

    def _record(self, item, log):
        if _name(item):
            pod = _stored(item)
            self._record_pod(item, pod)
            print(self._described(item, pod), file=log)
        elif name := _name(item, "resourceclaims"):
            claim = _stored(item)
            self._audit.replay_claim(name, claim)
            print(time.strftime("%X"), item["mod_revision"], "claim", name, claim and claim.get("status"), file=log)
        elif _name(item, "poddisruptionbudgets") and (budget := _stored(item)):
            self._audit.replay_budget(budget)

    def _described(self, item, pod):
        """One line for whoever has to explain a violation."""
        facts = ["deleted"]
        if pod:
            metadata, status = pod["metadata"], pod["status"]
            notes = [text for key, text in metadata.get("annotations", {}).items() if "aliquot.io/" in key]
            reasons = [each["message"] for each in status.get("conditions", ()) if "message" in each]
            state = "terminating" if "deletionTimestamp" in metadata else status["phase"]
            facts = [state, pod["spec"].get("nodeName"), *notes, *reasons]
        if item.get("version") == "1":
            facts = [self._audit.jobs[_name(item)]]
        return " ".join(map(str, [time.strftime("%X"), item["mod_revision"], _name(item), *filter(None, facts)]))

    def _record_pod(self, item, pod):
        change = Change(int(item["mod_revision"]), time.monotonic(), _name(item), int(item.get("version", 0)), pod)
        self._audit.replay(change)
        self.revisions[change.name].append(change.revision)
        if self._audit.bound.get(change.name) == change.revision:
            self.binds_at.append(change.at)
        if pod:
            self._latest[change.name] = change.revision
        else:
            del self._latest[change.name]
