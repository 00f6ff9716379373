"""Keeps the scheduler off some of a node's devices for a while, for `aliquot selftest`.

The devices are added to the node's cordon annotation, which every scheduler obeys. A second annotation says which of
them the hold added, and until when. If the holder is killed, the node's agent lifts the hold after that time. The two
run on one machine, so they share a clock.
"""

from collections.abc import Callable, Collection, Mapping
from http import HTTPStatus
from urllib.parse import quote

import msgspec
from msgspec import Struct

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.objects.nodes import NodeObject
from aliquot.model.device import CORDON_ANNOTATION
from aliquot.support.text import comma_list

HOLD_ANNOTATION = "aliquot.io/selftest"
HOLD_VERSION = 1

_TRIES = 5

Changes = dict[str, str | None]  # to a node's annotations, where None removes one


class DeviceHold(Struct, frozen=True):
    version: int
    holder: str
    until: float  # seconds since 1970
    devices: tuple[str, ...]
    added: tuple[str, ...]  # An operator's own cordon is not among these, and so stays when the hold is lifted.


def read_hold(annotations: Mapping[str, str]) -> DeviceHold | None:
    """Return the node's hold, if any. One that this version can't read counts as none, and is left to its writer."""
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
    cordoned = comma_list(annotations.get(CORDON_ANNOTATION, ""))
    return [device for device in cordoned if device not in added]


def placing(annotations: Mapping[str, str], holder: str, ids: Collection[str], until: float) -> Changes:
    """Return the changes that place a hold. It replaces any earlier hold, so this also renews one."""
    kept = _operators_cordon(annotations)
    added = tuple(device for device in ids if device not in kept)
    hold = DeviceHold(HOLD_VERSION, holder, until, devices=tuple(ids), added=added)
    return {CORDON_ANNOTATION: ",".join([*kept, *added]), HOLD_ANNOTATION: msgspec.json.encode(hold).decode()}


def lifting(annotations: Mapping[str, str]) -> Changes:
    """Return the changes that lift the hold, and leave the operator's own cordon."""
    kept = _operators_cordon(annotations)
    return {CORDON_ANNOTATION: ",".join(kept) or None, HOLD_ANNOTATION: None}


def lifting_if_lapsed(annotations: Mapping[str, str], now: float) -> Changes:
    hold = read_hold(annotations)
    return lifting(annotations) if hold is not None and hold.until < now else {}


def node_path(name: str) -> str:
    return f"/api/v1/nodes/{quote(name, safe='')}"


async def change_annotations(api: Api, name: str, decide: Callable[[Mapping[str, str]], Changes]) -> None:
    """Make the changes that `decide` returns for the node's annotations.

    They apply only to the node as `decide` saw it, so that nobody else's change of the cordon is lost.
    """
    for tries_left in reversed(range(_TRIES)):
        node = await api.get(node_path(name), NodeObject, timeout_s=10)
        changes = decide(node.metadata.annotations)
        if not changes:
            return
        patch = {"metadata": {"resourceVersion": node.metadata.resource_version, "annotations": changes}}
        try:
            await api.patch(node_path(name), patch, NodeObject)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT or not tries_left:
                raise
        else:
            return
