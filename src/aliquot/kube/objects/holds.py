"""The room that `aliquot defrag` holds on a node, and how the node records that.

The record is on the node because users can't write there, and because every leader lists the nodes anyway.
"""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from aliquot.model.device import Natural
from aliquot.model.grant import Grant
from aliquot.placement.fleet import Allocation
from aliquot.placement.quota import Account
from aliquot.podspec.pod import Pod
from aliquot.support.errors import InputError

HOLD_PREFIX = "hold.aliquot.io/"  # The rest of the key names one run of the command.
HOLD_VERSION = 1

# The scheduler answers each record with an event about the node. Kubernetes keeps those in this namespace.
ANSWERS = "/api/v1/namespaces/default/events"
ACCEPTED = "RoomHeld"
REFUSED = "RoomTaken"


class Hold(Struct, frozen=True):
    """Room for one pod."""

    namespace: str
    name: str
    uid: str
    controller: str | None  # If there is this UID, the room is for the pod that it makes in place of the one above.
    grants: tuple[Grant, ...]
    cpu_milli: Natural
    host_memory_bytes: int
    quota_scopes: tuple[tuple[str, str], ...]

    def is_for(self, pod: Pod) -> bool:
        if self.controller is None:
            return pod.metadata.uid == self.uid
        # Anyone can name a controller as a pod's owner, but only its own team can do so in its namespace.
        owner = pod.metadata.controller
        return owner is not None and (pod.metadata.namespace, owner.uid) == (self.namespace, self.controller)

    def allocation(self, node: str) -> Allocation:
        account = Account(self.namespace, self.quota_scopes)
        return Allocation(node, self.grants, self.cpu_milli, self.host_memory_bytes, account)


class HoldRecord(Struct, frozen=True):
    """All that one run holds on one node."""

    version: int
    expires: int  # seconds since 1970
    known: frozenset[str]  # the UIDs of the pods that had the node's devices when the plan was made
    leaving: frozenset[str]  # the UIDs of the pods that the run evicts, from any node
    holds: tuple[Hold, ...] = ()
    closed: bool = False  # It is being freed, and takes no device pod.

    def annotation(self) -> str:
        return msgspec.json.encode(self, order="deterministic").decode()


class _Versioned(Struct):
    version: int


def records_by_run(annotations: Mapping[str, str]) -> dict[str, str]:
    """Return the text of each of a node's records."""
    return {key.removeprefix(HOLD_PREFIX): text for key, text in annotations.items() if key.startswith(HOLD_PREFIX)}


def decode_record(text: str) -> HoldRecord:
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != HOLD_VERSION:
            raise InputError(f"it has version {version}. Upgrade Aliquot to read it.")
        return msgspec.json.decode(text, type=HoldRecord)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"it is malformed: {str(error)[:200]}") from None


def expiries_by_run(annotations: Mapping[str, str]) -> dict[str, int]:
    """Return when each of a node's records expires. One that can't be read holds nothing, and is left out."""
    expiries = {}
    for run, text in records_by_run(annotations).items():
        with suppress(InputError):
            expiries[run] = decode_record(text).expires
    return expiries


def answer_name(node: str, run: str) -> str:
    return f"{node}.{run}"
