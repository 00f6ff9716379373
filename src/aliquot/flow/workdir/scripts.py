"""The scripts in a task's folder. Arguments reach them only as quoted data."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from shlex import join, quote
from typing import Any

from aliquot.flow.settings.resources import Resources, is_variable_name
from aliquot.flow.workdir.folder import EXIT, SCRIPT, STDERR, STDOUT, TRACE, WRAPPER
from aliquot.support.errors import InputError

_THREADS = (
    "ALIQUOT_THREADS",
    "JULIA_NUM_THREADS",
    *(f"{n}_NUM_THREADS" for n in ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA")),
)
_SHELLS_OWN = re.compile(
    r"PATH|IFS|ENV|HOME|PS\d|P?PID|E?UID|(SHELL|BASH).*|LD_.*|RANDOM|SECONDS|LINENO|OPTIND|GROUPS|SRANDOM|HISTCMD|_"
)
_MOST_EXPORTED = 30_000  # characters. The kernel refuses to start a program with a variable of 128 KiB.

_WRAPPER = """\
#!/usr/bin/env bash
# To run the task again by hand: bash {wrapper}
[[ $0 == */* ]] && {{ cd -- "${{0%/*}}" || exit; }}
folder=$PWD
[[ -e {exit} ]] && rm -f {exit}
printf 'host %s\\npid %s\\nbegan %s\\n' "$HOSTNAME" $$ "${{EPOCHREALTIME:-$(date +%s.%N)}}" > {trace} || exit
{gpu}{scratch}(
set -e
{body}
) > {stdout} 2> {stderr} &
task=$!
# A task that is told to stop may well exit with 0, and has still not finished.
trap 'stopped=143; kill $task 2> /dev/null' TERM INT HUP XCPU
wait $task
status=$?
[[ ${{stopped-}} ]] && wait $task
{copy_back}status=${{stopped:-$status}}
# On a full disk these fail, and a task whose output may be cut short gets no status.
{{ echo "ended ${{EPOCHREALTIME:-$(date +%s.%N)}}" && times; }} >> {trace} && echo $status > {exit} || exit
exit $status
"""
_GPU = f"""\
[[ ${{ALIQUOT_SIM_DIR-}} ]] && echo 'simulated yes' >> {TRACE}
[[ ${{ALIQUOT_JOB_ID-}} ]] && echo "gpu_job $ALIQUOT_JOB_ID" >> {TRACE}
"""
_SCRATCH = """\
scratch=$(mktemp -d "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/aliquot.XXXXXX") || exit
trap 'rm -rf -- "$scratch"' EXIT
"""
_COPY_BACK = """\
if [[ $status == 0 ]]; then
    (cd "$scratch" && shopt -s globstar nullglob && for path in {patterns}; do
        [[ -e $path ]] || continue
        mkdir -p -- "$folder/$(dirname -- "$path")" && cp -RL -- "$path" "$folder/$(dirname -- "$path")/" || exit
    done) 2>> {stderr}
    status=$?
fi
"""


def wrapper(resources: Resources, outputs: Sequence[str], container: Sequence[str]) -> str:
    """`container` is a command that runs the rest of its line in one. Its words are already quoted."""
    script = f'"$folder"/{SCRIPT}'
    body = [*resources.setup, *['cd "$scratch"'] * resources.scratch]
    body.append(f"exec {' '.join(container)} bash {script}" if container else f". {script}")
    patterns = " ".join(
        "".join(p if p[:1] in "*?" else quote(p) for p in re.split(r"([*?]+)", o.rstrip("/"))) for o in outputs
    )
    return _WRAPPER.format(
        wrapper=WRAPPER,
        exit=EXIT,
        trace=TRACE,
        stdout=STDOUT,
        stderr=STDERR,
        gpu=_GPU * resources.uses_gpu,
        scratch=_SCRATCH * resources.scratch,
        body="\n".join(body),
        copy_back=_COPY_BACK.format(patterns=patterns, stderr=STDERR) * bool(resources.scratch and outputs),
    )


def preamble(resources: Resources, attempt: int, variables: Mapping[str, str], tools: str | None) -> list[str]:
    own = {
        "ALIQUOT_TASK_CPUS": resources.cpus,
        "ALIQUOT_TASK_ATTEMPT": attempt,
        "ALIQUOT_TASK_MEMORY_MIB": resources.memory_mib or "",
    }
    own |= dict.fromkeys(_THREADS, resources.cpus) | {"PYTHONUNBUFFERED": 1}
    own |= {} if resources.uses_gpu else {"CUDA_VISIBLE_DEVICES": ""}
    lines = [
        "set -euo pipefail",
        "export " + join(f"{name}={value}" for name, value in {**own, **variables, **resources.env}.items()),
    ]
    return [*lines, *([f'export PATH={quote(tools)}:"$PATH"'] if tools else []), "unset folder scratch"]


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if not is_variable_name(name) or _SHELLS_OWN.fullmatch(name):
            raise InputError(f"{name!r:.60} can't be a script's variable. Give the argument another name.")


def shell_variables(named: Mapping[str, Any]) -> list[str]:
    lines = []
    for name, value in named.items():
        if isinstance(value, list | tuple):
            lines.append(f"{name}=({join(map(_shell_text, value))})")
        else:
            text = _shell_text(value)
            assignment = f"{name}={quote(text)}"
            lines.append(f"export {assignment}" if len(text) < _MOST_EXPORTED else assignment)
    return lines


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"a script can't be given a {type(value).__name__}. Pass numbers, text, paths, lists or dicts.")


def _shell_text(value: Any) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, default=_plain)
    if "\0" in text:
        raise InputError("a shell variable can't hold a NUL character. Pass a file.")
    return text


def julia_variables(named: Mapping[str, Any]) -> str:
    return "".join(f'const var"{name}" = {_julia(value)}\n' for name, value in named.items())


def _julia(value: Any) -> str:
    match value:
        case None | bool():
            return "nothing" if value is None else str(value).lower()
        case int():
            return str(int(value))
        case float():
            return (
                repr(float(value))
                if math.isfinite(value)
                else str(float(value)).replace("inf", "Inf").replace("nan", "NaN")
            )
        case str():
            data = value.encode(errors="surrogateescape")
            return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"$\\' else f"\\x{b:02x}" for b in data) + '"'
        case list() | tuple():
            return f"[{', '.join(map(_julia, value))}]"
        case dict():
            return f"Dict({', '.join(f'{_julia(key)} => {_julia(item)}' for key, item in value.items())})"
    return _julia(_plain(value))
