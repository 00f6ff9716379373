"""Stand-ins for HAMi's device plugins and webhook, and the annotations that HAMi leaves on nodes and pods.

The plugins run as: python -m tests.cluster.hami FOLDER RESOURCE=UUID,UUID*SLOTS...
"""

import asyncio
import base64
import json
import ssl
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from aliquot.kube.agent.plugin import Plugin
from aliquot.kube.client.kubelet import MESSAGES

NEXT = "next.json"  # the variables of the one pod in flight, which HAMi finds through its node lock
SCHEDULER_NAME = "hami-scheduler"
GPUS, CHIP = "nvidia.com/gpu", "huawei.com/Ascend910B3"
UNLOCK = {"metadata": {"annotations": {"hami.io/mutex.lock": None}}}  # a plugin's patch of its node, after each pod


def registrations(devices):
    """The annotations through which HAMi's plugins offer these devices."""
    offers = defaultdict(list)
    for device in devices:
        offer = {
            "id": device.id,
            "index": device.index,
            "count": device.slots,
            "devmem": device.memory_mib,
            "numa": device.numa or 0,
            "health": True,
        }
        if device.kind == "nvidia":
            offer |= {"type": f"NVIDIA-{device.model}", "devcore": device.cores, "mode": "hami-core"}
            offers["hami.io/node-nvidia-register"].append(offer)
        else:
            offer |= {"type": device.kind, "devcore": device.ai_cores, "custominfo": {"NetworkID": device.index // 4}}
            offers[f"hami.io/node-register-{device.kind}"].append(offer)
    return {key: json.dumps(listed) for key, listed in offers.items()}


def records(node, slices):
    """What HAMi's scheduler writes on a pod whose one container gets these slices, apart from times and the phase."""
    kind = slices[0].kind
    annotations = {"hami.io/vgpu-node": node}
    if kind == "nvidia":
        word = "vgpu"
        entries = [f"{piece.id},NVIDIA,{piece.memory_mib},{piece.cores}:" for piece in slices]
    else:
        word = kind
        entries = [f"{piece.id},{kind},{piece.memory_mib},0:" for piece in slices]
        vnpus = [{"UUID": piece.id, "temp": piece.template, "memory": piece.memory_mib} for piece in slices]
        vnpus = [{key: value for key, value in vnpu.items() if value} for vnpu in vnpus]
        annotations[f"huawei.com/{kind}"] = json.dumps(vnpus, separators=(",", ":"))
    for key in (f"hami.io/{word}-devices-allocated", f"hami.io/{word}-devices-to-allocate"):
        annotations[key] = "".join(entries) + ";"
    return annotations


class HamiPlugin(Plugin):
    def __init__(self, folder, offer):
        resource, ids = offer.split("=")
        ids, slots = ids.split("*")
        kind = SimpleNamespace(name=f"hami-{resource[:6]}", resources=SimpleNamespace(count=resource))
        super().__init__(kind, Path("/var/lib/kubelet/device-plugins"))
        self.tokens = [f"{id}-{slot}" for id in ids.split(",") for slot in range(int(slots))]
        self.folder = Path(folder)

    async def _allocate(self, request, context):
        variables = json.loads((self.folder / NEXT).read_text())
        answer = {
            "envs": [{"key": name, "value": value} for name, value in variables.items()],
            "mounts": [{"container_path": "/usr/local/vgpu", "host_path": str(self.folder)}],
        }
        return MESSAGES["AllocateResponse"](containers=[answer])


class _Webhook(BaseHTTPRequestHandler):
    """For GPUs and the 910B3."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review["request"]
        spec = request["object"]["spec"]
        if self.server.takes_any_pod or spec["schedulerName"] in ("default-scheduler", SCHEDULER_NAME):
            _mutate(spec, self.server.overwrite_env)
        patch = base64.b64encode(json.dumps([{"op": "add", "path": "/spec", "value": spec}]).encode()).decode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
        body = json.dumps({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


def _mutate(spec, overwrite_env):
    for container in spec["containers"]:
        limits = container["resources"].get("limits", {})
        if GPUS in limits or CHIP in limits:
            spec["schedulerName"] = SCHEDULER_NAME
        if overwrite_env and GPUS not in limits:
            container.setdefault("env", []).append({"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"})
        if limits.keys() == {GPUS}:
            limits["nvidia.com/gpucores"] = "100"


@contextmanager
def webhook_server(cert, key, takes_any_pod=False, overwrite_env=False):
    """Gives its URL. Up to HAMi 2.6 it takes a pod whatever scheduler that names."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Webhook) as server:
        server.takes_any_pod = takes_any_pod
        server.overwrite_env = overwrite_env
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def webhook_registered(admin, name, url, cert):
    """The API server orders webhooks by this name."""
    path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    hook = {
        "name": "vgpu.hami.io",
        "clientConfig": {"url": f"{url}/webhook", "caBundle": base64.b64encode(Path(cert).read_bytes()).decode()},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "admissionReviewVersions": ["v1beta1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
    }
    admin.post(path, {"metadata": {"name": name}, "webhooks": [hook]})
    try:
        yield
    finally:
        admin.call("DELETE", f"{path}/{name}")


async def main(folder, *offers):
    await asyncio.gather(*(HamiPlugin(folder, offer).run() for offer in offers))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
