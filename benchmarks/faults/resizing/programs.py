"""Runs the pods' programs under the real limiter, gives them orders, and shows the audit their limits.

On a node with no kubelet, each is a process on a simulated machine of that node's own.
"""

import json
import os
import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aliquot.kube.agent.counters import create_counters
from aliquot.sim import Machine
from aliquot.sim.gpus import gpu_uuid
from aliquot.sim.models import GPU_MODELS
from aliquot.support.native import COUNTERS_FILE, GRANT_FILE, LIMITER, NATIVE_DIR, POD_LIMITER_DIR
from benchmarks.faults.audit.in_force import Allocation, read_limits
from benchmarks.faults.history import revision
from benchmarks.faults.resizing import program
from benchmarks.faults.workload import FAKE
from tests.cluster.dra import DRA_NODE
from tests.cluster.host_python import host_python, host_volumes
from tests.cluster.sandbox import WORK

_SIMULATED_AS = {"A100": "A100-80GB", "A10": "A30"}  # cards with as much memory as the nodes offer
_LOOK_S = 0.02  # between looks at the limits


@dataclass
class _Link:
    connection: socket.socket
    counters: int  # a descriptor
    order: tuple | None = None  # the MiB that it is trying to hold, and the revision before it was told to
    held_mib: int = 0  # as of the last order that it carried out


class Programs:
    def __init__(self, run, devices):
        self.folder = Path(tempfile.mkdtemp(prefix="programs-", dir=WORK))
        self._run, self._audit = run, run.audit
        gpus = Counter((each.node, each.model) for each in devices if each.pool == FAKE and each.kind == "nvidia")
        self._machines = {node: _machine(self.folder / node, model, count) for (node, model), count in gpus.items()}
        self._processes = {}  # by pod, or None for one that may no longer start
        self._links = {}  # by pod
        self._turn = threading.Lock()
        self._server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._server.bind(program.ADDRESS)
        self._server.listen(256)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._server, selectors.EVENT_READ)
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(1)
        self._loop = self._pool.submit(self._serve)

    def close(self):
        self._stop.set()
        self._pool.shutdown()
        for name in list(self._processes):
            self.stop(name)
        for name in list(self._links):
            self._drop(name)
        self._selector.close()
        self._server.close()
        shutil.rmtree(self.folder)

    def check(self):
        if self._loop.done():
            self._loop.result()

    # Starting and stopping

    def add_to(self, manifest, job):
        """Have the first container of a pod for a real kubelet run the program."""
        cluster, dra, spec = self._run.cluster, self._run.dra, manifest["spec"]
        arguments = ("-S", program.__file__, manifest["metadata"]["name"], str(POD_LIMITER_DIR / COUNTERS_FILE))
        if job.pool == DRA_NODE:
            python, spec["volumes"] = dra.python("", {}, *arguments), dra.python_volumes()
        else:
            python, spec["volumes"] = host_python(cluster, "", {}, *arguments), host_volumes(cluster)
        spec["containers"][0] |= {key: python[key] for key in ("command", "env", "volumeMounts") if key in python}

    def start(self, name, pod):
        """Do what a kubelet and a device plugin would for a pod that has just been bound."""
        machine, uuids = self._machines[pod["spec"]["nodeName"]]
        holder = self._audit.jobs[name].asks[0].container
        grant = json.loads(pod["metadata"]["annotations"][f"grant.aliquot.io/{holder}"])
        for piece in grant["devices"]:
            piece["id"] = uuids[piece["index"]]
        folder = self.folder / name / holder
        for file in (GRANT_FILE, COUNTERS_FILE):
            (folder / file).parent.mkdir(parents=True)
        (folder / GRANT_FILE).write_text(json.dumps(grant))
        create_counters(folder / COUNTERS_FILE)
        (folder / LIMITER).symlink_to(NATIVE_DIR / LIMITER)
        visible = ",".join(piece["id"] for piece in grant["devices"])
        env = machine.environment({"LD_PRELOAD": str(folder / LIMITER), "CUDA_VISIBLE_DEVICES": visible})
        command = [sys.executable, "-S", program.__file__, name, folder / COUNTERS_FILE]
        with self._turn, open(WORK / "programs.log", "ab") as log:
            if name not in self._processes:
                self._processes[name] = subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def stop(self, name):
        """End a pod's process, if it is ours, as a kubelet does before it lets the pod go."""
        with self._turn:
            process, self._processes[name] = self._processes.get(name), None
        if process:
            if process.poll() is not None:
                self._run.problems.append(f"the program of {name} ended by itself: see programs.log")
            process.kill()
            process.wait()

    # Orders

    def idle(self):
        """The MiB that each program holds which is ready for an order, by pod."""
        with self._turn:
            return {name: link.held_mib for name, link in self._links.items() if not link.order}

    def is_idle(self):
        with self._turn:
            return not any(link.order for link in self._links.values())

    def order(self, name, total_mib):
        first = revision()
        with self._turn, suppress(KeyError, ConnectionError):  # It has just ended.
            link = self._links[name]
            link.order = (total_mib, first)
            link.connection.send(str(total_mib).encode())

    def _serve(self):
        shown = None
        while not self._stop.is_set():
            for key, _ in self._selector.select(0):
                if key.fileobj is self._server:
                    self._greet()
                else:
                    self._hear(key.data)
            shown = self._show_limits(shown)
            time.sleep(_LOOK_S)

    def _greet(self):
        connection, _ = self._server.accept()
        name, descriptors, *_ = socket.recv_fds(connection, 256, 1)
        if not descriptors:
            connection.close()
            return
        if name.decode() in self._links:  # Its container has been started again.
            self._drop(name.decode())
        with self._turn:
            self._links[name.decode()] = _Link(connection, descriptors[0])
        self._selector.register(connection, selectors.EVENT_READ, name.decode())

    def _hear(self, name):
        link, reply = self._links[name], b""
        with suppress(ConnectionError):
            reply = link.connection.recv(64)
        if not reply:
            self._drop(name)
            return
        total_mib, first = link.order
        allocation = Allocation(name, total_mib, reply == b"fitted", first, revision())
        with self._run.history.lock:
            self._audit.in_force.allocations.append(allocation)
        with self._turn:
            link.order, link.held_mib = None, total_mib if allocation.has_fitted else min(total_mib, link.held_mib)

    def _drop(self, name):
        with self._turn:
            link = self._links.pop(name)
        self._selector.unregister(link.connection)
        link.connection.close()
        os.close(link.counters)

    def _show_limits(self, shown):
        """Show the audit all limits, if they or any pod have changed since they were last shown."""

        def read():
            counts = {name: self._audit.jobs[name].asks[0].count for name in self._links}
            return {name: read_limits(link.counters, counts[name]) for name, link in self._links.items()}

        first, limits = self._audit.revision, read()
        # If a second reading is the same, they all held at one moment.
        if (first, limits) == shown or limits != read():
            return shown
        last = revision()
        with self._run.history.lock:
            self._audit.in_force.see(limits, first, last)
        return first, limits


def _machine(folder, model, count):
    """Return a simulated machine, and its GPUs' UUIDs."""
    machine = Machine.create(folder, f"{count}x{_SIMULATED_AS[model]}")
    return machine, [gpu_uuid(GPU_MODELS[_SIMULATED_AS[model]].name, index) for index in range(count)]
