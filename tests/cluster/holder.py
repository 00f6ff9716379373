"""A pod's program that takes and frees GPU memory on a test's orders, over a socket in the test bed's own network."""

import json
import os
import signal
import socket
import sys
import time
from functools import partial

from tests.cluster.host_python import host_python, host_volumes
from tests.cluster.sandbox import WORK
from tests.helpers import aliquot, eventually, gpu

_WORKED_NS = 1_000_000


class Holder:
    """The test's end. The pod has to be on the host's network."""

    def __init__(self, name):
        self.name = name

    def order(self, *words):
        def connected():
            connection = socket.socket(socket.AF_UNIX)
            if connection.connect_ex(f"\0holder-{self.name}") == 0:
                return connection
            connection.close()
            return None

        with eventually(connected, timeout_s=120) as connection, connection.makefile("rw") as stream:
            print(json.dumps(words), file=stream, flush=True)
            return json.loads(stream.readline())

    def hold(self, mib):
        """Free all, and allocate this much. Return whether it fitted."""
        return self.order("hold", mib)

    def size_mib(self):
        return self.order("size")


def start_holder(cluster, name, device, memory_mib, cores=0, annotations=None, **fields):
    """Run the program in a pod on that GPU, under either hand-off. With no `memory_mib`, it has the whole GPU."""
    limits = gpu(mem=memory_mib, cores=cores) if memory_mib else gpu()
    is_dra = hasattr(cluster, "python")
    python = cluster.python if is_dra else partial(host_python, cluster)
    cluster.create(
        name,
        containers=[python("main", limits, "-m", "tests.cluster.holder", name)],
        volumes=cluster.python_volumes() if is_dra else host_volumes(cluster),
        annotations={"nvidia.com/use-gpuuuid": device["id"], **(annotations or {})},
        **fields,
    )
    return Holder(name)


def resize(cluster, name, *flags, status=0, kubeconfig=None):
    """Run `aliquot resize` on a pod, once Kubernetes knows that it runs."""
    eventually(lambda: cluster.pod(name)["status"]["phase"] == "Running")
    return aliquot(
        "resize", f"pod/{name}", *flags, "--kubeconfig", kubeconfig or WORK / "admin.kubeconfig", status=status
    )


class _Program:
    def __init__(self):
        from tests import cuda

        cuda.start()
        self.cuda = cuda
        self.held = None
        self.started = time.time_ns()

    def hold(self, mib):
        if self.held:
            self.cuda.ok(self.cuda.cu.cuMemFree(self.held))
            self.held = None
        try:
            self.held = self.cuda.allocate(mib) if mib else None
        except MemoryError:
            return False
        return True

    def size(self):
        return self.cuda.ok(self.cuda.cu.cuMemGetInfo())[1] // self.cuda.MIB

    def identity(self):
        return [os.getpid(), self.started]

    def busy_percent(self, seconds):
        burn = self.cuda.burner()
        began = time.monotonic()
        launches = 0
        while time.monotonic() - began < seconds:
            burn(_WORKED_NS)
            launches += 1
        self.cuda.ok(self.cuda.cu.cuCtxSynchronize())
        return launches * _WORKED_NS / 1e7 / (time.monotonic() - began)

    def exit(self):
        signal.alarm(1)


def _serve(name):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(1))
    program = _Program()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0holder-{name}")
        server.listen()
        while True:
            connection, _ = server.accept()
            with connection, connection.makefile("rw") as stream:
                action, *arguments = json.loads(stream.readline())
                print(json.dumps(getattr(program, action)(*arguments)), file=stream, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
