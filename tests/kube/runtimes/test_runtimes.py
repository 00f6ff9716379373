"""What is read from a node's files. The running containerd and the toolkit itself are in tests/cluster."""

import asyncio
import json
import os
import time

import pytest

from aliquot.config.config import Config
from aliquot.drivers.host_files import HostFiles
from aliquot.drivers.nvidia.driver import NvidiaDriver
from aliquot.kube.runtimes.inspection import Inspection
from aliquot.vendors.nvidia.kinds import GpuKind
from aliquot.vendors.registry import vendor_named

UUIDS = ("GPU-a", "GPU-b")
RUNTIME = "/usr/bin/nvidia-container-runtime"
CONFIG = "/etc/nvidia-container-runtime/config.toml"
OPERATOR = "/usr/local/nvidia/toolkit"
CONTAINERD = "/etc/containerd/config.toml"
CRIO_SOCKET = "/run/crio/crio.sock"
DRIVER = "/driver/usr/lib/x86_64-linux-gnu/libcuda.so.580.65.06"
CDI_MODE = '[nvidia-container-runtime]\nmode = "cdi"\n'


def program(version):
    return f"\x7fELF -X github.com/NVIDIA/nvidia-container-toolkit/internal/info.version={version}'"


def containerd(path=RUNTIME, default="nvidia", plugin="io.containerd.grpc.v1.cri"):
    return f"""
        [plugins."{plugin}".containerd]
        default_runtime_name = "{default}"
        runtimes.nvidia.options.BinaryName = "{path}"
    """


def spec(*names, kind="nvidia.com/gpu"):
    return json.dumps({"kind": kind, "devices": [{"name": name} for name in names]})


PACKAGED = {CONTAINERD: containerd(), CONFIG: "", RUNTIME: program("1.18.0"), "/usr/bin/nvidia-container-cli": ""}
OPERATORS = {
    f"{OPERATOR}/nvidia-container-runtime": "#! /bin/sh",
    f"{OPERATOR}/nvidia-container-runtime.real": program("1.20.0"),
    f"{OPERATOR}/.config/nvidia-container-runtime/config.toml": CDI_MODE
    + 'modes.cdi.default-kind = "management.nvidia.com/gpu"',
    "/var/run/cdi/management.yaml": spec("all", kind="management.nvidia.com/gpu"),
}
RUNNING_CRIO = {
    CRIO_SOCKET: "",
    "/etc/crio/crio.conf.d/10-crio.conf": '[crio.runtime]\ndefault_runtime = "crun"\n'
    'runtimes.crun.runtime_path = "/usr/libexec/crio/crun"\nruntimes.kata.runtime_path = "/opt/kata/shim"',
}
RUNNING_DOCKER = {
    "/run/cri-dockerd.sock": "",
    "/etc/docker/daemon.json": json.dumps({"default-runtime": "gpu", "runtimes": {"gpu": {"path": RUNTIME}}}),
}
CRIO_HANDLER = {
    "/etc/crio/crio.conf.d/99-nvidia.conf": "[crio.runtime.runtimes.nvidia]\n"
    f'runtime_path = "{OPERATOR}/nvidia-container-runtime"'
}


def write(root, files):
    for path, text in files.items():
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (root / path[1:]).write_text(text)
    for socket in root.rglob("*.sock"):
        socket.touch()  # Its engine starts once the files are in place.


def nvidia_driver(runtime_class=None):
    config = Config(kinds={"nvidia": GpuKind(runtime_class=runtime_class)}, aliases={})
    return NvidiaDriver(vendor_named("nvidia"), config)


def inspect(root, files, names=None, handlers=None, engine=None):
    write(root, files)
    return asyncio.run(Inspection(HostFiles(root), nvidia_driver(), UUIDS, names).run(handlers, engine))


@pytest.mark.parametrize(
    ("changes", "forced", "status", "names", "said"),
    [
        ({}, None, "ok", "uuid", "toolkit 1.18 in mode auto"),
        ({}, "cdi", "ok", "cdi", "takes CDI names"),
        ({CONFIG: 'mode = "cdi"'}, None, "warning", "uuid", "unknown key mode"),
        ({CONFIG: '[nvidia-container-runtime]\nMode = "cdi"'}, None, "warning", "uuid", "unknown key Mode"),
        ({CONFIG: "[nvidia-container-cli]\nno_cgroups = true"}, None, "warning", "uuid", "unknown key no_cgroups"),
        ({CONFIG: '[nvidia-container-runtime-hook]\n[nvidia-ctk]\npath = "x"'}, None, "ok", "uuid", "mode auto"),
        ({RUNTIME: program("1.14.6")}, None, "ok", "uuid", "1.14"),
        ({RUNTIME: program("1.14.6")}, "cdi", "failed", "cdi", "1.15"),
        ({CONFIG: CDI_MODE}, None, "ok", "cdi", "mode cdi"),
        ({CONFIG: CDI_MODE}, "uuid", "failed", "uuid", "aliquot.gpuNames"),
        ({CONFIG: CDI_MODE, RUNTIME: program("1.14.6")}, None, "failed", "uuid", "1.15"),
        ({CONFIG: CDI_MODE, RUNTIME: "runtime.nvidia.com/gpu"}, None, "ok", "cdi", "mode cdi"),
        ({CONFIG: CDI_MODE, RUNTIME: "#!/bin/sh"}, None, "warning", "cdi", "--version"),
        # Where bare UUIDs worked they stay, since the site's own spec may hold what a generated one would lack.
        ({CONFIG: CDI_MODE, "/etc/cdi/a.json": spec("0", *UUIDS)}, None, "ok", "uuid", "takes UUIDs"),
        ({CONFIG: CDI_MODE, "/etc/cdi/a.json": spec("GPU-a", "all")}, None, "ok", "cdi", "CDI names"),
        ({CONFIG: CDI_MODE, "/etc/cdi/a.json": spec(*UUIDS, kind="other/gpu")}, None, "ok", "cdi", "CDI names"),
        ({CONFIG: CDI_MODE, "/etc/cdi/a.yaml": "kind: ["}, None, "ok", "cdi", "CDI names"),
        ({CONFIG: CDI_MODE.replace("cdi", "legacy")}, "cdi", "failed", "cdi", "aliquot.gpuNames"),
        ({CONFIG: CDI_MODE.replace("cdi", "csv")}, None, "warning", "uuid", "mode"),
        ({CONFIG: CDI_MODE.replace("cdi", "CDI")}, None, "failed", "uuid", "'CDI'"),
        ({CONFIG: "accept-nvidia-visible-devices-envvar-when-unprivileged = false"}, None, "failed", "uuid", "= true"),
        ({CONFIG: "#accept-nvidia-visible-devices-envvar-when-unprivileged = false"}, None, "ok", "uuid", "auto"),
        ({CONFIG: "nvidia-container-cli.no-cgroups = true"}, None, "ok", "uuid", "auto"),
        (
            {CONFIG: "nvidia-container-cli.no-cgroups = true", RUNTIME: program("1.17.8")},
            *(None, "warning", "uuid", "no-cgroups"),
        ),
        (
            {CONFIG: 'nvidia-container-cli.path = "/absent"', RUNTIME: program("1.17.8")},
            *(None, "warning", "uuid", "nvidia-container-cli"),
        ),
        ({CONFIG: 'nvidia-container-cli.root = "/driver"'}, None, "warning", "uuid", "no driver"),
        ({CONFIG: 'nvidia-container-cli.root = "/driver"', DRIVER: ""}, None, "ok", "uuid", "auto"),
        ({CONFIG: 'swarm-resource = "MINE"'}, None, "warning", "uuid", "swarm-resource"),
        ({CONFIG: CDI_MODE + 'modes.cdi.annotation-prefixes = ["my.io/"]'}, None, "warning", "cdi", "my.io/"),
        ({CONFIG: CDI_MODE + 'modes.cdi.annotation-prefixes = ["nvidia.cdi.k8s.io/"]'}, None, "ok", "cdi", "cdi"),
        ({CONFIG: "mode = = 1"}, None, "failed", "uuid", CONFIG),
        ({CONFIG: "nvidia-container-runtime = 3"}, None, "failed", "uuid", CONFIG),
    ],
)
def test_a_pod_with_no_class_under_a_packaged_toolkit(tmp_path, changes, forced, status, names, said):
    found = inspect(tmp_path, PACKAGED | RUNNING_DOCKER | changes, forced).of(None)
    assert (found.status, found.names, found.closed) == (status, names, status == "failed")
    assert said in f"{found.detail} {found.fix}"


@pytest.mark.parametrize(
    ("changes", "forced", "status", "names", "said"),
    [
        ({CONTAINERD: containerd(plugin="io.containerd.cri.v1.runtime")}, None, "warning", "uuid", "no socket"),
        ({CONTAINERD: containerd(default="runc")}, None, "failed", "uuid", "runtimeClasses.nvidia.name=nvidia"),
        ({CONTAINERD: containerd("/opt/wrapper")}, None, "failed", "uuid", "nvidia-ctk runtime configure"),
        ({CONTAINERD: "[plugins"}, None, "skipped", "uuid", CONTAINERD),
        ({CONTAINERD: "runtimes = 3"}, "cdi", "skipped", "cdi", CONTAINERD),
        ({"/run/containerd/containerd.sock": ""}, None, "warning", "uuid", "doesn't tell"),
    ],
)
def test_containerds_files_alone_are_never_ok_and_never_close_a_node(tmp_path, changes, forced, status, names, said):
    found = inspect(tmp_path, PACKAGED | changes, forced).of(None)
    assert (found.status, found.names) == (status, names)
    assert said in f"{found.detail} {found.fix}"
    assert not found.closed  # No containerd said that these are its settings.


@pytest.mark.parametrize(
    "files",
    [
        {CONTAINERD: "", "/etc/containerd/conf.d/99-nvidia.toml": containerd()},
        {CONTAINERD: 'imports = ["more/*.toml", "config.toml"]', "/etc/containerd/more/gpus.toml": containerd()},
        {CONTAINERD: "", "/var/lib/rancher/k3s/agent/etc/containerd/config.toml": containerd()},
        {CONTAINERD: "", "/var/snap/microk8s/current/args/containerd.toml": containerd("nvidia-container-runtime")},
        {CONTAINERD: containerd(), "/etc/docker/daemon.json": "{}"},
        {CONTAINERD: ""} | RUNNING_DOCKER,
    ],
)
def test_the_engine_that_runs_pods_is_the_one_that_is_read(tmp_path, files):
    assert inspect(tmp_path, PACKAGED | files).of(None).detail.endswith("the toolkit 1.18 in mode auto takes UUIDs")


def test_the_kubelets_word_on_the_engine_comes_before_a_leftover_socket(tmp_path):
    assert inspect(tmp_path, PACKAGED | RUNNING_CRIO).of(None).closed
    assert inspect(tmp_path, {}, engine="containerd").of(None).detail.endswith("takes UUIDs")
    assert inspect(tmp_path, {}, engine="isulad").of(None).status == "skipped"


def test_links_are_followed_within_the_nodes_root(tmp_path):
    write(tmp_path, {"/run/cdi/nvidia.yaml": spec(*UUIDS), "/store/config.toml": CDI_MODE})
    (tmp_path / "var").mkdir()
    (tmp_path / "var/run").symlink_to("/run")
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/nvidia-container-runtime").symlink_to("../../../store")
    (tmp_path / "etc/cdi").symlink_to("/etc/cdi")
    found = inspect(tmp_path, {CONTAINERD: containerd(), RUNTIME: program("1.18.0")}).of(None)
    assert found.detail.endswith("the toolkit 1.18 in mode cdi takes UUIDs")


def test_each_class_is_judged_by_its_own_handler(tmp_path):
    # The packaged toolkit's settings are there too, and mean nothing to the Operator's programs.
    files = OPERATORS | RUNNING_CRIO | CRIO_HANDLER | {CONFIG: ""}
    report = inspect(tmp_path, files, handlers={"gpus": "nvidia", "nvidia": "crun", "vm": "kata", "far": "absent"})
    assert report.of("gpus").detail == "the GPU Operator's toolkit 1.20 in mode cdi takes CDI names"
    outcomes = {name: (report.of(name).status, report.of(name).closed) for name in ("", "nvidia", "vm", "far")}
    assert outcomes == {"vm": ("warning", False), **dict.fromkeys(("", "nvidia", "far"), ("failed", True))}

    unlisted = inspect(tmp_path, {})
    assert (unlisted.of("nvidia").names, unlisted.of("gpus").status) == ("cdi", "skipped")

    (tmp_path / OPERATOR[1:] / "nvidia-container-runtime").unlink()
    assert inspect(tmp_path, {}).of("nvidia").closed


def test_settings_that_changed_since_the_engine_started_are_a_doubt(tmp_path):
    write(tmp_path, PACKAGED | RUNNING_DOCKER)
    os.utime(tmp_path / "etc/docker/daemon.json", (0, time.time() + 3600))
    found = inspect(tmp_path, {}).of(None)
    assert (found.status, "restart docker" in found.fix) == ("warning", True)


@pytest.mark.parametrize(("folder", "status"), [("/run", "ok"), ("/etc", "failed")])
def test_crios_hook_serves_every_container_if_it_is_in_a_hooks_dir(tmp_path, folder, status):
    hook = json.dumps({"version": "1.0.0", "hook": {"path": f"{OPERATOR}/nvidia-container-runtime-hook"}})
    files = {"/run/containers/oci/hooks.d/oci-nvidia-hook.json": hook, f"{OPERATOR}/nvidia-container-runtime-hook": ""}
    files["/etc/crio/crio.conf"] = f'crio.runtime.hooks_dir = ["{folder}/containers/oci/hooks.d"]'
    found = inspect(tmp_path, OPERATORS | RUNNING_CRIO | files).of(None)
    assert (found.status, found.names) == (status, "uuid")


@pytest.mark.parametrize(
    ("files", "closed", "fix"),
    [
        (OPERATORS, True, "cdi.nriPluginEnabled=false"),
        ({"/dev/nvidiactl": ""}, True, "Install the NVIDIA Container Toolkit"),
        ({}, False, "Install the NVIDIA Container Toolkit"),  # Nothing shows that the GPUs are on this machine.
    ],
)
def test_a_node_with_no_nvidia_runtime(tmp_path, files, closed, fix):
    report = inspect(tmp_path, RUNNING_CRIO | files)
    for found in (report.of(None), report.of("nvidia")):
        assert (found.status, found.closed, fix in found.fix) == ("failed", closed, True)
