"""The files and variables that no result is taken to depend on. docs/resume.md lists them for users."""

import os
import re
from collections.abc import Mapping

_SYSTEM = re.compile(
    r"/(proc|sys|etc|bin|sbin|lib\w*|run(?!/media)|var/(lib|cache|log|run|spool|tmp/aliquot)"
    r"|usr/(bin|sbin|lib\w*|share|include)|usr/local/share/(fonts|ca-certificates))(/|$)"
)
# What these hold is made from other files, which do count.
_CACHES = re.compile(
    r"/(__pycache__|\.nv|\.triton|\.cupy|\.ccache|\.lmod\.d|\.julia/(compiled|logs)|hsperfdata_\w+|torchinductor_\w+"
    r"|\.cache/(aliquot|ccache|fontconfig|lmod|matplotlib|numba|pip|torch/kernels|uv)|spiderT\.[^/]+)(/|$)"
)
_INSTALLED = re.compile(r".*/(site|dist)-packages(?=/|$)")

SHARED_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
# What counts is which file each name leads to.
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
# The loader, libc and bash read these where the recorder can't see it.
ALWAYS_READ = ("TZ", "LD_PRELOAD", "BASH_ENV")
# These count only for a task that asks for them by name: its size, and the run's place in a job array.
BY_NAME_ONLY = ("ALIQUOT_TASK_CPUS", "ALIQUOT_TASK_MEMORY_MIB", "SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX")

_PASSING_VARIABLES = """
    _ SHLVL PWD OLDPWD SHELL HOSTNAME MAIL PS1 PS2 PROMPT_COMMAND HISTFILE HISTSIZE HISTCONTROL HISTTIMEFORMAT
    TMPDIR TEMPDIR XDG_RUNTIME_DIR XDG_SESSION_* XDG_SEAT XDG_VTNR DBUS_* MOTD_SHOWN INVOCATION_ID
    JOURNAL_STREAM SYSTEMD_EXEC_PID SSH_* KRB5CCNAME GPG_TTY SUDO_* DISPLAY WAYLAND_DISPLAY XAUTHORITY WINDOWID
    TERM TERM_PROGRAM* TERM_SESSION_ID
    TERMINFO TERMCAP COLORTERM COLORFGBG COLUMNS LINES LS_COLORS LC_CTYPE LC_TERMINAL* ITERM_* WT_SESSION
    GNOME_TERMINAL_* KONSOLE_* KITTY_* VTE_VERSION TMUX TMUX_PANE STY WSL_INTEROP BROWSER
    ZELLIJ* ALACRITTY_* WEZTERM_* SECURITYSESSIONID VSCODE_* GIT_ASKPASS JPY_* JUPYTER_* JUPYTERHUB_* PYDEVD_*
    SLURM_* SLURMD_* SRUN_* SBATCH_* SALLOC_* PBS_* LSB_* PMI_* PMIX_* KUBERNETES_* __LMOD* _ModuleTable*
    *_VISIBLE_DEVICES GPU_DEVICE_ORDINAL *_NUM_THREADS
    PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONSTARTUP PYTHON_BASIC_REPL PYTHONFAULTHANDLER VIRTUAL_ENV*
"""
_PASSING_NAMES = frozenset(_PASSING_VARIABLES.split())
_PASSING_STARTS = tuple(name.removesuffix("*") for name in _PASSING_NAMES if name.endswith("*"))
_PASSING_ENDS = tuple(name.removeprefix("*") for name in _PASSING_NAMES if name.startswith("*"))


def variable_counts(name: str) -> bool:
    """Return False for one that differs with each login, job or node, and so says nothing of a result."""
    if name in BY_NAME_ONLY:
        return True
    if name.startswith("ALIQUOT_"):
        return name == "ALIQUOT_BACKEND"
    if name in SEARCH_PATHS or name in _PASSING_NAMES:
        return False
    return not name.startswith(_PASSING_STARTS) and not name.endswith(_PASSING_ENDS)


def counted_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Some names are a login's or a user's own, as TEMP is a folder or a temperature. Their values tell which."""
    logins = {
        "TMP": variables.get("TMP", "").startswith("/"),
        "TEMP": variables.get("TEMP", "").startswith("/"),
        "WINDOW": "STY" in variables,  # screen's
        "HOST": os.uname().nodename.startswith(variables.get("HOST", "")),
    }
    return {name: value for name, value in variables.items() if variable_counts(name) and not logins.get(name)}


def is_systems(path: str) -> bool:
    return bool(_SYSTEM.match(path)) and packages_folder(path) is None


def is_cache(path: str) -> bool:
    return bool(_CACHES.search(path))


def packages_folder(path: str) -> str | None:
    """Return the site-packages folder that the path is in."""
    match = _INSTALLED.match(path) if "-packages" in path else None
    return match[0] if match else None
