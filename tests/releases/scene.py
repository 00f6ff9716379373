"""What is done alike when a release writes its files and when the tests open them.

Aliquot is run only as a command, so that this works for any release.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import trustme
from prometheus_client.parser import text_string_to_metric_families

from tests.exporter import OPENER, free_port
from tests.helpers import eventually

PROGRAMS = Path(__file__).with_name("programs")
ALIQUOT = [sys.executable, "-m", "aliquot"]
DEVICES = "1xA100-80GB,1xAscend910B3"
BASE_CPU_LEVELS = {"x86_64": "x86-64", "aarch64": "armv8-a"}  # which every such CPU can run
PROJECT_PLACEHOLDER = "@PROJECT@"
PYTHON_PLACEHOLDER = "@PYTHON@"


def run(*command, **options):
    """Returns what the command prints."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def run_workflow(project):
    """Runs programs/workflow.py in that folder, and returns its JSON report."""
    shutil.copy(PROGRAMS / "workflow.py", project)
    (project / "data.txt").write_text("a\nb\nc\n")
    # A task's hash covers Python's version and the installed packages, so that any release reruns it when those
    # change. This is how a project hands over its prepared environment, and it makes them the same everywhere.
    environment = ["the same everywhere", [sys.executable], {}, []]
    variables = os.environ | {"ALIQUOT_FLOW_ENVIRONMENT": json.dumps(environment), "HOSTNAME": "login"}
    variables.pop("ALIQUOT_PROFILE", None)
    command = [*ALIQUOT, "flow", "run", "workflow.py", "--json", "--data", "data.txt"]
    return json.loads(run(*command, cwd=project, env=variables))


def exporter_metrics(variables):
    """The exporter's families, on the simulated machine of these variables, once it has seen a job's use."""
    port = free_port()
    command = [*ALIQUOT, "exporter", "-a", f"127.0.0.1:{port}", "-c", "100", "--hami-legacy-metrics"]
    with running(*command, env=variables):
        return _scrape(port, until=lambda samples: samples.get("aliquot_samples_total", 0) >= 3)


def scheduler_metrics(kubeconfig, folder):
    """The scheduler's families, once it has listed that cluster."""
    certificate = trustme.CA().issue_cert("localhost")
    pem = folder / "webhook.pem"
    certificate.private_key_and_cert_chain_pem.write_to_path(pem)
    port = free_port()
    command = [*ALIQUOT, "scheduler", "--kubeconfig", kubeconfig, "--tls-cert", pem, "--tls-key", pem]
    command += ["--webhook-address", f"127.0.0.1:{free_port()}", "--extender-port", free_port()]
    command += ["--metrics-address", f"127.0.0.1:{port}", "--hami-legacy-metrics"]
    wanted = ("aliquot_scheduler_slices", "aliquot_scheduler_quota_used")
    with running(*command):
        return _scrape(port, until=lambda samples: all(samples.get(name) for name in wanted))


def _scrape(port, until):
    """The facts of each series, from the first scrape in which `until` accepts the series' largest values."""

    def probe():
        with OPENER.open(f"http://127.0.0.1:{port}/metrics", timeout=30) as response:
            lines = response.read().decode().split("\n")
        # Read untyped, since the parser would add _total to a counter's name.
        untyped = "\n".join(line for line in lines if not line.startswith("#"))
        samples = [sample for family in text_string_to_metric_families(untyped) for sample in family.samples]
        labels = {}
        largest = {}
        for sample in samples:
            labels.setdefault(sample.name, set()).update(sample.labels)
            largest[sample.name] = max(sample.value, largest.get(sample.name, 0))
        if not until(largest):
            return None
        return {name: [f"has the label {label}" for label in sorted(own)] for name, own in labels.items()}

    return eventually(probe, ignoring=OSError)


@contextmanager
def cluster(release, folder):
    """Serves a read-only cluster whose annotations are that release's inventory and grants. Yields its kubeconfig."""
    lists = _cluster_objects(release)
    closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            self.send_response(200)
            self.end_headers()
            if "watch=true" in query:
                closing.wait()
                return
            wants_unbound_pods = "spec.nodeName=," in unquote(query)
            items = [] if wants_unbound_pods else lists.get(path, [])
            listed = {"metadata": {"resourceVersion": "1"}, "items": items}
            self.wfile.write(json.dumps(listed).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        kubeconfig = folder / "kubeconfig"
        settings = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "test", "user": {"token": "test"}}],
        }
        kubeconfig.write_text(json.dumps(settings))
        try:
            yield kubeconfig
        finally:
            closing.set()
            server.shutdown()


def _cluster_objects(release):
    node = {
        "metadata": {"name": "node", "annotations": {"aliquot.io/devices": (release / "inventory.json").read_text()}},
        "status": {"allocatable": {"nvidia.com/gpu": "10", "huawei.com/Ascend910B3": "4"}},
    }
    quota = {
        "metadata": {"name": "team", "namespace": "default", "uid": "team"},
        "spec": {"hard": {"limits.nvidia.com/gpumem": "20000"}},
    }
    pods = [
        _pod("on-gpu", "nvidia.com/gpu", (release / "gpu-grant.json").read_text()),
        _pod("on-npu", "huawei.com/Ascend910B3", (release / "npu-grant.json").read_text()),
    ]
    return {"/api/v1/nodes": [node], "/api/v1/pods": pods, "/api/v1/resourcequotas": [quota]}


def _pod(name, resource, grant):
    return {
        "metadata": {
            "name": name,
            "namespace": "default",
            "uid": name,
            "annotations": {"grant.aliquot.io/main": grant},
        },
        "spec": {"nodeName": "node", "containers": [{"name": "main", "resources": {"limits": {resource: "1"}}}]},
        "status": {"phase": "Running"},
    }


def metrics_in_source(tree):
    """The names of the families that are written out in the source. Some are served only beside a kubelet."""
    names = set()
    for path in (tree / "src/aliquot").rglob("*.py"):
        names.update(re.findall(r'Family\(\s*"(\w+)"', path.read_text()))
    return {name: [] for name in names}
