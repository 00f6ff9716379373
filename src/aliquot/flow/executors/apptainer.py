"""The command that runs a task in Apptainer, where it must see the files that it would see outside."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from shlex import quote

from aliquot.flow.settings.resources import Resources
from aliquot.support.native import NATIVE_DIR

# At the top of a machine's file system, these are never its users' files, or Apptainer shares them itself.
_SYSTEM_FOLDERS = "bin|boot|dev|etc|lib|lib32|lib64|libx32|lost+found|proc|run|sbin|sys|tmp|usr|var"
_ASCEND_DRIVER = "/usr/local/Ascend/driver"

# This runs on the node, with the image and then the places that the task is known to need. Each of the node's own top
# folders, such as /scratch, is shared too, unless that would hide files of the image's.
_START = f"""\
image=$1 gpu_flag=$2
shift 2
places=()
while [[ $1 != -- ]]; do [[ -e $1 ]] && places+=("$1"); shift; done
shift
if [[ ${{LD_PRELOAD-}} == */libaliquot-limiter.so* ]]; then  # It needs the job's folder, and the node's board.
    job=${{LD_PRELOAD%%/libaliquot-limiter.so*}}
    job=${{job##*:}}
    places+=("$job")
    [[ -e $job/board ]] && places+=("$(readlink "$job/board")")
fi
tops=()
for top in /*; do
    case ${{top#/}} in {_SYSTEM_FOLDERS}) ;; *) [[ -d $top && -x $top ]] && tops+=("$top") ;; esac
done
list_empty='for top; do set -- "$top"/*; [[ -e $1 ]] || echo "$top"; done'
mapfile -t tops < <(apptainer exec --contain --no-home "$image" bash -c "$list_empty" bash "${{tops[@]}}" 2> /dev/null)
binds=()
for place in "${{places[@]}}" "${{tops[@]}}"; do
    if [[ $place == *[,:\\"]* ]]; then  # --bind would split it, and --mount takes CSV.
        place=${{place//\\"/\\"\\"}}
        binds+=(--mount "type=bind,\\"source=$place\\",\\"destination=$place\\"")
    else
        binds+=(--bind "$place")
    fi
done
exec apptainer exec $gpu_flag "${{binds[@]}}" "$image" "$@"
"""


def apptainer_words(image: str, resources: Resources, inputs: Iterable[Path]) -> list[str]:
    """Return shell words, in which $folder and with scratch space $scratch are the wrapper's."""
    places = ['"${folder%/*/*/*}"']  # The work folder's parent, for the results that the task reads.
    places += map(quote, _known_places(resources, inputs))
    if resources.scratch:
        places.append('"$scratch"')
    gpu_flag = "--nv" if resources.uses_gpu else ""
    return ["bash", "-c", quote(_START), "bash", quote(image), quote(gpu_flag), *places, "--"]


def _known_places(resources: Resources, inputs: Iterable[Path]) -> list[str]:
    """Return where Python, Aliquot and the inputs are, and where their links lead. None is inside another."""
    python = {sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"}  # Those would hide the image's own programs.
    named = {*python, str(NATIVE_DIR.parent), *map(str, inputs)}
    if resources.npus:
        named.add(_ASCEND_DRIVER)
    places = sorted(named | set(map(os.path.realpath, named)), key=Path)
    outermost: list[str] = []
    for place in places:
        if not any(Path(place).is_relative_to(outer) for outer in outermost[-1:]):
            outermost.append(place)
    return outermost
