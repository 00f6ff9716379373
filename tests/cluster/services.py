"""What a chart needs that the bare test bed lacks: controllers, the default scheduler, pod addresses and Services."""

import contextlib
import socket
import socketserver
import subprocess
import threading

from tests.cluster.control_plane import CERT, PORT, write_json
from tests.cluster.daemon import Daemon
from tests.cluster.sandbox import WORK

API_ADDRESS = "10.98.0.1"  # of the Service `kubernetes`. It is the sandbox's own, and pods can reach it.
CONTROLLERS = "daemonset,deployment,replicaset,endpointslice,garbagecollector,root-ca-cert-publisher"


def start():
    common = (f"--kubeconfig={WORK}/admin.kubeconfig", "--leader-elect=false", "--secure-port=0")
    Daemon("default-scheduler", "kube-scheduler", *common)
    options = (f"--controllers={CONTROLLERS}", f"--root-ca-file={CERT}", "--kube-api-qps=200")
    Daemon("chart-controllers", "kube-controller-manager", *common, *options)
    addresses = {"type": "host-local", "subnet": "10.97.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
    write_json("cni/bridge.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
    forward(API_ADDRESS, lambda: ("127.0.0.1", PORT))


def serve(admin, namespace, name, port):
    """Does kube-proxy's work for one Service's port 443: only a ready pod gets a connection."""
    slices = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"

    def ready():
        for found in admin.get(f"{slices}?labelSelector=kubernetes.io/service-name={name}")["items"]:
            for endpoint in found["endpoints"] or ():
                if endpoint["conditions"]["ready"]:
                    return endpoint["addresses"][0], next(p["port"] for p in found["ports"] if p["name"] == port)
        raise ConnectionRefusedError

    forward(admin.get(f"/api/v1/namespaces/{namespace}/services/{name}")["spec"]["clusterIP"], ready)


def forward(address, target):
    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(target(), timeout=5) as upstream:
                upstream.settimeout(None)
                threading.Thread(target=copy, args=(self.request, upstream), daemon=True).start()
                copy(upstream, self.request)

    subprocess.run(["ip", "addr", "add", f"{address}/32", "dev", "lo"], check=True)
    server = socketserver.ThreadingTCPServer((address, 443), Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
