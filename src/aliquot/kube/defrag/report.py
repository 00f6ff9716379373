"""What `aliquot defrag` reports. This is its JSON."""

from typing import Literal

from msgspec import Struct, field

from aliquot.placement.defrag.pinned import devices_of
from aliquot.placement.fleet import Allocation, Fleet

# planned: the moves can be made. blocked: they would do, but some may not be made. none: no moves were found.
Status = Literal["planned", "blocked", "none"]


class Place(Struct):
    node: str
    devices: list[str]  # NODE/POSITION, as `aliquot status` names them


class MoveReport(Struct):
    namespace: str
    pod: str
    old_place: Place = field(name="from")
    new_place: Place = field(name="to")


class Blocker(Struct):
    namespace: str
    pod: str
    reasons: list[str]


class Arrival(Struct):
    """What became of a pod that room was held for."""

    namespace: str
    pod: str
    evicted: bool = False
    bound_pod: str | None = None  # its replacement's name, or its own if it was the one that waited
    node: str | None = None


class Applied(Struct):
    done: bool
    reason: str  # why not
    pods: list[Arrival]


class Report(Struct, kw_only=True):
    version: int = 1
    status: Status
    node: str | None = None  # that is freed, or has the room
    pod: str | None = None  # NAMESPACE/NAME of the one that waits
    moves: list[MoveReport] = []
    room: Place | None = None  # for the pod that waits
    proven: bool = True  # No fewer moves would do, or none at all.
    at_least: int | None = None  # moves
    out_of_steps: bool = False
    blockers: list[Blocker] = []
    reason: str = ""
    applied: Applied | None = None


def place_of(allocation: Allocation, fleet: Fleet) -> Place:
    node = fleet.state(allocation.node).node
    names = {device.id: f"{node.name}/{position}" for position, device in enumerate(node.devices)}
    taken = devices_of(allocation)
    devices = [name for device_id, name in names.items() if device_id in taken]
    no_longer_offered = sorted(taken - names.keys())
    return Place(node.name, devices + no_longer_offered)
