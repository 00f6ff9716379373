"""A stand-in for the DRA driver of a network card, which kube-scheduler allocates. `running` starts it."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc

from aliquot.kube.client.kubelet import MESSAGES
from tests.cluster.dra import DRA_NODE, RESOURCE_API
from tests.helpers import ROOT, eventually

NAME = "nic.example.com"  # of the driver, and of its DeviceClass
CARD = "card-0"
_KIND = f"{NAME}/card"
_CDI_FILE = Path(f"/run/cdi/{NAME}.json")
_REGISTRATION = Path(f"/var/lib/kubelet/plugins_registry/{NAME}-reg.sock")
_ENDPOINT = Path(f"/var/lib/kubelet/plugins/{NAME}.sock")


@contextmanager
def running(dra):
    """On the DRA node, with one card, which a container finds as the variable NIC."""
    daemon = dra.worker.daemon("nic-driver", sys.executable, "-m", __name__, env={"PYTHONPATH": str(ROOT)})
    # The kubelet deletes the slices of a driver that it doesn't know.
    eventually(lambda: "registered" in daemon.log)
    pool = {"name": DRA_NODE, "generation": 1, "resourceSliceCount": 1}
    specs = {
        "deviceclasses": {"selectors": [{"cel": {"expression": f"device.driver == '{NAME}'"}}]},
        "resourceslices": {"driver": NAME, "nodeName": DRA_NODE, "pool": pool, "devices": [{"name": CARD}]},
    }
    for kind, spec in specs.items():
        dra.admin.post(f"{RESOURCE_API}/{kind}", {"metadata": {"name": NAME}, "spec": spec})
    try:
        yield
    finally:
        dra.clean()  # Its pods can't end without it.
        for kind in specs:
            dra.admin.call("DELETE", f"{RESOURCE_API}/{kind}/{NAME}")
        daemon.stop()
        for path in (_CDI_FILE, _REGISTRATION, _ENDPOINT):
            dra.worker.path(path).unlink(missing_ok=True)


def _info(_):
    return MESSAGES["PluginInfo"](type="DRAPlugin", name=NAME, endpoint=str(_ENDPOINT), versions=["v1.DRAPlugin"])


def _notified(request):
    status = MESSAGES["RegistrationStatus"].FromString(request)
    print("registered" if status.is_registered else status.error, flush=True)
    return MESSAGES["Empty"]()


def _uids(request):
    return [claim.uid for claim in MESSAGES["ClaimsRequest"].FromString(request).claims]


def _prepare(request):
    card = MESSAGES["PreparedDevice"](pool="cards", device=CARD, cdi_ids=[f"{_KIND}={CARD}"])
    outcome = MESSAGES["PrepareOutcome"](devices=[card])
    return MESSAGES["PrepareResponse"](claims=dict.fromkeys(_uids(request), outcome))


def _unprepare(request):
    return MESSAGES["UnprepareResponse"](claims=dict.fromkeys(_uids(request), MESSAGES["UnprepareOutcome"]()))


def _serve(socket, service, methods):
    def handler(method):
        return grpc.unary_unary_rpc_method_handler(lambda request, _: method(request).SerializeToString())

    handlers = {name: handler(method) for name, method in methods.items()}
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"unix://{socket}")
    server.start()
    return server


def main():
    card = {"name": CARD, "containerEdits": {"env": [f"NIC={CARD}"]}}
    _CDI_FILE.write_text(json.dumps({"cdiVersion": "0.5.0", "kind": _KIND, "devices": [card]}))
    claims = {"NodePrepareResources": _prepare, "NodeUnprepareResources": _unprepare}
    registration = {"GetInfo": _info, "NotifyRegistrationStatus": _notified}
    servers = [
        _serve(_ENDPOINT, "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin", claims),
        _serve(_REGISTRATION, "pluginregistration.Registration", registration),
    ]
    servers[0].wait_for_termination()


if __name__ == "__main__":
    main()
