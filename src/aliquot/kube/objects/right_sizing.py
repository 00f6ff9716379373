"""What right-sizing stores. No I/O.

The *store* is a ConfigMap in Aliquot's namespace. The controller writes it, and the webhook reads it. A pod's *notes*
are an annotation that says what it had before it was cut. Whoever can change those could also resize the pod.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from aliquot.model.device import Label, Natural, Positive
from aliquot.model.request import Request
from aliquot.model.resize import Percent
from aliquot.podspec.pod import ApiObject, Metadata
from aliquot.podspec.right_sizing import Bounds, Mode
from aliquot.support.errors import InputError

STORE_NAME = "aliquot-rightsize"
STORE_KEY = "workloads.json"
NOTES_ANNOTATION = "aliquot.io/right-sized"

_MOST_CONTAINERS = 64
_DIGEST_LENGTH = 12

Time = Annotated[int, Meta(ge=0, le=2**53)]  # in seconds since 1970


class Amount(Struct, frozen=True):
    """Of each of a container's devices."""

    memory_mib: Positive
    cores: Percent  # 0 is no cap

    def __str__(self) -> str:
        return f"{self.memory_mib} MiB and {f'{self.cores}%' if self.cores else 'no cap'}"


class Cut(Struct, frozen=True, omit_defaults=True):
    size: Amount
    since: Time
    # For a template or a MIG instance, the request that is rounded up to that size. With 0 cores it names none.
    written: Amount | None = None


class Undoing(Struct, frozen=True, omit_defaults=True):
    """What the cuts that were undone have taught."""

    at: Time
    count: Natural
    why: str
    too_small_mib: Natural = 0
    keeps_cap: bool = False


class Workload(Struct, frozen=True, omit_defaults=True):
    """One container of like pods, for as long as its image and its own request stay the same."""

    name: str  # NAMESPACE/NAME/CONTAINER
    variant: str
    mode: Mode | None  # None: its pods have opted out
    first_seen: Time
    last_seen: Time
    evidence_from: Time = 0
    bounds: Bounds = Bounds()
    asked: Amount | None = None
    is_soft: bool = False
    is_service: bool = False  # Its pods run until they are deleted.
    cut: Cut | None = None
    undoing: Undoing | None = None
    reported: Amount | None = None  # the last suggestion that had an event
    pods: tuple[str, ...] = ()  # digests of the latest ones' names
    peers: tuple[str, ...] = ()  # the keys of the workloads that ask for the same in its gang

    @property
    def key(self) -> str:
        return workload_key(self.name, self.variant)

    @property
    def namespace(self) -> str:
        return self.name.partition("/")[0]


class Store(Struct, frozen=True):
    version: Literal[1] = 1
    valid_until: Time = 0  # After this, no new pod is cut.
    workloads: tuple[Workload, ...] = ()


class StoreObject(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    data: dict[str, str] = {}

    def read(self) -> Store:
        """Raise InputError if it can't be read."""
        if STORE_KEY not in self.data:
            return Store()
        try:
            return msgspec.json.decode(self.data[STORE_KEY], type=Store)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(
                f"ConfigMap {self.metadata.namespace}/{STORE_NAME} can't be read: {str(error)[:200]}. "
                f"Upgrade Aliquot if a later release wrote it, or else remove its key {STORE_KEY}."
            ) from None


class Admission(Struct, frozen=True):
    """How the webhook changed a container's limits."""

    own_limits: Annotated[dict[str, str], Meta(max_length=_MOST_CONTAINERS)]
    cut_request: Label  # the digest of what it wrote in their place


class Note(Struct, frozen=True, omit_defaults=True):
    """Of one container that has been cut."""

    asked: Amount
    own_request: Label  # its digest
    at: Time  # of the last change
    memory_mib: Natural  # what that change was to leave it with, or what it kept if that was refused
    admission: Admission | None = None
    is_announced: bool = True
    is_fixed: bool = False  # It can't be resized.
    request: Label | None = None  # the id of the resize whose answer has yet to be read
    wish: Natural = 0  # the number of the last Wish before that change
    refusals: Annotated[int, Meta(ge=0, le=10**6)] = 0  # in a row


class Notes(Struct, frozen=True, omit_defaults=True):
    version: Literal[1]
    containers: Annotated[dict[Label, Note], Meta(max_length=_MOST_CONTAINERS)] = {}
    manual: Annotated[tuple[Label, ...], Meta(max_length=_MOST_CONTAINERS)] = ()  # those that their owner has resized


def read_notes(annotations: Mapping[str, str]) -> Notes:
    """Raise InputError if they can't be read."""
    if NOTES_ANNOTATION not in annotations:
        return Notes(version=1)
    try:
        return msgspec.json.decode(annotations[NOTES_ANNOTATION], type=Notes)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"annotation {NOTES_ANNOTATION} can't be read: {str(error)[:200]}. Remove it.") from None


def written_notes(notes: Notes) -> str | None:
    """Return the annotation's value, or None if there should be none."""
    if not (notes.containers or notes.manual):
        return None
    return msgspec.json.encode(notes).decode()


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:_DIGEST_LENGTH]


def request_digest(request: Request) -> str:
    return digest(request.kind, request.count, request.memory_mib, request.memory_percent, request.cores, request.mode)


def variant_of(own_request: str, images: Iterable[str]) -> str:
    return digest(own_request, *images)


def workload_key(name: str, variant: str) -> str:
    return f"{name}@{variant}"


def stores_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/configmaps"
