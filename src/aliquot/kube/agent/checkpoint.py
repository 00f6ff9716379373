"""Reads the file in which the kubelet keeps what it knows of device plugins. Its format is not a public one."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

FILE = "kubelet_internal_checkpoint"  # in the kubelet's plugin folder


class Allocation(Struct):
    pod_uid: str = field(name="PodUID")
    container: str = field(name="ContainerName")
    answer: bytes = field(name="AllocResp")  # the plugin's ContainerAllocateResponse


class _Allocations(Struct):
    entries: list[Allocation] | None = field(name="PodDeviceEntries")


class _Registrations(Struct):
    devices: dict[str, msgspec.Raw] | None = field(name="RegisteredDevices")


class _Checkpoint(Struct):
    data: msgspec.Raw = field(name="Data")


def allocations(plugin_dir: Path) -> list[Allocation]:
    """Return what each plugin answered for each container. Raise OSError or msgspec.DecodeError."""
    return msgspec.json.decode(_data(plugin_dir), type=_Allocations).entries or []


def remembered_resources(plugin_dir: Path) -> set[str] | None:
    """Return the resources that the kubelet expects a device plugin for, or None if that can't be known."""
    try:
        return set(msgspec.json.decode(_data(plugin_dir), type=_Registrations).devices or ())
    except FileNotFoundError:
        return set()
    except (OSError, msgspec.DecodeError):
        return None


def _data(plugin_dir: Path) -> msgspec.Raw:
    return msgspec.json.decode((plugin_dir / FILE).read_bytes(), type=_Checkpoint).data
