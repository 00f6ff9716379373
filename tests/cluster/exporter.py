"""The exporter on the test bed's node, with a service account's files where a pod would have them."""

import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.control_plane import CERT, PORT, kubectl
from tests.cluster.daemon import Daemon
from tests.cluster.worker import NODE
from tests.exporter import Scraper, free_port
from tests.helpers import ALIQUOT

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@contextmanager
def node_exporter(cluster, *flags, account=True, env=None):
    ACCOUNT.mkdir(parents=True, exist_ok=True)
    shutil.copy(CERT, ACCOUNT / "ca.crt")
    (ACCOUNT / "token").write_text(kubectl("create", "token", "-n", "aliquot-system", "aliquot-exporter"))
    variables = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(PORT)} if account else {}
    port = free_port()
    scraper = Scraper(port)
    scraper.daemon = daemon = Daemon(
        f"aliquot-exporter-{port}",
        *(ALIQUOT, "exporter", "-k", "-a", f"127.0.0.1:{port}", "-c", "500", *flags),
        env=cluster.machine.environment({"NODE_NAME": NODE, "HOME": "/nonexistent", **variables, **(env or {})}),
    )
    try:
        yield scraper
    finally:
        status = daemon.stop(signal.SIGTERM)
    assert (status, "Traceback" in daemon.log) == (0, False), daemon.log
