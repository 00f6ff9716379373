"""What a machine offers, and how its agent publishes that."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from aliquot.support.errors import InputError

INVENTORY_ANNOTATION = "aliquot.io/devices"
CORDON_ANNOTATION = "hami.io/device-cordon"
INVENTORY_VERSION = 1
# Only a node that uses DRA or has soft chips writes this one. A scheduler that knew neither would misread its devices.
LATER_INVENTORY_VERSION = 2
MAX_DEVICES = 128  # on one node
MAX_MIG_POSITIONS = 16  # on one GPU. No card has more than 8 yet.

Positive = Annotated[int, Meta(ge=1, le=2**31)]
Natural = Annotated[int, Meta(ge=0, le=2**31)]
Label = Annotated[str, Meta(max_length=128)]
MigPosition = Annotated[int, Meta(ge=0, lt=MAX_MIG_POSITIONS)]
# Ids go into each grant, and into a variable that separates them with commas.
DeviceId = Annotated[str, Meta(pattern=r"\A[^,\x00-\x1f]{1,128}\Z")]


class SuperPodPlace(Struct, frozen=True):
    """A 910C's place in its super pod, which is a set of servers whose chips are joined by HCCS."""

    id: int
    device: int  # Huawei's SDID, which no other chip of the super pod has


class MigProfile(Struct, frozen=True, cache_hash=True):
    """A size of MIG instance. A GPU's memory is a row of equal positions, and an instance takes neighbouring ones."""

    name: Label  # such as 2g.20gb
    memory_mib: Positive
    cores: Natural  # percent of the GPU's compute, rounded down
    size: Annotated[int, Meta(ge=1, le=MAX_MIG_POSITIONS)]  # how many positions it takes
    starts: Annotated[tuple[MigPosition, ...], Meta(max_length=MAX_MIG_POSITIONS)]  # the legal first ones


class Device(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    id: DeviceId  # the UUID, where there is hardware
    kind: Label  # the name of its Kind
    model: Label
    index: Natural  # NVML's index, or the Ascend physical id
    memory_mib: Positive  # on offer, so after scaling
    slots: Positive  # how many containers may share it
    cores: Positive = 100  # percent on offer, so after scaling
    unbacked_mib: Natural = 0  # the part of `memory_mib` that scaling has added, and that doesn't exist
    ai_cores: Positive | None = None
    ai_cpus: Positive | None = None
    numa: Annotated[int, Meta(ge=-1, le=2**31)] | None = None
    group: int | None = None  # its NVLink set or Ascend network
    healthy: bool = True
    # The templates of the vNPUs on it that no running container accounts for.
    surplus: Annotated[tuple[Label, ...], Meta(max_length=64)] = ()
    scattered_groups: Natural = 0  # core groups that its smallest vNPUs occupy, when that is more than they need
    notes: tuple[str, ...] = ()
    variant: Label | None = None  # of an Ascend chip that has them
    whole_only: bool = False  # its kind has templates, but this chip or its host can't make a vNPU
    # An Ascend chip in soft mode gives soft slices, or all of itself. As it makes no vNPU, it is `whole_only` too.
    soft: bool = False
    duo_card: Natural | None = None  # Chips with the same one are either all sliced or all whole.
    # A GPU in MIG mode gives only instances, of these profiles. Any other device has none.
    mig: Annotated[tuple[MigProfile, ...], Meta(max_length=32)] = ()
    mig_blocked: Annotated[tuple[MigPosition, ...], Meta(max_length=MAX_MIG_POSITIONS)] = ()  # by no pod's instances
    # Where HCCL finds an Ascend chip. Placement reads none of these.
    ip: Label | None = None  # of its RoCE port
    super_pod: SuperPodPlace | None = None

    def position_mib(self) -> int:
        """Return the memory of one MIG position. The largest profile tells best, as the driver keeps least of it."""
        largest = max(self.mig, key=lambda profile: profile.size)
        return max(1, largest.memory_mib // largest.size)

    def positions_taken_by(self, memory_mib: int) -> int:
        """Return the size of a MIG instance with this much memory."""
        for profile in self.mig:
            if profile.memory_mib == memory_mib:
                return profile.size
        # Its profile has left the allow list since, or a new driver has changed its memory.
        return min(MAX_MIG_POSITIONS, max(1, round(memory_mib / self.position_mib())))


class _Inventory(Struct):
    version: Natural
    devices: Annotated[tuple[Device, ...], Meta(max_length=MAX_DEVICES)]


class DriverLimitUse(Struct, frozen=True):
    """Whether a node's agent backs up the limiter with the driver's own memory limit."""

    obstacle: Annotated[str, Meta(max_length=1000)] | None  # why it doesn't

    @property
    def in_words(self) -> str:
        return f"not in use: {self.obstacle}" if self.obstacle else "in use"


class _Abilities(Struct):
    resizes: bool = False
    driver_limit: DriverLimitUse | None = None


def encode_inventory(
    devices: tuple[Device, ...],
    hand_offs: Struct | None = None,
    *,
    dra: bool = False,
    resizes: bool = False,
    driver_limit: DriverLimitUse | None = None,
) -> str:
    """Readers pass over what they don't know of all but the devices.

    `hand_offs` is the agent's report on the node's container runtime. `resizes` says that the agent carries them out.
    """
    has_soft_chips = any(device.soft for device in devices)
    version = LATER_INVENTORY_VERSION if dra or has_soft_chips else INVENTORY_VERSION
    inventory: dict[str, object] = {"version": version, "devices": devices}
    if hand_offs is not None:
        inventory["hand_offs"] = hand_offs
    if resizes:
        inventory["resizes"] = True
    if driver_limit is not None:
        inventory["driver_limit"] = driver_limit
    return msgspec.json.encode(inventory).decode()


def agent_resizes(inventory: str) -> bool:
    """Return whether the agent that wrote this inventory carries out resizes."""
    return _abilities(inventory).resizes


def driver_limit_use(inventory: str) -> DriverLimitUse | None:
    """Return None if the node's devices can have no such limit, or its agent doesn't know of one."""
    return _abilities(inventory).driver_limit


def _abilities(inventory: str) -> _Abilities:
    try:
        return msgspec.json.decode(inventory, type=_Abilities)
    except (msgspec.DecodeError, RecursionError):
        return _Abilities()


def decode_inventory(text: str) -> tuple[Device, ...]:
    try:
        inventory = msgspec.json.decode(text, type=_Inventory)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{INVENTORY_ANNOTATION} is malformed: {error}") from None
    if inventory.version not in (INVENTORY_VERSION, LATER_INVENTORY_VERSION):
        raise InputError(f"{INVENTORY_ANNOTATION} has version {inventory.version}. Upgrade Aliquot to read it.")
    if len({device.id for device in inventory.devices}) < len(inventory.devices):
        raise InputError(f"{INVENTORY_ANNOTATION} lists a device twice.")
    return inventory.devices
