"""The environment in which a job's command starts."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from aliquot.support.errors import AliquotError
from aliquot.support.native import COUNTERS_FILE, GRANT_FILE, INHERIT, LIMITER

PRELOAD_VARIABLE = "LD_PRELOAD"


def _preloads(environment: Mapping[str, str]) -> list[str]:
    return environment.get(PRELOAD_VARIABLE, "").replace(":", " ").split()


def is_in_a_slice() -> bool:
    """Return whether this process belongs to a job that has part of a device."""
    # A job with whole GPUs may have the limiter too, with a grant and no counters.
    folders = [Path(path).parent for path in _preloads(os.environ) if Path(path).name == LIMITER]
    return any((folder / COUNTERS_FILE).exists() or not (folder / GRANT_FILE).exists() for folder in folders)


def job_environment(variables: Mapping[str, str], libraries: Sequence[Path]) -> dict[str, str]:
    """Return our environment, with the job's variables and libraries in place of an outer job's."""
    return _preloading({**os.environ, **variables}, libraries)


def execute_outside_job(arguments: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process with a program that has no limiter, even if we are in a job."""
    entries = [f"{name}={value}" for name, value in _preloading(environment, libraries=[]).items()]
    # Straight to libc. In a job, `os.execve` would put the limiter back.
    libc = ctypes.CDLL("libc.so.6", use_errno=True)
    libc.execve(os.fsencode(arguments[0]), _c_strings(arguments), _c_strings(entries))
    raise AliquotError(f"{arguments[0]}: {os.strerror(ctypes.get_errno())}.")


def _c_strings(texts: Sequence[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts), None)


def _preloading(variables: Mapping[str, str], libraries: Sequence[Path]) -> dict[str, str]:
    environment = {name: value for name, value in variables.items() if name}  # No program can be given a nameless one.
    preloads = [path for path in _preloads(variables) if Path(path).name not in (LIMITER, INHERIT)]
    preloads += [str(library) for library in libraries]
    environment.pop(PRELOAD_VARIABLE, None)
    if preloads:
        environment[PRELOAD_VARIABLE] = ":".join(preloads)
    return environment
