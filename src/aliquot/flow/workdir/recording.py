"""How a task's wrapper starts the recorder."""

import os
import re
from functools import cached_property
from pathlib import Path
from shlex import quote

from aliquot.flow.cache.shared import Shared, name_of
from aliquot.flow.record import events
from aliquot.flow.workdir.folder import MOUNTS, READS, WRAPPER, read_text
from aliquot.flow.workdir.scripts import Recording
from aliquot.support.errors import AliquotError
from aliquot.support.native import NATIVE_DIR, RECORDER

_OBSERVER = Path(events.__file__).with_name("observer.py")

# It is sourced, with the task's folder. A container may see only the work folder, so that has copies.
_LOADER = """\
export ALIQUOT_RECORD=$1/{reads} ALIQUOT_OBSERVER=${{BASH_SOURCE%/*}}/{observer}
printf '%s\\n' "$(< /proc/self/mountinfo)" > "$1"/{mounts}
others=
for library in ${{LD_PRELOAD//:/ }}; do
    [[ $library == *aliquot-recorder* ]] || others+=$library:
done
for library in "${{BASH_SOURCE%/*}}"/{copy} {original}; do
    [[ -r $library ]] || continue
    if [[ $library == *[\\ :]* ]]; then  # LD_PRELOAD can't hold these.
        exec {{holder}}< "${{library%/*}}"
        library=/proc/$$/fd/$holder/${{library##*/}}
    fi
    # One that can't be loaded here would stop every program. Without it the task still runs, and is never reused.
    if [[ $(LD_PRELOAD=$library "$BASH" -c 'echo loads' 2>&1) == loads ]]; then
        export LD_PRELOAD=$others$library
        break
    fi
done
"""
_WITHOUT_RECORDER = (
    "export ALIQUOT_RECORD= LD_PRELOAD=$(sed -E 's/[^: ]*aliquot-recorder[^: ]*:?//' <<< \"${LD_PRELOAD-}\")"
)


def _message(letter: str, text: str) -> str:
    return f"[[ -e {quote(events.MESSAGE + letter)}{text} ]] || :"


def launch_name_in(folder: Path) -> str:
    """Return the name of an attempt's launch, even if its job has yet to start."""
    match = re.search(rf"{events.MESSAGE}{events.BEGAN}(\w+)", read_text(folder, WRAPPER))
    return match[1] if match else ""


class Recorder:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._library = NATIVE_DIR / RECORDER

    @cached_property
    def _loader(self) -> str:
        """Put the recorder in the work folder, and return the name of the script that loads it."""
        try:
            library = self._library.read_bytes()
        except OSError as error:
            raise AliquotError(f"{self._library}: {error.strerror}. Install Aliquot again.") from None
        observer = _OBSERVER.read_bytes()
        text = _LOADER.format(
            reads=READS,
            mounts=MOUNTS,
            observer=self._shared.save(observer, f"{name_of(observer)}.py"),
            copy=self._shared.save(library, f"{name_of(library)}-{RECORDER}"),
            original=quote(str(self._library)),
        )
        return self._shared.save(os.fsencode(text))

    def recording(self, launch_name: str, has_scratch: bool) -> Recording:
        loader = f"/../../{self._shared.folder.name}/{self._loader}"
        before_setup = [f": > {READS}", _message(events.BEGAN, launch_name)]
        if has_scratch:
            before_setup.append(_message(events.MADE_PRIVATE, '"$scratch"'))
        start_again = f'. "$folder"{loader} "$folder"; exec "$BASH" "$folder"/{WRAPPER};'
        in_container = f'. "${{0%/*}}"{loader} "${{0%/*}}"; exec bash "$0"'
        return Recording(
            at_top=f'[[ ${{ALIQUOT_RECORD-}} == "$folder"/{READS} ]] || {{ {start_again} }}\n',
            before_setup=tuple(before_setup),
            before_container=(_WITHOUT_RECORDER,),
            in_container=f"bash -c {quote(in_container)}",
        )

    def variables(self, folder: Path, inherited_preloads: str) -> dict[str, str]:
        """Return the variables with which a wrapper on this machine starts out recorded, if there are such."""
        if inherited_preloads or re.search("[ :]", str(self._library)):
            return {}
        return {
            "LD_PRELOAD": str(self._library),
            "ALIQUOT_RECORD": f"{folder}/{READS}",
            "ALIQUOT_OBSERVER": str(_OBSERVER),
        }
