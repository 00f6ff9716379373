"""HAMi's pod annotations that choose among Ascend chips."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from aliquot.model.kind import Kind
from aliquot.model.request import Mode, Selector
from aliquot.support.errors import InputError, suggestion
from aliquot.support.text import comma_list

NPU_MODE = "huawei.com/vnpu-mode"
SOFT = "hami-core"  # its value for soft slices
SOFT_NODE = "hami-vnpu-core"  # HAMi's plugin writes "true" or "false" under this on its node.
CHIP_IDS = re.compile(r"hami\.io/(?P<avoid>no-)?use-(?P<word>.+)-uuid")

_MODES: dict[str, Mode] = {SOFT: "soft", "template": "template"}


def asked_mode(annotations: Mapping[str, str]) -> Mode | None:
    return _MODES.get(annotations.get(NPU_MODE, "").strip())


def chip_selectors(annotations: Mapping[str, str], kinds: Mapping[str, Kind]) -> dict[str, Selector]:
    _check_mode(annotations)
    selectors: dict[str, Selector] = {}
    for key, value in annotations.items():
        match = CHIP_IDS.fullmatch(key)
        if match is None:
            continue
        kind = _kind_called(match["word"], kinds)
        if kind is None:
            raise InputError(f"annotation {key} names no known chip.{suggestion(match['word'], kinds)}")
        # A chip and its alias may each have an annotation.
        selector = selectors.get(kind.name, Selector())
        ids = frozenset(comma_list(value))
        if match["avoid"]:
            selectors[kind.name] = replace(selector, not_ids=selector.not_ids | ids)
        else:
            selectors[kind.name] = replace(selector, ids=selector.ids | ids)
    return selectors


def _kind_called(word: str, kinds: Mapping[str, Kind]) -> Kind | None:
    for known, kind in kinds.items():
        if known.lower() == word.lower():
            return kind
    return None


def _check_mode(annotations: Mapping[str, str]) -> None:
    mode = annotations.get(NPU_MODE, "").strip()
    if mode and mode not in _MODES:
        raise InputError(
            f"annotation {NPU_MODE}: {mode[:40]} is not supported. Write {SOFT} for a soft slice, or template."
        )
