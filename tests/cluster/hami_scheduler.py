"""HAMi's real scheduler and webhook, which are one program, for those who have built it."""

import base64
import json
import os
import ssl
import urllib.request

import jsonpatch
import pytest

from tests.cluster.control_plane import CERT, KEY, write_json
from tests.cluster.daemon import Daemon
from tests.cluster.hami import CHIP, GPUS, SCHEDULER_NAME
from tests.cluster.sandbox import WORK
from tests.exporter import free_port
from tests.helpers import container, eventually, pod

PROGRAM = os.environ.get("ALIQUOT_TEST_HAMI")
needs_hami = pytest.mark.skipif(
    not PROGRAM, reason="runs HAMi's scheduler: set ALIQUOT_TEST_HAMI (see docs/testing.md)"
)
KUBECONFIG = WORK / "admin.kubeconfig"

_GPU_NAMES = {
    "resourceCountName": GPUS,
    "resourceMemoryName": "nvidia.com/gpumem",
    "resourceMemoryPercentageName": "nvidia.com/gpumem-percentage",
    "resourceCoreName": "nvidia.com/gpucores",
    "resourcePriorityName": "nvidia.com/priority",
}
_CHIP_NAMES = {"resourceName": CHIP, "resourceMemoryName": f"{CHIP}-memory", "resourceCoreName": f"{CHIP}-core"}
_CHIP = _CHIP_NAMES | {
    "chipName": "910B3",
    "commonWord": "Ascend910B3",
    "memoryAllocatable": 65536,
    "memoryCapacity": 65536,
    "templates": [{"name": "vir05_1c_16g", "memory": 16384}, {"name": "vir10_3c_32g", "memory": 32768}],
}


class DeniedError(Exception):
    pass


class HamiScheduler:
    """Knows GPUs and the 910B3, and listens on loopback. The API server calls a webhook only over TLS."""

    def __init__(self, program, admin, *flags, tls=True, overwrite_env=False, env=None):
        self._admin = admin
        address = f"127.0.0.1:{free_port()}"
        self.url = f"{'https' if tls else 'http'}://{address}"
        trusting = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=CERT))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trusting)
        devices = {
            "nvidia": _GPU_NAMES | {"defaultGPUNum": 1, "overwriteEnv": overwrite_env},
            "vnpus": {"configs": [_CHIP]},
        }
        self._answer_handshakes()
        self.daemon = Daemon(
            "hami-scheduler",
            program,
            f"--http_bind={address}",
            f"--metrics-bind-address=127.0.0.1:{free_port()}",
            *([f"--cert_file={CERT}", f"--key_file={KEY}"] if tls else []),
            f"--scheduler-name={SCHEDULER_NAME}",
            f"--device-config-file={write_json('hami-devices.json', devices)}",
            "--enable-ascend",
            # By default it makes five calls a second.
            "--kube-qps=5000",
            "--kube-burst=10000",
            *flags,
            env={"KUBECONFIG": str(KUBECONFIG), **(env or {})},
        )
        self._wait_until_ready()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.daemon.stop()

    def restart(self):
        self.daemon.stop()
        self._answer_handshakes()
        self.daemon.start()
        self._wait_until_ready()

    def _answer_handshakes(self):
        """As its Ascend plugin does. It won't take up a node's chips while an earlier scheduler's request stands."""
        answer = {"metadata": {"annotations": {"hami.io/node-handshake-Ascend910B3": "Reported_2026.01.01 00:00:00"}}}
        for node in self._admin.get("/api/v1/nodes")["items"]:
            if "hami.io/node-register-Ascend910B3" in node["metadata"].get("annotations", {}):
                self._admin.patch(f"/api/v1/nodes/{node['metadata']['name']}", answer)

    def _wait_until_ready(self):
        eventually(lambda: self._opener.open(f"{self.url}/healthz").status == 200, 120, ignoring=OSError)
        # It reads the nodes every 15 s, and whenever one comes or goes.
        self._admin.post("/api/v1/nodes", {"metadata": {"name": "passing"}, "spec": {"unschedulable": True}})
        self._admin.call("DELETE", "/api/v1/nodes/passing")
        self.filter(pod(containers=[container("plain")]), [])  # It answers once it has read the nodes.

    def _post(self, route, body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/{route}", json.dumps(body).encode(), headers)
        with self._opener.open(request, timeout=300) as reply:
            return json.load(reply)

    def admit(self, manifest):
        """The pod as its webhook leaves it."""
        request = {"uid": "1", "operation": "CREATE", "object": manifest}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
        response = self._post("webhook", review)["response"]
        if not response["allowed"]:
            raise DeniedError(response["status"]["message"])
        patch = base64.b64decode(response["patch"]) if "patch" in response else "[]"
        return jsonpatch.apply_patch(manifest, json.loads(patch))

    def filter(self, stored, nodes):
        """The nodes that it leaves. For a device pod that is one at most, and it writes its record on the pod."""
        reply = self._post("filter", {"Pod": stored, "NodeNames": list(nodes)})
        assert not reply["Error"], reply["Error"]
        return reply["NodeNames"] or []

    def bind(self, stored, node):
        names = stored["metadata"]
        asked = {"PodName": names["name"], "PodNamespace": names["namespace"], "PodUID": names["uid"], "Node": node}
        reply = self._post("bind", asked)
        assert not reply["Error"], reply["Error"]

    def start_kube_scheduler(self, **settings):
        """One that calls this extender without TLS, and has a client as fast as ours."""
        names = [*_GPU_NAMES.values(), *_CHIP_NAMES.values()]
        extender = {
            "urlPrefix": self.url,
            "filterVerb": "filter",
            "bindVerb": "bind",
            "nodeCacheCapable": True,
            "httpTimeout": "30s",
            "managedResources": [{"name": name, "ignoredByScheduler": True} for name in names],
        }
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(KUBECONFIG), "qps": 200, "burst": 400},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": SCHEDULER_NAME}],
            "extenders": [extender],
        }
        path = write_json("hami-kube-scheduler.json", configuration | settings)
        return Daemon("hami-kube-scheduler", "kube-scheduler", f"--config={path}", "--secure-port=0")
