"""Compares drivers' versions."""

import re

from aliquot.model.check import Check


def check_driver_version(brand: str, version: str, oldest: str) -> Check:
    name = f"{brand} driver"
    if is_older(version, oldest):
        return Check(name, "failed", f"{version} is too old", f"Upgrade it to {oldest} or newer.")
    return Check(name, "ok", version)


def is_older(version: str, other: str) -> bool:
    return _sort_key(version) < _sort_key(other)


def _sort_key(version: str) -> list[tuple[bool, int]]:
    """Release candidates come before their release: 24.1.rc1, 24.1.rc3, 24.1.0."""
    key = []
    for candidate_mark, number in re.findall(r"(rc)?(\d+)", version.lower())[:3]:
        is_release = not candidate_mark
        key.append((is_release, int(number)))
    return key
