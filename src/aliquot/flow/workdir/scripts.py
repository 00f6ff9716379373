"""The scripts in a task's folder. Arguments reach them only as quoted data."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from shlex import join, quote
from typing import Any, NamedTuple

from aliquot.flow.settings.resources import Resources, is_variable_name
from aliquot.flow.workdir import supervision
from aliquot.flow.workdir.folder import EXIT, GPU_USE, SCRIPT, STDERR, STDOUT, TRACE, WRAPPER
from aliquot.support.errors import InputError
from aliquot.vendors.registry import all_vendors

# An executor sets this to a Python, for a GPU task that no `aliquot run` will measure.
SAMPLER_PYTHON = "ALIQUOT_SAMPLER_PYTHON"

_THREAD_VARIABLES = (
    "ALIQUOT_THREADS",
    "JULIA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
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
{at_top}[[ -e {exit} ]] && rm -f {exit}
read -r aliquot_uptime _ < /proc/uptime  # Durations come from this, since the clock may be set.
printf 'host %s\\npid %s\\nbegan %s\\nbegan_uptime %s\\n' \\
    "$HOSTNAME" $$ "${{EPOCHREALTIME:-$(date +%s.%N)}}" "$aliquot_uptime" > {trace} || exit
{device}{sampler}{scratch}{before_task}(
set -e
{body}
) > {stdout} 2> {stderr} &
{after_task}{end_sampler}{copy_back}read -r aliquot_uptime _ < /proc/uptime
# On a full disk these fail, and a task whose output may be cut short gets no status.
{{ printf 'ended %s\\nended_uptime %s\\n' "${{EPOCHREALTIME:-$(date +%s.%N)}}" "$aliquot_uptime" && times; }} \\
    >> {trace} && echo $status > {exit} || exit
exit $status
# aliquot_load reads the rest by its length, so add nothing below.
{functions}"""
_DEVICE = f"""\
[[ ${{ALIQUOT_SIM_DIR-}} ]] && echo 'simulated yes' >> {TRACE}
[[ ${{ALIQUOT_JOB_ID-}} ]] && echo "gpu_job $ALIQUOT_JOB_ID" >> {TRACE}
"""
# It outlasts a SIGTERM for the whole job, so that a task that was stopped has its figures too. What it reads is not
# recorded, since it is no part of the task.
_SAMPLER = """\
aliquot_sampler=
if [[ ${{{variable}-}} ]]; then
    (trap '' TERM; ALIQUOT_RECORD= exec "${variable}" -P -m aliquot.host.sampler "$folder"/{record} $$ {own_gpus}) &
    aliquot_sampler=$!
    unset {variable}
fi
"""
_END_SAMPLER = "[[ $aliquot_sampler ]] && { kill -USR1 $aliquot_sampler && wait $aliquot_sampler; } 2> /dev/null\n"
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


class Recording(NamedTuple):
    """The parts of a wrapper that record what its task reads."""

    at_top: str = ""  # lines that may start the wrapper again, so nothing that lasts comes before them
    before_setup: tuple[str, ...] = ()
    before_container: tuple[str, ...] = ()
    in_container: str = "bash"  # the words that run the task's script there


UNRECORDED = Recording()


def wrapper(
    resources: Resources, outputs: Sequence[str], container: Sequence[str], recording: Recording = UNRECORDED
) -> str:
    """Return the script that a job starts. `container` is the quoted words of a command to run the task under."""
    body = [*recording.before_setup, *resources.setup]
    if resources.scratch:
        body.append('cd "$scratch"')
    script = f'"$folder"/{SCRIPT}'
    if container:
        body += recording.before_container
        body.append(f"exec {' '.join(container)} {supervision.IN_CONTAINER} {recording.in_container} {script}")
    else:
        body.append(f". {script}")
    copy_back = ""
    if resources.scratch and outputs:
        copy_back = _COPY_BACK.format(patterns=" ".join(map(_shell_pattern, outputs)), stderr=STDERR)
    sampler = ""
    if resources.uses_gpu:
        own_gpus = 0 if resources.shards else resources.gpus
        sampler = _SAMPLER.format(variable=SAMPLER_PYTHON, record=GPU_USE, own_gpus=own_gpus)
    return _WRAPPER.format(
        wrapper=WRAPPER,
        at_top=recording.at_top,
        exit=EXIT,
        trace=TRACE,
        stdout=STDOUT,
        stderr=STDERR,
        device=_DEVICE if resources.uses_device else "",
        sampler=sampler,
        end_sampler=_END_SAMPLER if sampler else "",
        scratch=_SCRATCH if resources.scratch else "",
        before_task=supervision.before_task(resources, has_container=bool(container)),
        body="\n".join(body),
        after_task=supervision.after_task(has_container=bool(container)),
        copy_back=copy_back,
        functions=supervision.FUNCTIONS,
    )


def _shell_pattern(output: str) -> str:
    """Quote all of an output's pattern but its wildcards."""
    return re.sub(r"[^*?]+", lambda literal: quote(literal[0]), output.rstrip("/"))


def preamble(resources: Resources, attempt: int, variables: Mapping[str, str], tools: str | None) -> list[str]:
    """Return the first lines of a task's script. `tools` is a folder to put first on the PATH."""
    exported: dict[str, object] = {
        "ALIQUOT_TASK_CPUS": resources.cpus,
        "ALIQUOT_TASK_ATTEMPT": attempt,
        "ALIQUOT_TASK_MEMORY_MIB": resources.memory_mib or "",
        **dict.fromkeys(_THREAD_VARIABLES, resources.cpus),
        "PYTHONUNBUFFERED": 1,
    }
    for vendor in all_vendors():
        if vendor.visible_variable and vendor.noun != resources.device_noun:
            exported[vendor.visible_variable] = ""
    exported.update(variables)
    exported.update(resources.env)
    lines = ["set -euo pipefail", "export " + join(f"{name}={value}" for name, value in exported.items())]
    if tools:
        lines.append(f'export PATH={quote(tools)}:"$PATH"')
    lines.append("unset folder scratch")  # the wrapper's own
    return lines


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
    """Turn a path or a NumPy value into one of Python's plain values."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"a script can't be given a {type(value).__name__}. Pass numbers, text, paths, lists or dicts.")


def _shell_text(value: Any) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, default=_plain)
    if "\0" in text:
        raise InputError("a shell variable can't hold a NUL character. Pass a file.")
    return text


def julia_variables(named: Mapping[str, Any]) -> str:
    return "".join(f'const var"{name}" = {_julia_literal(value)}\n' for name, value in named.items())


def _julia_literal(value: Any) -> str:
    match value:
        case None:
            return "nothing"
        case bool():
            return "true" if value else "false"
        case int():
            return str(int(value))
        case float():
            return repr(float(value)).replace("inf", "Inf").replace("nan", "NaN")
        case str():
            data = value.encode(errors="surrogateescape")
            return '"' + "".join(map(_julia_character, data)) + '"'
        case list() | tuple():
            return f"[{', '.join(map(_julia_literal, value))}]"
        case dict():
            pairs = [f"{_julia_literal(key)} => {_julia_literal(item)}" for key, item in value.items()]
            return f"Dict({', '.join(pairs)})"
    return _julia_literal(_plain(value))


def _julia_character(byte: int) -> str:
    character = chr(byte)
    if " " <= character <= "~" and character not in '"$\\':
        return character
    return f"\\x{byte:02x}"
