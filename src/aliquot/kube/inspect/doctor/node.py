"""What can be told only on a node: its drivers, its container runtime and DCGM."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aliquot.config.config import Config
from aliquot.drivers.ascend.dcmi import Dcmi
from aliquot.drivers.discovery import Discovery
from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.dcgm_api import Connection
from aliquot.drivers.nvidia.nvml import Nvml
from aliquot.kube.inspect.doctor.hand_offs import check_this_node
from aliquot.kube.inspect.doctor.sharing import check_sharing
from aliquot.model.check import Check
from aliquot.support.decoding import decode_text
from aliquot.support.errors import InputError
from aliquot.vendors.nvidia.kinds import NVIDIA

OLDEST_NVIDIA, OLDEST_ASCEND = "450", "24.1.rc1"
_CONTAINER_MODE = 0
# Only the first runtime that has any counts. A node that has Docker too doesn't run pods with it.
_RUNTIME_FILES = (
    ("var/lib/rancher/*/agent/etc/containerd/config.toml",),
    ("etc/crio/crio.conf", "etc/crio/crio.conf.d/*"),
    ("etc/containerd/config.toml", "etc/containerd/conf.d/*.toml"),
    ("etc/docker/daemon.json",),
)
_RUNTIMES = {
    "Ascend": ("ascend-docker-runtime", "Install Ascend Docker Runtime for your container runtime, and restart that."),
}


def version_key(text: str) -> tuple[int, ...]:
    """Huawei's release candidates come before their release: 24.1.rc1, 24.1.rc3, 24.1.0."""
    parts = re.findall(r"(rc)?(\d+)", text.lower())[:3]
    return tuple(int(number) - 1000 * bool(candidate) for candidate, number in parts)


def check_node(config: Config, name: str, root: Path, engine: str | None) -> Iterator[Check]:
    discovery = Discovery(config, config.offer_on(name))
    scan = discovery.scan()
    if unwell := [*scan.problems, *(f"{d.model} {d.index} is {d.notes[0]}" for d in scan.devices if not d.healthy)]:
        yield Check("devices", "failed", "; ".join(unwell), "See nvidia-smi or npu-smi info, and the kernel's log.")
    elif scan.devices:
        yield Check("devices", "ok", f"{len(scan.devices)} found")
    else:
        yield Check(
            "devices",
            "failed",
            "no driver with devices was found",
            "Install the driver. In a pod, check the chart's driver paths.",
        )
    yield from check_sharing(scan, config)
    if discovery.nvml:
        yield from _nvidia(discovery.nvml, engine)
    if discovery.dcmi:
        yield from _ascend(discovery.dcmi)
    if discovery.nvml:
        uuids = [device.id for device in scan.devices if device.kind == NVIDIA]
        yield check_this_node(root, config.kinds[NVIDIA].runtime_class, uuids, config.gpu_names_on(name))
    if discovery.dcmi:
        yield check_runtime("Ascend", root, any(kind.runtime_class for kind in config.kinds_of("ascend").values()))


def check_driver(vendor: str, version: str, oldest: str) -> Check:
    if version_key(version) < version_key(oldest):
        return Check(f"{vendor} driver", "failed", f"{version} is too old", f"Upgrade it to {oldest} or newer.")
    return Check(f"{vendor} driver", "ok", version)


def _nvidia(nvml: Nvml, engine: str | None) -> Iterator[Check]:
    needed = True
    try:
        yield check_driver("NVIDIA", nvml.versions()[0], OLDEST_NVIDIA)
        needed = any(nvml.architecture(index) < 90 for index in range(nvml.count()))
    except DriverError as error:
        yield Check("NVIDIA driver", "failed", str(error), "See nvidia-smi.")
    if not (needed or engine):
        yield Check("DCGM", "ok", "these GPUs give profiling fields without it")
        return
    try:
        Connection(engine).close()
        yield Check("DCGM", "ok", f"the engine at {engine} answers" if engine else "an embedded engine starts")
    except DriverError as error:
        fix = (
            "Without it there are no DCGM_FI_PROF_* fields. "
            "Install DCGM, and match the library's version to the engine's."
        )
        yield Check("DCGM", "failed" if engine else "warning", str(error), fix)


def _ascend(dcmi: Dcmi) -> Iterator[Check]:
    try:
        yield check_driver("Ascend", dcmi.driver_version(), OLDEST_ASCEND)
    except DriverError as error:
        yield Check("Ascend driver", "failed", str(error), f"Upgrade it to {OLDEST_ASCEND} or newer.")
    try:
        if dcmi.number("dcmi_get_vdevice_mode") == _CONTAINER_MODE:
            yield Check("vNPU mode", "ok", "containers")
        else:
            yield Check("vNPU mode", "failed", "it is set for virtual machines", "npu-smi set -t vnpu-mode -d 0")
    except DriverError as error:
        yield Check("vNPU mode", "skipped", str(error), "As root on the node, run npu-smi info -t vnpu-mode.")


def check_runtime(vendor: str, root: Path, has_class: bool) -> Check:
    if vendor == "NVIDIA":
        return check_this_node(root, "nvidia" if has_class else None, (), None)
    (program, fix), name, texts = _RUNTIMES[vendor], f"{vendor} runtime", list[str]()
    for patterns in _RUNTIME_FILES:
        with suppress(OSError, InputError):
            paths = [path for pattern in patterns for path in sorted(root.glob(pattern)) if path.is_file()]
            texts = texts or [decode_text(path.read_bytes()) for path in paths]
    if not texts:
        return Check(
            name,
            "skipped",
            f"no container runtime's settings are under {root}",
            "Run this on the node itself, or give --host-root.",
        )
    text = re.sub(r"(?m)^\s*#.*", "", "\n".join(texts))
    if program not in text.lower():
        return Check(name, "failed", f"the container runtime doesn't use {program}", fix)
    # Huawei's installer may instead put its program in the place of runc, which has no name of its own.
    defaults = re.findall(r"default[-_]runtime(?:_name)?\"?\s*[=:]\s*[\"']([\w-]+)", text)
    named = re.search(rf"runtimes\.[\"']?{vendor.lower()}|\"{vendor.lower()}\"\s*:", text)
    if named and not has_class and not (defaults and vendor.lower() in defaults[-1]):
        fix = f"Make it the default, or set the RuntimeClass for {vendor} in the chart's values."
        return Check(name, "failed", f"{program} is not the default runtime, and pods get no RuntimeClass", fix)
    return Check(name, "ok", program)
