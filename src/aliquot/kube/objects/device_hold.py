"""Keeps the scheduler off some of a node's devices for a while, for `aliquot selftest`.

The devices are added to the node's cordon annotation, which every scheduler obeys. A second annotation says which of
them the hold added, and until when. If the holder is killed, the node's agent lifts the hold after that time. The two
run on one machine, so they share a clock.
"""

from collections.abc import Callable, Collection, Mapping
from urllib.parse import quote

import msgspec
from msgspec import Struct

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.objects.nodes import NodeObject
from aliquot.model.device import CORDON_ANNOTATION
from aliquot.podspec.annotations import comma_list

HOLD_ANNOTATION = "aliquot.io/selftest"
HOLD_VERSION = 1

_CONFLICT = 409
_TRIES = 5

Changes = dict[str, str | None]  # to a node's annotations


class DeviceHold(Struct, frozen=True):
    version: int
    holder: str
    until: float  # seconds since 1970
    devices: tuple[str, ...]
    added: tuple[str, ...]  # An operator's own cordon is not among these, and so stays when the hold is lifted.


def read_hold(annotations: Mapping[str, str]) -> DeviceHold | None:
    """None too for one that this version can't read, which is left for whoever wrote it."""
    try:
        hold = msgspec.json.decode(annotations.get(HOLD_ANNOTATION, "null"), type=DeviceHold | None)
    except (msgspec.DecodeError, RecursionError):
        return None
    return hold if hold is not None and hold.version == HOLD_VERSION else None


def held_devices(annotations: Mapping[str, str]) -> tuple[str, ...]:
    hold = read_hold(annotations)
    return hold.devices if hold else ()


def _operators_cordon(annotations: Mapping[str, str]) -> list[str]:
    hold = read_hold(annotations)
    added = hold.added if hold else ()
    return [id for id in comma_list(annotations.get(CORDON_ANNOTATION, "")) if id not in added]


def placing(annotations: Mapping[str, str], holder: str, ids: Collection[str], until: float) -> Changes:
    """It takes the place of any earlier hold, so it also renews one."""
    kept = _operators_cordon(annotations)
    added = tuple(id for id in ids if id not in kept)
    hold = msgspec.json.encode(DeviceHold(HOLD_VERSION, holder, until, tuple(ids), added)).decode()
    return {CORDON_ANNOTATION: ",".join([*kept, *added]), HOLD_ANNOTATION: hold}


def lifting(annotations: Mapping[str, str]) -> Changes:
    return {CORDON_ANNOTATION: ",".join(_operators_cordon(annotations)) or None, HOLD_ANNOTATION: None}


def lifting_if_lapsed(annotations: Mapping[str, str], now: float) -> Changes:
    hold = read_hold(annotations)
    return lifting(annotations) if hold is not None and hold.until < now else {}


def node_path(name: str) -> str:
    return f"/api/v1/nodes/{quote(name, safe='')}"


async def change_annotations(api: Api, name: str, decide: Callable[[Mapping[str, str]], Changes]) -> None:
    """Applies only to the node as `decide` saw it, so that nobody else's change of the cordon is lost."""
    for tries_left in reversed(range(_TRIES)):
        metadata = (await api.get(node_path(name), NodeObject, timeout_s=10)).metadata
        changes = decide(metadata.annotations)
        if not changes:
            return
        patch = {"metadata": {"resourceVersion": metadata.resource_version, "annotations": changes}}
        try:
            await api.patch(node_path(name), patch, NodeObject)
        except ApiError as error:
            if error.status != _CONFLICT or not tries_left:
                raise
        else:
            return
