"""The environment in which a job's command starts."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from aliquot.support.native import COUNTERS_FILE, GRANT_FILE, INHERIT, LIMITER

PRELOAD_VARIABLE = "LD_PRELOAD"


def _preloads() -> list[str]:
    return os.environ.get(PRELOAD_VARIABLE, "").replace(":", " ").split()


def is_in_a_slice() -> bool:
    """Return whether this process belongs to a job that has part of a device."""
    # A job with whole GPUs may have the limiter too, with a grant and no counters.
    folders = [Path(path).parent for path in _preloads() if Path(path).name == LIMITER]
    return any((folder / COUNTERS_FILE).exists() or not (folder / GRANT_FILE).exists() for folder in folders)


def job_environment(variables: Mapping[str, str], libraries: Sequence[Path]) -> dict[str, str]:
    """Return our environment, with the job's variables and libraries in place of an outer job's."""
    environment = {**os.environ, **variables}
    preloads = [path for path in _preloads() if Path(path).name not in (LIMITER, INHERIT)]
    preloads += [str(library) for library in libraries]
    environment.pop(PRELOAD_VARIABLE, None)
    if preloads:
        environment[PRELOAD_VARIABLE] = ":".join(preloads)
    return environment
