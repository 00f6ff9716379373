"""The annotations through which a running pod's slices change size. Each has one writer.

    whoever may change the pod      the scheduler                     the node's agent

    Request ----------------------> reserves any growth
                                    Record, with a Step ------------> changes the limiter's limits
                                    frees what was given up <-------- Report
    reads the Answer <------------- the new grant, and Record

An elastic container's Wish comes from the agent, and takes the place of a Request. While a Record has a Step, the
container has either its grant's size or the Step's, so both are set aside. The pod is the only record: a scheduler or
an agent that starts anew goes on from whatever it finds there.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from aliquot.model.device import MAX_DEVICES, Label, Natural, Positive
from aliquot.model.grant import Grant, Slice
from aliquot.model.resize import Percent, Refusal, ResizeRefusedError, Size, covering
from aliquot.support.errors import InputError, one_of

AGENT_PREFIX = "agent.aliquot.io/"  # Only a pod's own node's agent may set or change its annotations under this.

REQUEST_ANNOTATION = "aliquot.io/resize"
RECORD_ANNOTATION = "scheduler.aliquot.io/resize"
REPORT_ANNOTATION = f"{AGENT_PREFIX}resized"
WISH_ANNOTATION = f"{AGENT_PREFIX}wish"

_MOST_CHARACTERS = 2**16

Limits = Annotated[tuple[Natural, ...], Meta(max_length=MAX_DEVICES)]  # in MiB, in the order of a grant's slices


class Request(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Asks for a container's guaranteed size to change. It is served once, and is new if its id is."""

    version: Literal[1]
    id: Label
    container: Label = ""  # or a written claim's holder. It may be left out if the pod has only one grant.
    memory_mib: Positive | None = None
    cores: Percent | None = None
    reason: Annotated[str, Meta(max_length=300)] = ""  # for the event

    @property
    def size(self) -> Size:
        return Size(self.memory_mib, self.cores)


class Step(Struct, frozen=True, omit_defaults=True):
    """What the agent is to make of one container's limits. It carries out each number once, or again after a crash."""

    number: Natural
    container: Label
    slices: Annotated[tuple[Slice, ...], Meta(min_length=1, max_length=MAX_DEVICES)]
    # If so, memory limits go down towards these only as far as what the container holds, and that is no refusal.
    yielding: bool = False
    request: Label | None = None  # the id of the Request that it serves
    wish: Natural | None = None  # or the number of the Wish
    reason: str = ""
    # The id of a Request, if this step changes nothing and only finds out whether the limiter can be resized at all.
    trial_for: Label | None = None


class Answer(Struct, frozen=True, omit_defaults=True):
    request: Label
    refusal: Refusal | None = None  # None: the new limits hold
    strands_memory: bool = False  # as in an Outcome. Whoever may resize a pod may be unable to read its node.


class Record(Struct, frozen=True, omit_defaults=True):
    version: Literal[1]
    steps: Natural = 0  # how many there have been
    step: Step | None = None  # the one under way
    answer: Answer | None = None  # to the last Request that was served
    # The number of the last Wish that was served. What it asked for and the grant doesn't have was denied.
    wish: Natural = 0


class Report(Struct, frozen=True, omit_defaults=True):
    """What became of a Step."""

    version: Literal[1]
    step: Natural
    limits_mib: Limits = ()  # that now hold, unless it was refused
    refusal: Refusal | None = None


class Wish(Struct, frozen=True, omit_defaults=True):
    """The memory limits that a container with a ceiling should have: more for an allocation that waits, or less.

    The agent writes the next only once this one has been served.
    """

    version: Literal[1]
    number: Positive
    container: Label
    limits_mib: Limits  # the least that will do. The scheduler may lend a little more, to be asked less often.


_Stored = TypeVar("_Stored", Request, Record, Report, Wish)
_KEYS: dict[type, str] = {
    Request: REQUEST_ANNOTATION,
    Record: RECORD_ANNOTATION,
    Report: REPORT_ANNOTATION,
    Wish: WISH_ANNOTATION,
}


def read(kind: type[_Stored], annotations: Mapping[str, str]) -> _Stored | None:
    """Return the pod's annotation of this kind, if it has one. Raise InputError if that can't be read."""
    key = _KEYS[kind]
    text = annotations.get(key)
    if text is None:
        return None
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"annotation {key} is longer than {_MOST_CHARACTERS} characters.")
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"annotation {key} can't be read: {str(error)[:200]}.") from None


def readable(kind: type[_Stored], annotations: Mapping[str, str]) -> _Stored | None:
    """Return the pod's annotation of this kind, if it has one that can be read."""
    try:
        return read(kind, annotations)
    except InputError:
        return None


def written(value: Request | Record | Report | Wish) -> dict[str, str]:
    """Return the annotation that holds the value."""
    return {_KEYS[type(value)]: msgspec.json.encode(value).decode()}


def set_aside(grants: tuple[Grant, ...], step: Step | None) -> tuple[Grant, ...]:
    """Return grants that cover both sizes of a step. Raise InputError if it is not a step of theirs."""
    if step is None:
        return grants
    covers = []
    for grant in grants:
        if grant.container != step.container:
            covers.append(grant)
            continue
        if [piece.id for piece in grant.slices] != [piece.id for piece in step.slices]:
            raise InputError(f"annotation {RECORD_ANNOTATION} names other devices than its grant.")
        covers.append(Grant(grant.container, grant.role, covering(grant.slices, step.slices)))
    return tuple(covers)


def grant_named(grants: Sequence[Grant], container: str) -> Grant:
    """Return the container's grant, or with no name the pod's only one. Raise ResizeRefusedError if there is none."""
    if not grants:
        raise ResizeRefusedError("impossible", "it has no slice that Aliquot placed. If HAMi did, create it again.")
    lasting = {grant.container: grant for grant in grants if grant.role != "init"}
    if not lasting:
        raise ResizeRefusedError("impossible", "only its init containers have slices, and those can't be resized.")
    if not container and len(lasting) > 1:
        raise ResizeRefusedError("impossible", f"it has several slices. Name the container: {one_of(lasting)}.")
    grant = lasting.get(container or next(iter(lasting)))
    if grant is None:
        raise ResizeRefusedError("impossible", f"{container!r} has no slice to resize. Choose {one_of(lasting)}.")
    return grant
