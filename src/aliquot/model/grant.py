"""What a job was given, and how a pod records that."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from aliquot.model.device import MAX_DEVICES, DeviceId, Label, Natural
from aliquot.model.request import Role
from aliquot.support.errors import InputError

GRANT_VERSION = 1

CorePolicy = Literal["burst", "hard", "off"]


class Slice(Struct, frozen=True, omit_defaults=True):
    """A share of one device, up to all of it."""

    id: DeviceId
    kind: Label
    index: Natural
    memory_mib: Natural
    cores: Natural
    template: Label | None = None


class Grant(Struct, frozen=True):
    """One container's slices."""

    container: str
    role: Role
    slices: tuple[Slice, ...]


class _Stored(Struct):
    version: Natural
    core_policy: CorePolicy
    devices: Annotated[tuple[Slice, ...], Meta(min_length=1, max_length=MAX_DEVICES)]


def encode_slices(slices: tuple[Slice, ...], core_policy: CorePolicy) -> str:
    return msgspec.json.encode(_Stored(GRANT_VERSION, core_policy, slices)).decode()


def decode_slices(text: str) -> tuple[Slice, ...]:
    try:
        stored = msgspec.json.decode(text, type=_Stored)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the grant is malformed: {str(error)[:200]}") from None
    if stored.version != GRANT_VERSION:
        raise InputError(f"the grant has version {stored.version}. Upgrade Aliquot to read it.")
    if len({piece.id for piece in stored.devices}) < len(stored.devices):
        raise InputError("the grant lists a device twice.")
    return stored.devices
