"""What `aliquot doctor --node` asks of Ascend's driver and container runtime."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aliquot.config.config import Config
from aliquot.drivers.ascend.dcmi import Dcmi
from aliquot.drivers.ascend.scanner import NOT_SOFT, WHOLE_ONLY, npus_in
from aliquot.drivers.ascend.slicing import CONTAINER_MODE
from aliquot.drivers.base import Scan
from aliquot.drivers.errors import DriverError
from aliquot.drivers.runtime_inspector import OR_USE_DRA
from aliquot.drivers.versions import check_driver_version
from aliquot.model.check import Check
from aliquot.model.device import Device
from aliquot.vendors.ascend.kinds import chips_in

OLDEST_DRIVER = "24.1.rc1"

_RUNTIME = "ascend-docker-runtime"
# Only the first engine that has any files counts. A node that has Docker too doesn't run pods with it.
_ENGINE_FILES = (
    ("var/lib/rancher/*/agent/etc/containerd/config.toml",),
    ("etc/crio/crio.conf", "etc/crio/crio.conf.d/*"),
    ("etc/containerd/config.toml", "etc/containerd/conf.d/*.toml"),
    ("etc/docker/daemon.json",),
)
# The files are searched and not parsed, since the program may also be named outside any handler's settings.
_COMMENT = re.compile(rb"(?m)^\s*#.*")
_DEFAULT_HANDLER = re.compile(rb"""default[-_]runtime(?:_name)?"?\s*[=:]\s*["']([\w-]+)""")
_HANDLER_CALLED_ASCEND = re.compile(rb"""runtimes\.["']?ascend|"ascend"\s*:""")


def check_slicing(scan: Scan, config: Config) -> Iterator[Check]:
    not_soft = _reasons(scan.devices, NOT_SOFT)
    if not_soft:
        fix = "Pods that ask for a soft slice won't be placed on them. Remove the cause, or drain the node."
        yield Check("soft slices", "warning", f"chips are {NOT_SOFT}{not_soft}", fix)
    elif any(device.soft for device in scan.devices):
        yield Check("soft slices", "ok", "several containers can open each chip")

    sliceable_kinds = {word for word, chip in chips_in(config.kinds).items() if chip.templates}
    chips = [device for device in scan.devices if device.kind in sliceable_kinds and not _is_meant_soft(device)]
    if chips:
        yield _check_vnpus(scan, chips)


def _is_meant_soft(device: Device) -> bool:
    return device.soft or any(note.startswith(NOT_SOFT) for note in device.notes)


def _reasons(devices: Iterable[Device], start: str) -> str:
    """Return how the devices' notes with this start go on, each way once."""
    notes = [note for device in devices for note in device.notes]
    return "; ".join(sorted({note.removeprefix(start) for note in notes if note.startswith(start)}))


def _check_vnpus(scan: Scan, chips: list[Device]) -> Check:
    if obstacles := _reasons(chips, WHOLE_ONLY):
        fix = "Pods that ask for a slice won't be placed here. Remove the cause, or ask for whole chips."
        return Check("vNPUs", "warning", f"chips are {WHOLE_ONLY}{obstacles}", fix)
    npus = npus_in(scan)
    if any(chip.id not in npus for chip in chips):
        return Check("vNPUs", "skipped", "a chip doesn't answer", "See npu-smi info.")
    if any(npus[chip.id].vnpus is None for chip in chips):
        return Check("vNPUs", "skipped", "the driver tells only root about them", "Run this as root.")
    return Check("vNPUs", "ok", "the driver reports nothing that stops them")


def check_version(dcmi: Dcmi) -> Check:
    try:
        return check_driver_version("Ascend", dcmi.driver_version(), OLDEST_DRIVER)
    except DriverError as error:
        return Check("Ascend driver", "failed", str(error), f"Upgrade it to {OLDEST_DRIVER} or newer.")


def check_vnpu_mode(dcmi: Dcmi) -> Check:
    try:
        mode = dcmi.number("dcmi_get_vdevice_mode")
    except DriverError as error:
        return Check("vNPU mode", "skipped", str(error), "As root on the node, run npu-smi info -t vnpu-mode.")
    if mode != CONTAINER_MODE:
        return Check("vNPU mode", "failed", "it is set for virtual machines", "npu-smi set -t vnpu-mode -d 0")
    return Check("vNPU mode", "ok", "containers")


def check_runtime(host_root: Path, *, has_runtime_class: bool) -> Check:
    name = "Ascend runtime"
    files = _read_engine_files(host_root)
    if not files:
        detail = f"no container runtime's settings are under {host_root}"
        return Check(name, "skipped", detail, "Run this on the node itself, or give --host-root.")
    settings = _COMMENT.sub(b"", b"\n".join(files))
    if _RUNTIME.encode() not in settings.lower():
        fix = f"Install Ascend Docker Runtime for your container runtime, and restart that. {OR_USE_DRA}"
        return Check(name, "failed", f"the container runtime doesn't use {_RUNTIME}", fix)

    # Huawei's installer may instead put its program in the place of runc, which has no name of its own.
    has_own_handler = _HANDLER_CALLED_ASCEND.search(settings) is not None
    defaults = _DEFAULT_HANDLER.findall(settings)
    is_default = bool(defaults) and b"ascend" in defaults[-1]
    if has_own_handler and not (is_default or has_runtime_class):
        fix = "Make it the default, or set the RuntimeClass for Ascend in the chart's values."
        return Check(name, "failed", f"{_RUNTIME} is not the default runtime, and pods get no RuntimeClass", fix)
    return Check(name, "ok", _RUNTIME)


def _read_engine_files(host_root: Path) -> list[bytes]:
    for patterns in _ENGINE_FILES:
        with suppress(OSError):
            paths = [path for pattern in patterns for path in sorted(host_root.glob(pattern))]
            files = [path.read_bytes() for path in paths if path.is_file()]
            if files:
                return files
    return []
