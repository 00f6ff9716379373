"""The part of a wrapper that stops its task: one SIGTERM for each of its processes, and then time to finish.

A stop may come from anywhere. The local executor and the kubelet signal only the wrapper. Slurm signals every process
of the job, or only the wrapper, as the site has it. `aliquot run` and Apptainer pass on what they get. So the shell
nearest to the task supervises it: the wrapper, or with a container a shell inside that. The supervisor takes any number
of signals for one, and passes it on only if the task has not had it.

A task that ends by itself, outside Slurm and with no checkpoint, costs none of this a process. Nor does bash
parse it: the functions are at the wrapper's end, beyond its `exit`, and are loaded when they are needed.
"""

import re

from aliquot.flow.settings.resources import DEFAULT_GRACE_S, LEAST_GRACE_S, Resources
from aliquot.flow.workdir.folder import TRACE, WRAPPER

# The Slurm executor sets this. It is the seconds that the job has left, or empty if those were not asked for.
SLURM_TIME_LEFT = "ALIQUOT_SLURM_TIME_LEFT_S"

# A shell task runs in a subshell of the wrapper, so whatever is defined before it starts has our prefix.
# Times are hundredths of a second since the machine started, which no setting of the clock changes.
FUNCTIONS = f"""\
aliquot_now() {{
    read -r aliquot_now_cs _ < /proc/uptime
    aliquot_now_cs=$((10#0${{aliquot_now_cs/./}}))
}}
aliquot_find_processes() {{  # those last found, the later ones of our group, and the descendants of both
    local file line pid above parents=() roots=()
    for pid in "${{processes[@]}}"; do roots[pid]=1; done
    for file in /proc/[0-9]*/stat; do
        read -r line 2> /dev/null < "$file" || continue
        pid=${{line%% *}}
        set -- ${{line##*) }}  # its state, parent and group, and as the 20th its start
        [[ $1 == Z || $pid == "$$" || $pid == "${{aliquot_sampler-}}" ]] && continue
        parents[pid]=$2
        (($3 == aliquot_group && ${{20}} >= aliquot_since)) && roots[pid]=1
    done
    processes=()
    for pid in "${{!parents[@]}}"; do
        above=$pid
        while ((above && !roots[above])); do above=${{parents[above]-0}}; done
        ((above)) && processes+=("$pid")
    done
    ((${{#processes[@]}}))
}}
aliquot_stop() {{
    [[ $stopped ]] && return 0  # A signal that was already pending runs this again.
    stopped=143  # A task that is told to stop may well exit with 0, and has still not finished.
    trap '' TERM HUP XCPU ALRM
    trap - INT
    local processes=("$task") is_told=
    if [[ $1 == early ]]; then
        echo 'stopped early' >> "$folder"/{TRACE}
    elif [[ $witness ]]; then
        sleep 0.5  # for a signal that is on its way to every process
        kill -0 "$witness" 2> /dev/null || is_told=yes
    fi
    [[ $witness ]] && aliquot_end_witness
    aliquot_find_processes && [[ ! $is_told ]] && kill "${{processes[@]}}" 2> /dev/null
    while aliquot_find_processes; do
        aliquot_now
        # Slurm would send a second SIGTERM at the limit. Any other stop is followed up by whoever asked for it.
        ((aliquot_kill_cs && aliquot_now_cs >= aliquot_kill_cs)) && kill -KILL "${{processes[@]}}" 2> /dev/null
        sleep 0.1
    done
}}
aliquot_start_witness() {{  # It dies of a signal that is sent to every process, and rings when the time is up.
    local timeout=()
    if ((aliquot_stop_cs)); then
        aliquot_now
        local wait_cs=$((aliquot_stop_cs > aliquot_now_cs ? aliquot_stop_cs - aliquot_now_cs : 1))
        timeout=(-t "$((wait_cs / 100)).$((wait_cs / 10 % 10))$((wait_cs % 10))")
    fi
    trap aliquot_has_rung=yes ALRM
    coproc aliquot_witness {{
        read -r "${{timeout[@]}}"
        (($? > 128)) && kill -ALRM $$ && read -r
    }}
}}
aliquot_end_witness() {{
    kill -KILL "$witness" && wait "$witness"
    witness=
}} 2> /dev/null
aliquot_listen() {{
    trap 'aliquot_stop early' ALRM
    [[ ${{aliquot_has_rung-}} ]] && aliquot_stop early
}}
aliquot_finish() {{
    [[ $aliquot_on_slurm ]] && sleep 0.2  # Slurm may signal the task before this shell.
    trap '' ALRM
    [[ $witness ]] && aliquot_end_witness
}}
aliquot_group=$$ aliquot_since=0 aliquot_stop_cs=0 aliquot_kill_cs=0 aliquot_on_slurm=${{{SLURM_TIME_LEFT}+yes}}
aliquot_slurm_left_s=${{{SLURM_TIME_LEFT}:-0}}
unset {SLURM_TIME_LEFT}  # The task may run a workflow of its own.
"""

_LOAD = f"""\
aliquot_load() {{
    [[ ${{aliquot_group-}} ]] && return 0
    local text
    IFS= read -rd '' text < "$folder"/{WRAPPER}
    eval "${{text: -{len(FUNCTIONS)}}}"
}}
"""

_SUPERVISE = """\
task=$! witness=${aliquot_witness_PID-} stopped=
trap 'aliquot_load; aliquot_stop' TERM INT HUP XCPU
[[ $witness ]] && aliquot_listen
wait $task
status=$?
[[ $witness ]] && aliquot_finish
status=${stopped:-$status}
"""

_PLAN_EARLY_STOP = f"""\
aliquot_plan() {{
    local limit=$(($1 * 100)) grace=$(($2 * 100))
    local left=$((aliquot_slurm_left_s * 100 - 200))  # Slurm counts in whole seconds.
    ((left > 0 && (!limit || left < limit))) && limit=$left
    ((limit)) || return
    if ((!grace || grace >= limit)); then
        grace=$((limit / 4 < {DEFAULT_GRACE_S}00 ? limit / 4 : {DEFAULT_GRACE_S}00))
    fi
    aliquot_now
    aliquot_stop_cs=$((aliquot_now_cs + limit - grace))
    aliquot_kill_cs=$((aliquot_stop_cs + (grace > {LEAST_GRACE_S}00 ? grace : {LEAST_GRACE_S}00)))
    ((left > 0 && aliquot_kill_cs > aliquot_now_cs + left)) && aliquot_kill_cs=$((aliquot_now_cs + left))
}}
"""

_FUNCTION_NAMES = " ".join([*re.findall(r"(?m)^(\w+)\(\)", FUNCTIONS), "aliquot_load", "aliquot_in_container"])

# The container's own processes share the wrapper's group, and are told apart by having started before the task.
_FOR_CONTAINER = f"""\
aliquot_in_container() {{
aliquot_since=$(read -r line < /proc/self/stat; set -- ${{line##*) }}; echo "${{20}}")
[[ ${{SLURM_JOB_ID-}} || $aliquot_stop_cs != 0 ]] && aliquot_start_witness
"$@" &
{_SUPERVISE}exit $status
}}
aliquot_supervisor=$(declare -p folder "${{!aliquot_@}}"; declare -f {_FUNCTION_NAMES})
"""

_PASS_ON = """\
task=$! stopped=
trap 'stopped=143; kill $task 2> /dev/null' TERM INT HUP XCPU
wait $task
status=$?
while [[ $stopped ]] && kill -0 $task 2> /dev/null; do wait $task; done
trap '' TERM INT HUP XCPU
status=${stopped:-$status}
"""

# The words that go between a container's and those of the task's own shell.
IN_CONTAINER = """bash -c "$aliquot_supervisor"'; aliquot_in_container "$@"' bash"""


def before_task(resources: Resources, has_container: bool) -> str:
    """Return the lines that come before the wrapper starts its task in the background."""
    if not (resources.checkpoint or has_container):
        return _LOAD + "[[ ${SLURM_JOB_ID-} ]] && { aliquot_load; aliquot_start_witness; }\n"
    lines = _LOAD + "aliquot_load\n"
    if resources.checkpoint:
        lines += _PLAN_EARLY_STOP
        lines += f"aliquot_plan {resources.time_s or 0} {resources.grace_s or 0}\n"
    return lines + (_FOR_CONTAINER if has_container else "aliquot_start_witness\n")


def after_task(has_container: bool) -> str:
    """Return the lines that wait for the task, and set $status."""
    return _PASS_ON if has_container else _SUPERVISE
