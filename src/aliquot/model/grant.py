"""What a job was given, and how a pod records that."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import force_setattr, replace

from aliquot.model.device import MAX_DEVICES, DeviceId, Label, MigPosition, Natural
from aliquot.model.request import Mode, Role
from aliquot.support.errors import InputError

# Version 2 adds a mode to each device. It is written only for a mode that version 1 can't express, since readers of
# version 1 pass over fields that they don't know.
_READABLE_VERSIONS = (1, 2)
_MODES_OF_VERSION_1 = ("fraction", "template")

CorePolicy = Literal["burst", "hard", "off"]


class Slice(Struct, frozen=True, omit_defaults=True):
    """A share of one device, up to all of it."""

    id: DeviceId
    kind: Label
    index: Natural
    memory_mib: Natural
    cores: Natural
    template: Label | None = None  # or a MIG instance's profile
    mode: Mode = "fraction"
    start: MigPosition | None = None  # a MIG instance's first position
    # A reader that doesn't know these two takes all of `memory_mib` as held for good, which is safe.
    ceiling_mib: Natural = 0  # At its limit, the job asks for more, up to this. With 0 it doesn't ask.
    borrowed_mib: Natural = 0  # the part of `memory_mib` that is not guaranteed, and can be taken back
    # Its limiter counts what it holds even if that is a whole GPU. An older limiter steps aside from one regardless.
    resizable: bool = False

    def __post_init__(self) -> None:
        # A template implies its mode, which is how version 1 says it.
        if self.template and self.mode == "fraction":
            force_setattr(self, "mode", "template")
        if self.borrowed_mib > self.memory_mib:
            raise ValueError("a slice has borrowed more memory than it has")

    @property
    def guaranteed_mib(self) -> int:
        return self.memory_mib - self.borrowed_mib

    @property
    def usable_ceiling_mib(self) -> int | None:
        """The ceiling, if the job can borrow. One that a resize has outgrown is kept, and holds again after a cut."""
        return self.ceiling_mib if self.ceiling_mib > self.guaranteed_mib else None

    def guaranteed(self) -> "Slice":
        """Return the slice that placement and quotas count."""
        if not (self.ceiling_mib or self.borrowed_mib or self.resizable):
            return self
        return replace(self, memory_mib=self.guaranteed_mib, ceiling_mib=0, borrowed_mib=0, resizable=False)


class Grant(Struct, frozen=True):
    """One container's slices, or those of a request in a user's ResourceClaim."""

    container: str  # or that request's holder: see aliquot.podspec.claims
    role: Role
    slices: tuple[Slice, ...]

    def guaranteed(self) -> "Grant":
        return Grant(self.container, self.role, tuple(piece.guaranteed() for piece in self.slices))


class _StoredGrant(Struct):
    version: Natural
    core_policy: CorePolicy
    devices: Annotated[tuple[Slice, ...], Meta(min_length=1, max_length=MAX_DEVICES)]


def encode_slices(slices: tuple[Slice, ...], core_policy: CorePolicy) -> str:
    devices = msgspec.to_builtins(slices)
    version = 2
    if all(piece.mode in _MODES_OF_VERSION_1 for piece in slices):
        version = 1
        for device in devices:
            device.pop("mode", None)
    return msgspec.json.encode({"version": version, "core_policy": core_policy, "devices": devices}).decode()


def with_slices(text: str, slices: tuple[Slice, ...]) -> str:
    """Return a readable grant with other slices. Its policy stays, whatever the configuration says by now."""
    return encode_slices(slices, msgspec.json.decode(text, type=_StoredGrant).core_policy)


def decode_slices(text: str) -> tuple[Slice, ...]:
    try:
        stored = msgspec.json.decode(text, type=_StoredGrant)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the grant is malformed: {str(error)[:200]}") from None
    if stored.version not in _READABLE_VERSIONS:
        raise InputError(f"the grant has version {stored.version}. Upgrade Aliquot to read it.")
    if len({piece.id for piece in stored.devices}) < len(stored.devices):
        raise InputError("the grant lists a device twice.")
    return stored.devices
