"""A task's resources as sbatch's options, beside those that its user wrote."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from aliquot.flow.settings.resources import Resources

_OTHER_NAMES = {"M": "clusters", "cluster": "clusters", "G": "gpus", "J": "job-name", "t": "time"}
_TAKE_A_VALUE = ("clusters", "gpus", "gres", "job-name", "time", "tres-per-task")  # of those whose value we read
_LONG = re.compile(r"--(?P<name>[^=]+)(=(?P<value>.*))?", re.DOTALL)
_SHORT = re.compile(r"-[HOQsvW]*(?P<name>[MGJt])(?P<value>.+)?", re.DOTALL)  # Flags with no value may come first.
# The variables that sbatch reads in place of options, from the weakest. The options that we give override the others.
_VARIABLES = {
    "SBATCH_CLUSTERS": "clusters",
    "SLURM_CLUSTERS": "clusters",
    "SBATCH_GRES": "gres",
    "SBATCH_GPUS_PER_NODE": "gpus-per-node",
    "SBATCH_GPUS_PER_SOCKET": "gpus-per-socket",
    "SBATCH_GPUS_PER_TASK": "gpus-per-task",
    "SBATCH_TRES_PER_TASK": "tres-per-task",
}
_GPU_GRES = ("gpu", "shard", "mps")


class _Option(NamedTuple):
    name: str  # its long one, or "" for a word that we don't read
    value: str
    words: Sequence[str]  # as it was written


def _parse(words: Sequence[str]) -> Iterator[_Option]:
    rest = iter(words)
    for word in rest:
        match = _LONG.fullmatch(word) or _SHORT.fullmatch(word)
        if not match:
            yield _Option("", "", [word])
            continue
        name = _OTHER_NAMES.get(match["name"], match["name"])
        if match["value"] is None and name in _TAKE_A_VALUE:
            value = next(rest, "")
            yield _Option(name, value, [word, value])
        else:
            yield _Option(name, match["value"] or "", [word])


def _users_options(resources: Resources, variables: Mapping[str, str]) -> list[_Option]:
    """Return all that the user has told sbatch, from the weakest."""
    inherited = [_Option(name, variables[key], ()) for key, name in _VARIABLES.items() if variables.get(key)]
    return [*inherited, *_parse(resources.options)]


def has_option(resources: Resources, name: str) -> bool:
    return any(option.name == name for option in _parse(resources.options))


def clusters_for(resources: Resources, variables: Mapping[str, str]) -> str:
    """Return the clusters among which sbatch will choose, such as "a,b" or "all", or "" for this one."""
    given = [option.value for option in _users_options(resources, variables) if option.name == "clusters"]
    return given[-1] if given else ""


def _gres_name(entry: str) -> str:
    """Return the name in an entry such as gpu:v100:1, gres:gpu:1 or gres/gpu=1."""
    bare = re.sub(r"^gres[:/]", "", entry.strip())
    return re.split(r"[:=]", bare)[0]


def _users_gres(options: Sequence[_Option]) -> list[str]:
    """Return the entries of every --gres. A later option's replace an earlier one's of the same name."""
    entries: list[str] = []
    for option in options:
        if option.name != "gres":
            continue
        if option.value.lower() == "none":
            entries = []
            continue
        added = [entry for entry in option.value.split(",") if entry]
        names = set(map(_gres_name, added))
        entries = [entry for entry in entries if _gres_name(entry) not in names] + added
    return entries


def _names_asked_for(options: Sequence[_Option]) -> set[str]:
    """Return the generic resources that the options ask for, in any spelling."""
    entries = _users_gres(options)
    for option in options:
        if option.name == "tres-per-task":
            entries += option.value.split(",")
        elif option.name == "gpus" or option.name.startswith("gpus-per"):
            entries.append("gpu")
    return set(map(_gres_name, entries))


def _typed(kind: str | None, count: int) -> str:
    return f"{kind}:{count}" if kind else str(count)


def sbatch_options(resources: Resources, variables: Mapping[str, str]) -> tuple[str, ...]:
    """Return the options for a job. `variables` are those that sbatch will have."""
    users = _users_options(resources, variables)
    values: dict[str, object] = {"cpus-per-task": resources.cpus}
    # Slurm refuses --mem beside --mem-per-cpu, which some sites ask for.
    if resources.memory_mib and not any(option.name.startswith("mem-per") for option in users):
        values["mem"] = f"{resources.memory_mib}M"
    if resources.time_s:
        values["time"] = math.ceil(resources.time_s / 60)
    if resources.account:
        values["account"] = resources.account
    if resources.partition:
        values["partition"] = resources.partition

    asked_for = _names_asked_for(users)
    gres = []
    if asked_for.isdisjoint(_GPU_GRES):
        if resources.shards:
            gres.append(f"shard:{_typed(resources.gpu_type, resources.shards)}")
        elif resources.gpus:
            values["gpus"] = _typed(resources.gpu_type, resources.gpus)
    if resources.npus and "npu" not in asked_for:
        gres.append(f"npu:{_typed(resources.npu_type, resources.npus)}")
    gres += _users_gres(users)
    if gres:  # Of several --gres, sbatch keeps only the last.
        values["gres"] = ",".join(gres)
    elif any(option.name == "gres" for option in users):
        values["gres"] = "none"

    flags = [f"--{name}={value}" for name, value in values.items()]
    passed_on = [word for option in users if option.name != "gres" for word in option.words]
    return ("--nodes=1", "--ntasks=1", "--no-requeue", *flags, *passed_on)
