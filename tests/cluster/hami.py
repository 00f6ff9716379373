"""Stand-ins for HAMi's device plugins and webhook, which leave what HAMi's leave.

The plugins run as: python -m tests.cluster.hami FOLDER RESOURCE=UUID,UUID*SLOTS...
"""

import asyncio
import base64
import json
import ssl
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from aliquot.kube.agent.plugin import Plugin
from aliquot.kube.client.kubelet import MESSAGES

NEXT = "next.json"  # the variables of the one pod in flight, which HAMi finds through its node lock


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
    """As up to HAMi 2.6, which takes a device pod whatever scheduler it names, and with overwriteEnv."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        spec = request["object"]["spec"]
        for container in spec["containers"]:
            if "nvidia.com/gpu" in container["resources"].get("limits", {}):
                spec["schedulerName"] = "hami-scheduler"
            else:
                container.setdefault("env", []).append({"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"})
        patch = base64.b64encode(json.dumps([{"op": "add", "path": "/spec", "value": spec}]).encode()).decode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
        self.server.calls.append(request["uid"])
        body = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@contextmanager
def webhook(admin, name, cert, key):
    """Registered under this name, by which the API server orders webhooks. Gives the calls so far."""
    path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Webhook) as server:
        server.calls = []
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = {"url": f"https://127.0.0.1:{server.server_port}/webhook"}
        hook = {
            "name": "vgpu.hami.io",
            "clientConfig": address | {"caBundle": base64.b64encode(Path(cert).read_bytes()).decode()},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
        }
        admin.post(path, {"metadata": {"name": name}, "webhooks": [hook]})
        try:
            yield server.calls
        finally:
            admin.call("DELETE", f"{path}/{name}")
            server.shutdown()


async def main(folder, *offers):
    await asyncio.gather(*(HamiPlugin(folder, offer).run() for offer in offers))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
