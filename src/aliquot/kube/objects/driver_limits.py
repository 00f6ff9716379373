"""The annotation in which a node's agent says what limits the vendor's driver keeps on a pod's containers."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from aliquot.kube.objects.resizes import AGENT_PREFIX

DRIVER_LIMITS_ANNOTATION = f"{AGENT_PREFIX}driver-limits"


class DriverLimit(Struct, frozen=True, omit_defaults=True):
    """Of one container, as it runs or as it last ran."""

    limits_mib: dict[str, int] = {}  # by the device's id
    problem: str | None = None  # why one is missing, or is not what it should be


class _Stored(Struct):
    version: Literal[1]
    containers: dict[str, DriverLimit]


def read_driver_limits(annotations: Mapping[str, str]) -> dict[str, DriverLimit]:
    """Return the limits by container. An annotation that can't be read vouches for none."""
    try:
        return msgspec.json.decode(annotations.get(DRIVER_LIMITS_ANNOTATION, ""), type=_Stored).containers
    except (msgspec.DecodeError, RecursionError):
        return {}


def written_driver_limits(limits: Mapping[str, DriverLimit]) -> dict[str, str]:
    text = msgspec.json.encode(_Stored(version=1, containers=dict(limits)), order="sorted")
    return {DRIVER_LIMITS_ANNOTATION: text.decode()}
