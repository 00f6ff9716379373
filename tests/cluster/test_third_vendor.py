"""A pod of a vendor that one module defines, from admission to the exporter."""

from pathlib import Path

import pytest

from tests.cluster.control_plane import RefusedError, kubectl
from tests.cluster.exporter import node_exporter
from tests.helpers import eventually
from tests.vendors.with_acme import XPU, XPU_CORES, XPU_MEMORY, WithAcme

MIB = 2**20


@pytest.fixture
def acme(installed, tmp_path):
    acme = WithAcme(tmp_path)
    installed.reinstall(acme.env)
    yield acme
    installed.reinstall({})


def host_pid(cluster, name):
    container_id = cluster.pod(name)["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    return int(Path(f"/run/containerd/io.containerd.runtime.v2.task/k8s.io/{container_id}/init.pid").read_text())


def test_a_pod_is_admitted_placed_started_and_measured(acme, cluster):
    eventually(lambda: cluster.node()["status"]["allocatable"].get(XPU) == "8")
    assert [device["id"] for device in cluster.inventory() if device["kind"] == "xpu"] == ["XPU-0", "XPU-1"]
    with pytest.raises(RefusedError, match=f"Did you mean {XPU_MEMORY}"):
        cluster.create("misspelt", {XPU: 1, "acme.example/xpu-memroy": 3000})

    cluster.create("job", {XPU: 1, XPU_MEMORY: 3000, XPU_CORES: 25})
    assert cluster.grant("job") == [{"id": "XPU-0", "kind": "xpu", "index": 0, "memory_mib": 3072, "cores": 25}]
    assert cluster.seen_by("job")["env"]["NVIDIA_VISIBLE_DEVICES"] == ""
    eventually(lambda: cluster.pod("job")["status"]["phase"] == "Running")
    seen = kubectl(
        "exec", "job", "--", "sh", "-c", 'echo "$ACME_VISIBLE_XPUS"; ls /etc/ld.so.preload 2>/dev/null; true'
    )
    assert seen == "x0\n"  # and no limiter, which is for NVIDIA's GPUs

    acme.set_processes({"pid": host_pid(cluster, "job"), "memory_bytes": 1000 * MIB, "busy_ratio": 0.2})
    with node_exporter(cluster, env=acme.env) as exporter:
        metrics = exporter.until(lambda now: now.value("aliquot_slice_memory_used_bytes", pod="job"))
    figures = ("memory_used_bytes", "memory_limit_bytes", "compute_used_ratio", "compute_limit_ratio")
    values = [metrics.value(f"aliquot_slice_{figure}", UUID="XPU-0", pod="job") for figure in figures]
    assert values == [1000 * MIB, 3072 * MIB, 0.2, 0.25]
