"""Reads HAMi's pod annotations into preferences."""

import re
from typing import cast, get_args

from aliquot.config.config import Config
from aliquot.model.device import CORDON_ANNOTATION, NVIDIA
from aliquot.model.request import Direction, Preferences, Selector, SortKey
from aliquot.support.errors import InputError, suggestion

USE_MODELS = "nvidia.com/use-gputype"
AVOID_MODELS = "nvidia.com/nouse-gputype"
USE_GPUS = "nvidia.com/use-gpuuuid"
AVOID_GPUS = "nvidia.com/nouse-gpuuuid"
NUMA_BIND = "nvidia.com/numa-bind"
GPU_MODE = "nvidia.com/vgpu-mode"
NPU_MODE = "huawei.com/vnpu-mode"
NODE_POLICY = "hami.io/node-scheduler-policy"
DEVICE_POLICY = "hami.io/gpu-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"

MAX_NAME_LENGTH = 317  # of any name in Kubernetes: a DNS prefix, a slash and 63 characters
MAX_TOTAL_LENGTH = 2**18  # Kubernetes' own limit, which it applies only after the webhook
MAX_KEYS = 64  # under the prefixes that we read
MAX_MODELS = 64  # Each is looked for in every device's name.

_PREFIXES = ("hami.io/", "nvidia.com/")
_KNOWN = (
    USE_MODELS,
    AVOID_MODELS,
    USE_GPUS,
    AVOID_GPUS,
    NUMA_BIND,
    GPU_MODE,
    NPU_MODE,
    NODE_POLICY,
    DEVICE_POLICY,
    WEIGHTS,
)
_CHIP_IDS = re.compile(r"hami\.io/(no-)?use-(.+)-uuid")
_HAMI_RECORD = re.compile(
    r"hami\.io/(.+-devices-(allocated|to-allocate)|vgpu-node|vgpu-time|bind-time|bind-phase)"
    r"|huawei\.com/Ascend[\w-]+|predicate-time"
)
_FOR_NODES = re.compile(
    rf"{CORDON_ANNOTATION}|hami-vnpu-core|hami\.io/(mutex\.lock|node-(handshake|register|nvidia).*)"
)
_BOOLEANS = dict.fromkeys(("1", "t", "true"), True) | dict.fromkeys(("", "0", "f", "false"), False)


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def is_hami_record(key: str) -> bool:
    """Whether HAMi wrote this about a pod it placed. On a new pod it is left over from a copy."""
    return _HAMI_RECORD.fullmatch(key) is not None


def read_preferences(annotations: dict[str, str], config: Config, warnings: list[str]) -> Preferences:
    _check_size(annotations)
    _check_keys(annotations, warnings)
    _check_modes(annotations)
    node_order = _choices(annotations, NODE_POLICY, get_args(Direction))
    if len(node_order) > 1:
        raise InputError(f"annotation {NODE_POLICY} takes one policy. Write binpack or spread.")
    device_policy = _choices(annotations, DEVICE_POLICY, (*get_args(SortKey), "mutex", "topology-aware"))
    return Preferences(
        selectors={NVIDIA: _gpu_selector(annotations), **_chip_selectors(annotations, config)},
        node_order=cast(Direction, node_order[0]) if node_order else None,
        device_order=tuple(cast(SortKey, key) for key in device_policy if key in get_args(SortKey)),
        idle_only="mutex" in device_policy,
        spare_linked="topology-aware" in device_policy,
        weights=_weights(annotations.get(WEIGHTS, "")),
    )


def _check_size(annotations: dict[str, str]) -> None:
    if sum(len(key) + len(value) for key, value in annotations.items()) > MAX_TOTAL_LENGTH:
        raise InputError(f"its annotations are larger than {MAX_TOTAL_LENGTH // 1024} KiB. Move data to a ConfigMap.")
    if long := next((key for key in annotations if len(key) > MAX_NAME_LENGTH), None):
        raise InputError(f"annotation {long[:63]}... has too long a name. Shorten it.")
    if sum(key.startswith(_PREFIXES) for key in annotations) > MAX_KEYS:
        raise InputError(f"more than {MAX_KEYS} annotations start with {' or '.join(_PREFIXES)}. Remove some.")


def _check_keys(annotations: dict[str, str], warnings: list[str]) -> None:
    for key in annotations:
        if _FOR_NODES.fullmatch(key):
            raise InputError(f"annotation {key} belongs on a node. Remove it from the pod.")
        if is_hami_record(key):
            warnings.append(f"annotation {key} is HAMi's record of another pod, and is removed.")
        elif key.startswith(_PREFIXES) and key not in _KNOWN and not _CHIP_IDS.fullmatch(key):
            warnings.append(f"annotation {key} has no effect.{suggestion(key, _KNOWN)}")


def _check_modes(annotations: dict[str, str]) -> None:
    if (mode := annotations.get(GPU_MODE, "").strip()) and "hami-core" not in mode:
        raise InputError(
            f"annotation {GPU_MODE}: {mode[:40]} is not supported, as MIG and MPS are not. "
            "Remove it to share the GPU by memory and compute limits."
        )
    if (mode := annotations.get(NPU_MODE, "").strip()) not in ("", "template"):
        raise InputError(
            f"annotation {NPU_MODE}: {mode[:40]} is not supported, as Ascend soft slicing is not. "
            "Remove it to get a template."
        )


def _choices(annotations: dict[str, str], key: str, allowed: tuple[str, ...]) -> list[str]:
    chosen = comma_list(annotations.get(key, ""))
    if unknown := next((choice for choice in chosen if choice not in allowed), None):
        raise InputError(f"annotation {key}: {unknown[:40]!r} is not a policy. Choose from {', '.join(allowed)}.")
    return list(dict.fromkeys(chosen))


def _gpu_selector(annotations: dict[str, str]) -> Selector:
    numa_bind = _BOOLEANS.get(annotations.get(NUMA_BIND, "").strip().lower())
    if numa_bind is None:
        raise InputError(f"annotation {NUMA_BIND} is {annotations[NUMA_BIND][:40]!r}. Write true or false.")
    return Selector(
        models=_models(annotations, USE_MODELS),
        not_models=_models(annotations, AVOID_MODELS),
        ids=frozenset(comma_list(annotations.get(USE_GPUS, ""))),
        not_ids=frozenset(comma_list(annotations.get(AVOID_GPUS, ""))),
        one_numa_node=numa_bind,
    )


def _models(annotations: dict[str, str], key: str) -> tuple[str, ...]:
    models = comma_list(annotations.get(key, "").lower())
    if len(models) > MAX_MODELS:
        raise InputError(f"annotation {key} lists more than {MAX_MODELS} models. List fewer: part of a name matches.")
    return tuple(models)


def _chip_selectors(annotations: dict[str, str], config: Config) -> dict[str, Selector]:
    selectors: dict[str, Selector] = {}
    for key, value in annotations.items():
        if match := _CHIP_IDS.fullmatch(key):
            words = config.chip_words()
            word = next((own for other, own in words.items() if other.lower() == match[2].lower()), None)
            if word is None:
                raise InputError(f"annotation {key} names no known chip.{suggestion(match[2], words)}")
            so_far, ids = selectors.get(word, Selector()), frozenset(comma_list(value))
            if match[1]:
                selectors[word] = Selector(ids=so_far.ids, not_ids=so_far.not_ids | ids)
            else:
                selectors[word] = Selector(ids=so_far.ids | ids, not_ids=so_far.not_ids)
    return selectors


def _weights(text: str) -> tuple[int, int, int]:
    if not text.strip():
        return (1, 1, 1)
    terms = [re.fullmatch(r"(slot|core|memory)\s*=\s*([0-9]{1,9})", term) for term in comma_list(text)]
    weights = {term[1]: int(term[2]) for term in terms if term}
    if len(terms) != 3 or len(weights) != 3 or not any(weights.values()):
        raise InputError(
            f"annotation {WEIGHTS} needs three whole numbers, not all 0. Write it like slot=1,core=1,memory=3."
        )
    return (weights["slot"], weights["core"], weights["memory"])
