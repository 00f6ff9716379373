"""A real etcd and API server, and a small client for them."""

import http.client
import json
import ssl
import subprocess

from tests.cluster.daemon import Daemon
from tests.cluster.sandbox import NODE_IP, WORK
from tests.helpers import eventually

PORT = 6443
CERT, KEY, AUDIT_LOG = WORK / "tls.crt", WORK / "tls.key", WORK / "audit.log"


class RefusedError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


class Client:
    def __init__(self, token):
        self.token = token
        self.warnings = []
        self.tls = ssl.create_default_context(cafile=CERT)

    def call(self, method, path, body=None, content_type="application/json"):
        connection = http.client.HTTPSConnection("127.0.0.1", PORT, context=self.tls, timeout=60)
        try:
            headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        self.warnings = response.headers.get_all("Warning") or []
        reply = json.loads(text) if response.headers.get_content_type() == "application/json" else text
        if response.status >= 300:
            raise RefusedError(response.status, reply["message"] if isinstance(reply, dict) else reply)
        return reply

    def get(self, path):
        return self.call("GET", path)

    def post(self, path, body):
        return self.call("POST", path, body)

    def patch(self, path, body):
        return self.call("PATCH", path, body, "application/merge-patch+json")


def write_json(name, value):
    (WORK / name).write_text(json.dumps(value))
    return WORK / name


def kubeconfig(name, token, server=f"https://127.0.0.1:{PORT}"):
    return write_json(
        f"{name}.kubeconfig",
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": str(CERT)}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        },
    )


def kubectl(*arguments, stdin=None):
    command = ["kubectl", "--kubeconfig", WORK / "admin.kubeconfig", "--cache-dir", WORK / "kubectl", *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def start(stores_json=False):
    """Returns an administrator's client. The token "user" belongs to someone with no rights yet.

    JSON in etcd is slower than the default, and is for those who read objects from there.
    """
    subprocess.run(
        f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=testbed -keyout {KEY} -out {CERT} "
        f"-addext subjectAltName=IP:127.0.0.1,IP:{NODE_IP},IP:10.98.0.1".split(),
        check=True,
        capture_output=True,
    )
    (WORK / "tokens.csv").write_text("admin,admin,1,system:masters\nuser,user,2\n")
    writes = {
        "level": "Metadata",
        "userGroups": ["system:serviceaccounts"],
        "verbs": ["create", "update", "patch", "delete"],
    }
    audit = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseComplete"], "rules": [writes]}
    etcd = "http://127.0.0.1:2379"
    Daemon(
        "etcd",
        "etcd",
        f"--data-dir={WORK}/etcd",
        f"--listen-client-urls={etcd}",
        f"--advertise-client-urls={etcd}",
        "--listen-peer-urls=http://127.0.0.1:2380",
    )
    Daemon(
        "kube-apiserver",
        "kube-apiserver",
        f"--etcd-servers={etcd}",
        *(["--storage-media-type=application/json"] if stores_json else []),
        "--bind-address=127.0.0.1",
        f"--advertise-address={NODE_IP}",
        f"--tls-cert-file={CERT}",
        f"--tls-private-key-file={KEY}",
        f"--token-auth-file={WORK}/tokens.csv",
        "--authorization-mode=RBAC",
        f"--service-account-key-file={KEY}",
        f"--service-account-signing-key-file={KEY}",
        "--service-account-issuer=testbed",
        "--service-cluster-ip-range=10.98.0.0/24",
        "--endpoint-reconciler-type=none",
        "--delete-collection-workers=8",
        "--allow-privileged",
        "--kubelet-preferred-address-types=InternalIP",
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        f"--audit-policy-file={write_json('audit.json', audit)}",
        f"--audit-log-path={AUDIT_LOG}",
    )
    admin = Client("admin")
    kubeconfig("admin", "admin")
    eventually(lambda: admin.get("/readyz") == "ok", timeout_s=120, ignoring=(OSError, RefusedError))
    return admin


def writes_by(account):
    """Every write that one of our service accounts has sent, as (verb, path)."""
    events = map(json.loads, AUDIT_LOG.read_text().splitlines())
    return [
        (e["verb"], e["requestURI"].partition("?")[0]) for e in events if e["user"]["username"].endswith(f":{account}")
    ]
