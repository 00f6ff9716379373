"""Finds the device configuration in a file, which may be bare, a ConfigMap, or all that Helm rendered."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from aliquot.config.hami.schema import ConfigFile
from aliquot.support.documents import convert, load_documents, read_settings
from aliquot.support.errors import InputError, located, one_of
from aliquot.support.keys import KeyCheck
from aliquot.support.schema import layout_of

_CONFIG_MAP_KEYS = ("device-config.yaml", "config.json", "node-config.yaml")
_LAYOUT = layout_of(ConfigFile)
_SECTIONS = ConfigFile.__struct_fields__
_STARTS_A_SECTION = re.compile(rf'^(?:{"|".join(_SECTIONS)}):|"nodeconfig"\s*:', re.IGNORECASE | re.MULTILINE)


class Part(NamedTuple):
    place: str  # the file's name, and the key if it is a ConfigMap
    file: ConfigFile


class PartReader:
    """Reads files into `parts`. What it passes over on the way goes into `warnings`."""

    def __init__(self, *, fold_case: bool) -> None:
        self._fold_case = fold_case
        self.parts: list[Part] = []
        self.warnings: list[str] = []

    def read(self, name: str, data: bytes) -> None:
        passed_over: list[str] = []
        found: list[tuple[str, Any]] = []
        with located(name):
            for document in load_documents(data):
                found += self._find(document, passed_over)
            if not found:
                advice = "Give a file with the key nvidia or vnpus, or its ConfigMap."
                raise InputError(" ".join([f"no device configuration found. {advice}", *passed_over[:1]]))
        self.warnings += [f"{name}: {remark}" for remark in passed_over]

        for config_map_key, document in found:
            place = f"{name}: {config_map_key}" if config_map_key else name
            with located(place):
                file, strays = read_settings(document, ConfigFile, fold_case=self._fold_case)
            self.parts.append(Part(place, file))
            self.warnings += [f"{place}: {stray}" for stray in strays]
            self.warnings += [f"{place}: {remark}" for remark in _impossible_node_names(file)]

    def _find(self, document: Any, passed_over: list[str]) -> Iterator[tuple[str, Any]]:
        """Yield each configuration in a document, after its key in a ConfigMap if it has one."""
        if not isinstance(document, dict):
            passed_over.append("a document is not a mapping, so it is not read. Start it with a key such as nvidia.")
        elif isinstance(document.get("items"), list):
            for item in document["items"]:
                yield from self._find(item, passed_over)
        elif document.get("kind") == "ConfigMap" and isinstance(document.get("data"), dict):
            yield from _in_config_map(document["data"], passed_over)
        else:
            check = KeyCheck(document, _LAYOUT, fold_case=self._fold_case)
            if _has_section(check.respelled):
                yield "", document
            elif "kind" not in document:  # Other Kubernetes objects are no concern of ours.
                passed_over += map(str, check.strays)


def _in_config_map(data: dict[Any, Any], passed_over: list[str]) -> Iterator[tuple[str, Any]]:
    for key in _CONFIG_MAP_KEYS:
        with located(key):
            documents = load_documents(convert(data.get(key, ""), str))
        for document in documents:
            # HAMi's chart has a second config.json, which holds a policy for kube-scheduler.
            is_other_object = isinstance(document, dict) and "kind" in document and not _has_section(document)
            yield key, {} if is_other_object else document

    for key, text in data.items():
        if key not in _CONFIG_MAP_KEYS and (key in _SECTIONS or _STARTS_A_SECTION.search(str(text))):
            passed_over.append(f"data: unknown key {key!s:.80}. Put the settings under {one_of(_CONFIG_MAP_KEYS)}.")


def _impossible_node_names(file: ConfigFile) -> Iterator[str]:
    names = [node.name for node in file.nodeconfig] + [node.name for node in file.nodes]
    for name in names:
        if not re.fullmatch(r"\S+", name):
            yield f"no node can be called {name[:80]!r}, so its settings are not used. Write its name, with no spaces."


def _has_section(document: dict[Any, Any]) -> bool:
    return any(section in document for section in _SECTIONS)
