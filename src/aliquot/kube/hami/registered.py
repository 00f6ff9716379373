"""Reads the devices that HAMi's plugins register on a node. No I/O."""

from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.kube.hami.nodes import registrations
from aliquot.model.device import (
    MAX_DEVICES,
    MAX_MIG_POSITIONS,
    Device,
    DeviceId,
    Label,
    MigPosition,
    MigProfile,
    Natural,
    Positive,
)
from aliquot.model.kind import Offer
from aliquot.podspec.pod import Metadata
from aliquot.support.documents import convert, load_documents
from aliquot.support.errors import InputError, located
from aliquot.vendors.ascend.annotations import SOFT_NODE
from aliquot.vendors.ascend.kinds import ASCEND
from aliquot.vendors.base import DescribedDevice
from aliquot.vendors.nvidia.kinds import NVIDIA
from aliquot.vendors.nvidia.mig import offer_mig_gpu
from aliquot.vendors.nvidia.mig_cards import known_profiles
from aliquot.vendors.registry import vendor_named

_CHIP_PREFIX = "hami.io/node-register-"  # followed by the chip's word
_TEXT_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")  # up to HAMi 2.7


class _Placement(Struct):
    start: MigPosition
    size: Annotated[int, Meta(ge=1, le=MAX_MIG_POSITIONS)]


class _Profile(Struct):
    name: Label
    memory_mib: Positive = field(name="memoryMB")
    core: Annotated[int, Meta(ge=1, le=100)]  # percent, rounded up
    placements: Annotated[list[_Placement], Meta(min_length=1, max_length=MAX_MIG_POSITIONS)]


class _Registered(Struct):
    """A device as HAMi registers it. Its JSON leaves out zero and false."""

    id: DeviceId
    count: Positive  # of slots
    devmem: Positive
    devcore: Natural = 0
    type: Label = ""
    numa: Annotated[int, Meta(ge=-1, le=2**31)] = 0
    health: bool = False
    mode: str = ""
    profiles: Annotated[list[_Profile], Meta(max_length=32)] = field(default=[], name="migProfiles")  # from HAMi 2.10


def registered_devices(node: Metadata, config: Config) -> tuple[Device, ...]:
    """Return the devices as Aliquot would offer them. Raise InputError if a registration can't be used."""
    devices: list[Device] = []
    for key in registrations(node.annotations, config):
        with located(key):
            devices += _devices_under(key, node, config)
    if len({device.id for device in devices}) < len(devices):
        raise InputError("HAMi's registration lists a device twice")
    return tuple(devices)


def _devices_under(key: str, node: Metadata, config: Config) -> list[Device]:
    entries = _parse_registration(node.annotations[key])
    offer = config.offer_on(node.name)
    if not key.startswith(_CHIP_PREFIX):
        return [_registered_gpu(entry, index, offer) for index, entry in enumerate(entries)]

    # HAMi's plugin reports the node's mode, which outranks the configuration as it does for HAMi's scheduler.
    if SOFT_NODE in node.annotations:
        offer = replace(offer, soft_chips=node.annotations[SOFT_NODE] == "true")
    chips: list[Device] = []
    for entry in entries:
        description = DescribedDevice(entry.id, key.removeprefix(_CHIP_PREFIX), None, chips)
        chip = vendor_named(ASCEND).described(description, config.kinds_of(ASCEND), offer, config.always_slice)
        chips.append(replace(chip, healthy=entry.health))
    return chips


def _parse_registration(text: str) -> list[_Registered]:
    listed: object
    if text.lstrip().startswith("["):
        listed = load_documents(text)[0]
    else:
        listed = [dict(zip(_TEXT_FIELDS, item.split(","), strict=False)) for item in text.split(":") if item.strip()]
    entries = convert(listed, list[_Registered])
    if len(entries) > MAX_DEVICES:
        raise InputError(f"it lists more than {MAX_DEVICES} devices")
    return entries


def _registered_gpu(entry: _Registered, index: int, offer: Offer) -> Device:
    """HAMi's sizes are after scaling, like ours, so they are taken as they are."""
    if entry.mode == "mig":
        return _registered_mig_gpu(entry, index, offer)
    return Device(
        id=entry.id,
        kind=NVIDIA,
        model=entry.type.removeprefix("NVIDIA-"),
        index=index,
        memory_mib=entry.devmem,
        slots=entry.count,
        cores=entry.devcore or 100,
        numa=entry.numa,
        healthy=entry.health,
    )


def _registered_mig_gpu(entry: _Registered, index: int, offer: Offer) -> Device:
    model = entry.type.removeprefix("NVIDIA-")
    profiles = [_profile(registered) for registered in entry.profiles] or known_profiles(model)
    if not profiles:
        raise InputError(f"its GPUs are in MIG mode, and the profiles of the model {model} are not known")
    gpu = offer_mig_gpu(offer, entry.id, model, index, profiles)
    if gpu is None:
        raise InputError(f"the configuration allows no MIG profile of the model {model}")
    # HAMi lists only the profiles that it allows, so the largest may be a part of the card.
    has_whole_card = any(profile.cores == 100 for profile in profiles)
    return replace(
        gpu, memory_mib=gpu.memory_mib if has_whole_card else entry.devmem, numa=entry.numa, healthy=entry.health
    )


def _profile(registered: _Profile) -> MigProfile:
    # Ours are rounded down. The quarters of a card such as the A30 are exact.
    cores = registered.core if registered.core % 25 == 0 else registered.core - 1
    starts = tuple(placement.start for placement in registered.placements)
    return MigProfile(registered.name, registered.memory_mib, cores, registered.placements[0].size, starts)
