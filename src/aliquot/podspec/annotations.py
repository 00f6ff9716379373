"""Reads HAMi's pod annotations into preferences. Each vendor reads those that choose among its own devices."""

import re
from typing import cast, get_args

from aliquot.config.config import Config
from aliquot.model.device import CORDON_ANNOTATION
from aliquot.model.request import Direction, Preferences, Selector, SortKey
from aliquot.support.errors import InputError, suggestion
from aliquot.support.text import comma_list
from aliquot.vendors.registry import all_vendors

NODE_POLICY = "hami.io/node-scheduler-policy"
DEVICE_POLICY = "hami.io/gpu-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"

MAX_NAME_LENGTH = 317  # of any name in Kubernetes: a DNS prefix, a slash and 63 characters
MAX_TOTAL_LENGTH = 2**18  # Kubernetes' own limit, which it applies only after the webhook
MAX_KEYS = 64  # under HAMi's prefixes

_HAMIS_PREFIXES = ("hami.io/", "nvidia.com/")
_FOR_EVERY_VENDOR = (NODE_POLICY, DEVICE_POLICY, WEIGHTS)
_HAMI_RECORD = re.compile(
    r"hami\.io/(.+-devices-(allocated|to-allocate)|vgpu-node|vgpu-time|bind-time|bind-phase)"
    r"|huawei\.com/Ascend[\w-]+|predicate-time"
)
_FOR_NODES = re.compile(
    rf"{CORDON_ANNOTATION}|hami-vnpu-core|hami\.io/(mutex\.lock|node-(handshake|register|nvidia).*)"
)
_WEIGHT = re.compile(r"(?P<name>slot|core|memory)\s*=\s*(?P<weight>[0-9]{1,9})")


def is_hami_record(key: str) -> bool:
    """Whether HAMi wrote this about a pod it placed. On a new pod it is left over from a copy."""
    return _HAMI_RECORD.fullmatch(key) is not None


class PreferenceReader:
    def __init__(self, config: Config) -> None:
        self._vendors = all_vendors()
        self._kinds_by_vendor = {vendor.name: config.kinds_of(vendor.name) for vendor in self._vendors}
        known_keys = list(_FOR_EVERY_VENDOR)
        for vendor in self._vendors:
            known_keys += vendor.annotation_keys
        self._known_keys = {_bare_name(key): key for key in known_keys}

    def read(self, annotations: dict[str, str], warnings: list[str]) -> Preferences:
        _check_size(annotations)
        for key in annotations:
            self._check_key(key, warnings)
        selectors: dict[str, Selector] = {}
        for vendor in self._vendors:
            selectors |= vendor.selectors(annotations, self._kinds_by_vendor[vendor.name])

        node_order = _node_order(annotations)
        sort_keys = get_args(SortKey)
        device_policy = _choices(annotations, DEVICE_POLICY, (*sort_keys, "mutex", "topology-aware"))
        return Preferences(
            selectors=selectors,
            node_order=node_order,
            device_order=tuple(cast(SortKey, key) for key in device_policy if key in sort_keys),
            idle_only="mutex" in device_policy,
            spare_linked="topology-aware" in device_policy,
            weights=_weights(annotations.get(WEIGHTS, "")),
        )

    def look_alikes(self, annotations: dict[str, str], labels: dict[str, str]) -> list[str]:
        """Return a warning for each key that has a known annotation's name, but a wrong prefix or the wrong place."""
        warnings = []
        for key in annotations:
            meant = self._known_keys.get(_bare_name(key))
            is_misspelt = meant is not None and key != meant
            if is_misspelt and not key.lower().startswith(_HAMIS_PREFIXES):  # `read` warns of those that start so.
                warnings.append(f"annotation {key} has no effect. Did you mean {meant}?")
        for key in labels:
            if meant := self._known_keys.get(_bare_name(key)):
                warnings.append(f"label {key[:MAX_NAME_LENGTH]} has no effect. Did you mean the annotation {meant}?")
        return warnings[:MAX_KEYS]

    def _check_key(self, key: str, warnings: list[str]) -> None:
        if _FOR_NODES.fullmatch(key):
            raise InputError(f"annotation {key} belongs on a node. Remove it from the pod.")
        if is_hami_record(key):
            warnings.append(f"annotation {key} is HAMi's record of another pod, and is removed.")
        elif key.lower().startswith(_HAMIS_PREFIXES) and not self._is_read(key):
            warnings.append(f"annotation {key} has no effect.{suggestion(key, self._known_keys.values())}")

    def _is_read(self, key: str) -> bool:
        return key in _FOR_EVERY_VENDOR or any(vendor.reads_annotation(key) for vendor in self._vendors)


def _bare_name(key: str) -> str:
    return key.rpartition("/")[2].lower()


def _check_size(annotations: dict[str, str]) -> None:
    if sum(len(key) + len(value) for key, value in annotations.items()) > MAX_TOTAL_LENGTH:
        raise InputError(f"its annotations are larger than {MAX_TOTAL_LENGTH // 1024} KiB. Move data to a ConfigMap.")
    for key in annotations:
        if len(key) > MAX_NAME_LENGTH:
            raise InputError(f"annotation {key[:63]}... has too long a name. Shorten it.")
    hamis_keys = [key for key in annotations if key.lower().startswith(_HAMIS_PREFIXES)]
    if len(hamis_keys) > MAX_KEYS:
        raise InputError(f"more than {MAX_KEYS} annotations start with {' or '.join(_HAMIS_PREFIXES)}. Remove some.")


def _node_order(annotations: dict[str, str]) -> Direction | None:
    chosen = _choices(annotations, NODE_POLICY, get_args(Direction))
    if len(chosen) > 1:
        raise InputError(f"annotation {NODE_POLICY} takes one policy. Write binpack or spread.")
    return cast(Direction, chosen[0]) if chosen else None


def _choices(annotations: dict[str, str], key: str, allowed: tuple[str, ...]) -> list[str]:
    """Return the annotation's list, with each item once."""
    chosen = comma_list(annotations.get(key, ""))
    for choice in chosen:
        if choice not in allowed:
            raise InputError(f"annotation {key}: {choice[:40]!r} is not a policy. Choose from {', '.join(allowed)}.")
    return list(dict.fromkeys(chosen))


def _weights(text: str) -> tuple[int, int, int]:
    if not text.strip():
        return (1, 1, 1)
    terms = comma_list(text)
    weights = {}
    for term in terms:
        if match := _WEIGHT.fullmatch(term):
            weights[match["name"]] = int(match["weight"])
    if len(terms) != 3 or len(weights) != 3 or not any(weights.values()):
        raise InputError(
            f"annotation {WEIGHTS} needs three whole numbers, not all 0. Write it like slot=1,core=1,memory=3."
        )
    return (weights["slot"], weights["core"], weights["memory"])
