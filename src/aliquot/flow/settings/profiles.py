"""aliquot.toml: where tasks run, and what their labels mean there."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from aliquot.flow.settings.resources import Resources, Settings, combine, parse_settings
from aliquot.support.errors import InputError, closest, located, suggestion
from aliquot.support.quantity import duration_s, size_mib

PROFILES_FILE = "aliquot.toml"
DEFAULT_PROFILE = "local"
Positive = Annotated[int, Meta(ge=1)]
_MAX_FILE_BYTES = 2**20
# Settings that are written with a unit: the field of Site that each becomes, and its parser.
_WITH_UNITS = {
    "file_wait": ("file_wait_s", duration_s),
    "poll": ("poll_s", duration_s),
    "max_memory": ("max_memory_mib", size_mib),
    "shard_memory": ("shard_memory_mib", size_mib),
}
_RULE_TABLES = ("labels", "tasks")
_ONLY_FOR_CLUSTERS = {"account", "partition", "image", "namespace", "volumes"}


class Site(Struct, frozen=True, omit_defaults=True):
    """What an executor needs to know, apart from each task's resources."""

    executor: Literal["local", "slurm", "kubernetes"] = "local"
    max_jobs: Positive = 100  # queued or running
    # Local
    max_cpus: Positive | None = None
    max_memory_mib: int | None = None
    # Slurm and Kubernetes
    poll_s: int = 30  # between questions to the scheduler
    file_wait_s: int = 270  # for files that another node has written
    # Slurm
    array_size: Positive = 100
    shards_per_gpu: Positive | None = None
    shard_memory_mib: int | None = None
    # Kubernetes
    namespace: str = "default"
    kubeconfig: str | None = None
    volumes: tuple[tuple[str, str], ...] = ()  # where each claim is mounted, in pods and on this machine alike


_UNIT_FIELDS = [field for field, _ in _WITH_UNITS.values()]
_SITE_NAMES = [*_WITH_UNITS, *(field for field in Site.__struct_fields__ if field not in _UNIT_FIELDS)]


class Profile(Struct, frozen=True):
    name: str = DEFAULT_PROFILE
    site: Site = Site()
    defaults: Settings = {}
    labels: dict[str, Settings] = {}
    tasks: dict[str, Settings] = {}

    def resources(self, name: str, labels: Sequence[str], own: Settings) -> Resources:
        """Return a task's resources.

        From the weakest, they come from the profile's defaults, the task's own settings, its labels', and those under
        its name.
        """
        layers = [self.defaults]
        if "gpu" in labels:
            layers.append({"gpus": 1})
        if "npu" in labels:
            layers.append({"npus": 1})
        layers.append(own)
        layers += [self.labels.get(label, {}) for label in labels]
        layers.append(self.tasks.get(name, {}))
        return combine(layers)

    def misspelt_rules(self, task_names: Collection[str], labels: Collection[str]) -> Iterator[str]:
        """Yield a warning for each rule that matches none of these, but nearly does.

        A rule that is like none of them is left alone, since several workflows may share a profile.
        """
        for table, rules, names in (("tasks", self.tasks, task_names), ("labels", self.labels, labels)):
            for written in sorted(rules.keys() - set(names)):
                if meant := closest(written, set(names) - rules.keys(), likeness=0.8):
                    yield f"[profiles.{self.name}.{table}.{written}] applies to no task. Did you mean {meant}?"


def load_profile(name: str | None, start: Path) -> Profile:
    """Read a profile from the nearest aliquot.toml at or above `start`, or else from the current folder's."""
    path = _find_file(start)
    name = name or os.environ.get("ALIQUOT_PROFILE") or DEFAULT_PROFILE
    if path is None:
        if name != DEFAULT_PROFILE:
            raise InputError(f"there is no {PROFILES_FILE} to hold the profile {name}. aliquot flow init writes one.")
        return Profile()
    with located(os.path.relpath(path)):
        try:
            with path.open("rb") as file:
                return parse_profile(name, file.read(_MAX_FILE_BYTES + 1))
        except OSError as error:
            raise InputError(f"{error.strerror}.") from None


def _find_file(start: Path) -> Path | None:
    for folder in (start.absolute(), *start.absolute().parents, Path.cwd()):
        if os.path.exists(folder / PROFILES_FILE):
            return folder / PROFILES_FILE
    return None


def parse_profile(name: str, data: bytes) -> Profile:
    from aliquot.support.documents import convert, load_toml

    document = load_toml(data)
    if strays := document.keys() - {"profiles"}:
        raise InputError(f"{min(strays)[:40]} is outside any profile. Put it under [profiles.NAME].")
    with located("profiles"):
        profiles = {DEFAULT_PROFILE: Settings()} | convert(document.get("profiles", {}), dict[str, dict[str, Any]])
    for written_name in profiles:
        # The default profile needs no table, so nothing else would tell that this one is not used.
        differs_in_case = written_name != name and written_name.lower() == name
        if differs_in_case and name == DEFAULT_PROFILE and not profiles[name]:
            raise InputError(f"[profiles.{written_name}] is not the default profile. Did you mean [profiles.{name}]?")
    if name not in profiles:
        raise InputError(f"there is no profile {name[:40]}.{suggestion(name, profiles)} It has {', '.join(profiles)}.")
    with located(f"[profiles.{name}]"):
        return _parse_table(name, _expanded(profiles[name]))


def _parse_table(name: str, table: dict[str, Any]) -> Profile:
    """Split a profile's table into the site, the rules for labels and tasks, and the defaults for every task."""
    from aliquot.support.documents import convert

    site = _site_fields(table)
    defaults = {key: value for key, value in table.items() if key not in (*_SITE_NAMES, *_RULE_TABLES)}
    for_clusters = _ONLY_FOR_CLUSTERS & table.keys()
    if for_clusters and "executor" not in site:
        parse_settings(defaults, _SITE_NAMES)  # A misspelt `executor` is the better thing to report.
        raise InputError(f'it sets {min(for_clusters)}, but would run here. Add executor = "slurm" or "kubernetes".')
    if "volumes" in site:
        with located("volumes"):
            site["volumes"] = list(convert(site["volumes"], dict[str, str]).items())
    labels = _parse_rules(table, "labels")
    tasks = _parse_rules(table, "tasks")
    return Profile(
        name=name,
        site=convert(site, Site),
        defaults=parse_settings(defaults, [*_SITE_NAMES, *_RULE_TABLES]),
        labels=labels,
        tasks=tasks,
    )


def _site_fields(table: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in table.items():
        if key in _WITH_UNITS:
            field, parse = _WITH_UNITS[key]
            with located(key):
                fields[field] = parse(value)
        elif key in _SITE_NAMES:
            fields[key] = value
    return fields


def _parse_rules(table: dict[str, Any], key: str) -> dict[str, Settings]:
    """Parse the settings for each label, or for each task."""
    from aliquot.support.documents import convert

    rules = {}
    with located(key):
        for name, written in convert(table.get(key, {}), dict[str, dict[str, Any]]).items():
            with located(name):
                rules[name] = parse_settings(written)
    return rules


def _expanded(value: Any) -> Any:
    """Replace each ${NAME} from the environment, except in `setup`, which the task's own shell expands."""
    if isinstance(value, dict):
        return {key: item if key == "setup" else _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_expanded, value))
    if not isinstance(value, str):
        return value
    try:
        return re.sub(r"\$\{(\w+)\}", lambda match: os.environ[match[1]], value)
    except KeyError as error:
        raise InputError(f"it uses ${{{error.args[0]}}}, which is not set. Export it, or write its value.") from None
