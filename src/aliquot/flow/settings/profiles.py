"""aliquot.toml: where tasks run, and what their labels mean there."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from aliquot.flow.settings.resources import Resources, Settings, combine, parse_settings
from aliquot.support.errors import InputError, located, suggestion
from aliquot.support.quantity import duration_s, size_mib

PROFILES_FILE = "aliquot.toml"
DEFAULT_PROFILE = "local"
Positive = Annotated[int, Meta(ge=1)]
_WRITTEN = {
    "file_wait": "file_wait_s",
    "poll": "poll_s",
    "max_memory": "max_memory_mib",
    "shard_memory": "shard_memory_mib",
}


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


class Profile(Struct, frozen=True):
    name: str = DEFAULT_PROFILE
    site: Site = Site()
    defaults: Settings = {}
    labels: dict[str, Settings] = {}
    tasks: dict[str, Settings] = {}

    def resources(self, name: str, labels: Sequence[str], own: Settings) -> Resources:
        """From the weakest: the profile's defaults, the task's own settings, its labels', and those under its name."""
        gpu = {"gpus": 1} if "gpu" in labels else {}
        return combine(
            [self.defaults, gpu, own, *(self.labels.get(label, {}) for label in labels), self.tasks.get(name, {})]
        )


def load_profile(name: str | None, start: Path) -> Profile:
    """From the nearest aliquot.toml at or above `start`, or else the current folder's."""
    folders = (start.absolute(), *start.absolute().parents, Path.cwd())
    path = next((folder / PROFILES_FILE for folder in folders if os.path.exists(folder / PROFILES_FILE)), None)
    name = name or os.environ.get("ALIQUOT_PROFILE") or DEFAULT_PROFILE
    if path is None:
        if name != DEFAULT_PROFILE:
            raise InputError(f"there is no {PROFILES_FILE} to hold the profile {name}. aliquot flow init writes one.")
        return Profile()
    with located(os.path.relpath(path)):
        try:
            with path.open("rb") as file:
                return parse_profile(name, file.read(2**20 + 1))
        except OSError as error:
            raise InputError(f"{error.strerror}.") from None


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
        table = _expanded(profiles[name])
        site_names = [*_WRITTEN, *(field for field in Site.__struct_fields__ if field not in _WRITTEN.values())]
        site = {}
        for key in table.keys() & site_names:
            with located(key):
                parse = (duration_s if _WRITTEN[key].endswith("_s") else size_mib) if key in _WRITTEN else None
                site[_WRITTEN.get(key, key)] = parse(table.pop(key)) if parse else table.pop(key)
        if "executor" not in site and (
            remote := {"account", "partition", "image", "namespace", "volumes"} & {*table, *site}
        ):
            parse_settings({key: table[key] for key in table.keys() - {"labels", "tasks"}}, site_names)
            raise InputError(f'it sets {min(remote)}, but would run here. Add executor = "slurm" or "kubernetes".')
        if "volumes" in site:
            with located("volumes"):
                site["volumes"] = list(convert(site["volumes"], dict[str, str]).items())
        rules: dict[str, dict[str, Settings]] = {"labels": {}, "tasks": {}}
        for kind, found in rules.items():
            with located(kind):
                for key, written in convert(table.pop(kind, {}), dict[str, dict[str, Any]]).items():
                    with located(key):
                        found[key] = parse_settings(written)
        return Profile(
            name, convert(site, Site), parse_settings(table, [*site_names, *rules]), rules["labels"], rules["tasks"]
        )


def _expanded(value: Any) -> Any:
    """With ${NAME} taken from the environment, except in `setup`, which the task's own shell expands."""
    if isinstance(value, dict):
        return {key: item if key == "setup" else _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_expanded, value))
    try:
        return re.sub(r"\$\{(\w+)\}", lambda match: os.environ[match[1]], value) if isinstance(value, str) else value
    except KeyError as error:
        raise InputError(f"it uses ${{{error.args[0]}}}, which is not set. Export it, or write its value.") from None
