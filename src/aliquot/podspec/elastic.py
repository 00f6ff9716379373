"""Reads how far past its guaranteed memory each of a pod's containers may grow."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from aliquot.model.device import Label
from aliquot.model.resize import Size
from aliquot.support.errors import InputError, located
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
