"""Reads how far past its guaranteed memory each of a pod's containers may grow."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.model.device import Label
from aliquot.model.grant import Grant
from aliquot.model.request import ContainerRequest, JobRequest
from aliquot.model.resize import Size
from aliquot.podspec.claims import is_claimed
from aliquot.support.errors import InputError, located, suggestion
from aliquot.support.quantity import size_mib
from aliquot.support.text import comma_list

CEILING_ANNOTATION = "aliquot.io/memory-ceiling"
# Right-sizing notes here what a container had before it was cut. At its limit the container gets that memory back, as
# a guaranteed resize. Anyone who can write this could ask for that resize too.
CUT_ANNOTATION = "aliquot.io/cut-from"

EVERY_CONTAINER = ""
_MOST_CONTAINERS = 64
_MOST_MIB = 2**31


class _Cuts(Struct):
    version: Literal[1]
    containers: Annotated[dict[Label, Size], Meta(max_length=_MOST_CONTAINERS)]


def read_ceilings(annotations: Mapping[str, str]) -> dict[str, int]:
    """Return the ceilings in MiB, by container or under EVERY_CONTAINER. Raise InputError if they can't be read."""
    if CEILING_ANNOTATION not in annotations:
        return {}
    with located(f"annotation {CEILING_ANNOTATION}"):
        terms = comma_list(annotations[CEILING_ANNOTATION])
        if not 0 < len(terms) <= _MOST_CONTAINERS:
            raise InputError(f"it needs 1 to {_MOST_CONTAINERS} sizes. Write it like 40Gi, or main=40Gi,side=8Gi.")
        ceilings: dict[str, int] = {}
        for term in terms:
            name, _, size = term.rpartition("=")
            container = name.strip()
            if container in ceilings:
                raise InputError(f"it has two sizes for {container[:63] or 'every container'}. Keep one.")
            ceilings[container] = min(size_mib(size), _MOST_MIB)
    return ceilings


def read_cuts(annotations: Mapping[str, str]) -> dict[str, Size]:
    """Return, by container, the size that it was cut from. Raise InputError if that can't be read."""
    if CUT_ANNOTATION not in annotations:
        return {}
    try:
        return msgspec.json.decode(annotations[CUT_ANNOTATION], type=_Cuts).containers
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"annotation {CUT_ANNOTATION} can't be read: {str(error)[:200]}. Remove it.") from None


def written_cuts(cuts: Mapping[str, Size]) -> str | None:
    """Return the annotation's value, or None if there should be none."""
    if not cuts:
        return None
    return msgspec.json.encode(_Cuts(version=1, containers=dict(cuts))).decode()


def loan_ceiling_mib(annotations: Mapping[str, str], container: str) -> int:
    """Return how far a container may borrow, or 0. An annotation that was spoilt after admission gives no ceiling."""
    try:
        ceilings = read_ceilings(annotations)
    except InputError:
        return 0
    return ceilings.get(container, ceilings.get(EVERY_CONTAINER, 0))


def cut_from_mib(annotations: Mapping[str, str], container: str) -> int:
    """Return the memory that a container had before right-sizing cut it, or 0."""
    try:
        former = read_cuts(annotations).get(container, Size())
    except InputError:
        return 0
    return former.memory_mib or 0


def with_ceiling(grant: Grant, annotations: Mapping[str, str], config: Config) -> Grant:
    """Return the grant with the ceiling up to which its limiter asks for more, as a loan or to undo a cut."""
    ceiling_mib = max(loan_ceiling_mib(annotations, grant.container), cut_from_mib(annotations, grant.container))
    is_fixed = any(config.vendor_of(piece.kind).why_fixed(piece.mode, piece.template) for piece in grant.slices)
    if is_fixed or grant.role == "init":
        return grant
    slices = []
    for piece in grant.slices:
        can_grow = ceiling_mib > piece.guaranteed_mib or piece.borrowed_mib > 0
        slices.append(replace(piece, ceiling_mib=max(ceiling_mib, piece.memory_mib) if can_grow else 0))
    return replace(grant, slices=tuple(slices))


def check_ceilings(annotations: Mapping[str, str], job_request: JobRequest, config: Config) -> None:
    """Refuse a new pod's ceiling that could have no effect."""
    ceilings = read_ceilings(annotations)
    with located(f"annotation {CEILING_ANNOTATION}"):
        for container, ceiling_mib in ceilings.items():
            askers = [each for each in job_request.containers if container in (each.container, EVERY_CONTAINER)]
            if not askers:
                if is_claimed(container):
                    continue  # A written claim is read only after admission.
                hint = suggestion(container, [each.container for each in job_request.containers])
                raise InputError(f"{container[:63]!r} is no container that asks for a device.{hint}")
            reasons = [_why_not_elastic(asker, ceiling_mib, config) for asker in askers]
            if all(reasons):
                raise InputError(f'container "{askers[-1].container}" can\'t be elastic: {reasons[-1]}')


def _why_not_elastic(asker: ContainerRequest, ceiling_mib: int, config: Config) -> str | None:
    request = asker.request
    if asker.role == "init":
        return "it is an init container."
    if reason := config.vendor_of(request.kind).why_fixed(request.mode, request.template):
        return f"{reason}. Remove the annotation."
    memory = config.kinds[request.kind].resources.memory
    if request.memory_mib is None and request.memory_percent == 100:
        return f"it is guaranteed all of its device's memory. Set {memory} to what it must have."
    if request.memory_mib is not None and request.memory_mib >= ceiling_mib:
        return f"its ceiling of {ceiling_mib} MiB is not above the {request.memory_mib} of {memory}. Raise the ceiling."
    return None
