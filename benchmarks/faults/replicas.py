"""Two scheduler replicas in place of the test bed's one, with stand-ins for their kubelet and their Service."""

import contextlib
import select
import signal
import socket
import socketserver
import threading
import urllib.request

import yaml

from tests.cluster.control_plane import CERT, KEY, write_json
from tests.cluster.daemon import Daemon
from tests.cluster.sandbox import WORK
from tests.helpers import ALIQUOT, aliquot

LEASE = "aliquot-system:aliquot-scheduler"
LEASE_PATH = "/apis/coordination.k8s.io/v1/namespaces/aliquot-system/leases/aliquot-scheduler"


class Replica:
    def __init__(self, number, election, settings_file=None):
        self.name = f"replica-{number}"
        self.webhook_port, self._port = 8450 + number, 8490 + number
        self.serving = True  # False while a fault has it killed or frozen
        shared = ("--lease", LEASE, "--extender-port", self._port, "--config", WORK / "devices.json")
        if settings_file:
            shared += ("--config", settings_file)
        manifest = aliquot("manifest", "kube-scheduler", "--kubeconfig", WORK / "admin.kubeconfig", *shared)
        settings = yaml.safe_load(manifest.stdout)
        settings["leaderElection"] |= election
        host = ("unshare", "-u", "sh", "-c", 'hostname "$0" && exec "$@"', self.name)
        self.extender = Daemon(
            f"aliquot-{self.name}",
            *(*host, ALIQUOT, "scheduler", *shared, "--tls-cert", CERT, "--tls-key", KEY),
            *("--webhook-address", f"127.0.0.1:{self.webhook_port}", "--kubeconfig", WORK / "scheduler.kubeconfig"),
        )
        self.kube_scheduler = Daemon(
            f"kube-scheduler-{self.name}",
            *(*host, "kube-scheduler", f"--config={write_json(f'{self.name}.json', settings)}", "--secure-port=0"),
        )
        self.parts = (self.extender, self.kube_scheduler)

    def decides(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError), opener.open(f"http://127.0.0.1:{self._port}/readyz", timeout=5):
            return True
        return False


class Replicas:
    def __init__(self, cluster, election, settings_file=None):
        self._cluster = cluster
        self._lock = threading.Lock()
        self._stop = threading.Event()
        cluster.kube_scheduler.stop()
        cluster.scheduler.stop()
        self.all = [Replica(number, election, settings_file) for number in range(2)]
        self._service = _Service(("127.0.0.1", 8443), self._forward)
        threading.Thread(target=self._service.serve_forever, daemon=True).start()
        threading.Thread(target=self._supervise, daemon=True).start()

    def close(self):
        with self._lock:
            self._stop.set()
        self._service.shutdown()
        self._service.server_close()
        for replica in self.all:
            for part in replica.parts:
                part.stop()
        self._cluster.scheduler.start()
        self._cluster.kube_scheduler.start()
        self._cluster.wait_for_scheduler()

    def check(self):
        with self._lock:
            for replica in self.all:
                status = replica.extender.process.poll() if replica.serving else None
                assert status is None, f"{replica.name} exited with {status}: {replica.extender.log[-2000:]}"

    def lease(self):
        return self._cluster.admin.get(LEASE_PATH)["spec"]

    def holder(self):
        identity = self.lease().get("holderIdentity", "")
        return next((replica for replica in self.all if identity.startswith(f"{replica.name}_")), None)

    def leader(self):
        holder = self.holder()
        return holder if holder and holder.decides() else None

    @contextlib.contextmanager
    def down(self, replica, killed=(), frozen=()):
        with self._lock:
            replica.serving = False
            for part in frozen:
                part.process.send_signal(signal.SIGSTOP)
            for part in killed:
                part.stop()
        try:
            yield
        finally:
            for part in frozen:
                part.process.send_signal(signal.SIGCONT)
            for part in killed:
                part.start()
            replica.serving = True

    def _supervise(self):
        """kube-scheduler exits when it loses its Lease. An extender that exits stays down, and is reported."""
        while not self._stop.wait(0.5):
            with self._lock:
                for replica in self.all:
                    exited = replica.kube_scheduler.process.poll() is not None
                    if exited and replica.serving and not self._stop.is_set():
                        replica.kube_scheduler.start()

    def _forward(self, client, *_):
        for replica in [replica for replica in self.all if replica.serving]:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", replica.webhook_port)) as server:
                other = {client: server, server: client}
                while replica.serving:
                    for source in select.select(list(other), (), (), 0.5)[0]:
                        if not (data := source.recv(65536)):
                            return
                        other[source].sendall(data)
                return


class _Service(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64
