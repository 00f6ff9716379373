"""The conditions in which a run starts a task. Its attempts share one file of them."""

import os
import sys
import sysconfig
from collections.abc import Mapping
from functools import cache, cached_property

from msgspec import Struct

from aliquot.flow.cache.values import digest_of
from aliquot.flow.record import ignored

RECORD_VERSION = 1  # of a launch, a record and the recorder's log
_IN_PROJECT = "."
_IN_PYTHON = "$PYTHON"
_ALIQUOT_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


class Launch(Struct, frozen=True, eq=False, dict=True):
    version: int
    conditions: dict[str, str]  # a digest of each setting that counts, under the words that name it to the user
    devices: str
    variables: dict[str, str]  # a digest of each that it inherits, since some are secrets
    search_paths: dict[str, str]
    scripts: list[str]  # the shell text that it runs, which names the variables that it reads
    in_image: bool
    untracked: list[str]
    ours: list[str]  # folders whose files don't count: Aliquot's, and those that `conditions` stand for
    root: str  # where the run was started
    python_version: str
    python_prefix: str
    python_home: str  # of the Python that the one in `python_prefix` was made from
    standard_library: str
    code: str = ""  # the snapshot of the user's modules

    @cached_property
    def _anchors(self) -> list[tuple[str, str]]:
        """Return the folders that may move, the innermost first, each with what stands for it."""
        anchors = [(self.root.rstrip("/"), _IN_PROJECT), (self.python_prefix.rstrip("/"), _IN_PYTHON)]
        return sorted(anchors, key=lambda anchor: -len(anchor[0]))

    def portable(self, path: str) -> str:
        """Name a path so that the name holds when the project is moved, or its environment is made again."""
        for folder, stand_in in self._anchors:
            if is_within(path, folder):
                return stand_in + path[len(folder) :]
        return path

    def absolute(self, portable: str) -> str:
        for folder, stand_in in self._anchors:
            if is_within(portable, stand_in):
                return folder + portable[len(stand_in) :] or "/"
        return portable

    def is_pythons(self, path: str) -> bool:
        """Return whether the file is part of Python itself, which counts by its version."""
        if ignored.packages_folder(path):
            return False
        if is_within(path, self.standard_library):
            return True
        folder, _, name = path.rpartition("/")
        homes = (self.python_prefix, self.python_home)
        if name == "pyvenv.cfg":
            return folder.removesuffix("/bin") in homes
        return name.startswith(("python", "libpython")) and folder.removesuffix("/bin").removesuffix("/lib") in homes

    def is_ours(self, path: str) -> bool:
        if packages := ignored.packages_folder(path):
            top_name = path[len(packages) + 1 :].partition("/")[0]
            if "aliquot" in top_name.partition("-")[0].removesuffix(".pth").removesuffix(".py").split("_"):
                return True
        return any(is_within(path, folder) for folder in self.ours)

    def is_systems(self, path: str) -> bool:
        return ignored.is_systems(path) and not (self.root != "/" and is_within(path, self.root))


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("", "/")


def is_in_project(portable: str) -> bool:
    return is_within(portable, _IN_PROJECT)


@cache
def short_digest(text: str) -> str:
    return digest_of(text)[:16]


def new_launch(
    *,
    conditions: Mapping[str, str],
    devices: str,
    variables: Mapping[str, str],
    scripts: list[str],
    in_image: bool,
    untracked: list[str],
    ours: list[str],
) -> Launch:
    """Describe a task that this process would start with these variables."""
    root = os.getcwd()
    counted = ignored.counted_variables(variables)
    if "LD_PRELOAD" in counted:
        counted["LD_PRELOAD"] = _others_preloads(counted["LD_PRELOAD"])
    if counted.get("LD_PRELOAD") == "":
        del counted["LD_PRELOAD"]
    return Launch(
        version=RECORD_VERSION,
        conditions={name: short_digest(value) for name, value in conditions.items()},
        devices=devices,
        variables={name: short_digest(f"{name}={value}") for name, value in sorted(counted.items())},
        search_paths={name: variables.get(name, "") for name in ignored.SEARCH_PATHS},
        scripts=scripts,
        in_image=in_image,
        untracked=[_absolute_pattern(pattern, root) for pattern in untracked],
        ours=[_ALIQUOT_FOLDER, *ours],
        root=root,
        python_version=sys.version.split()[0],
        python_prefix=sys.prefix,
        python_home=sys.base_prefix,
        standard_library=sysconfig.get_path("stdlib"),
    )


def _others_preloads(preloads: str) -> str:
    return " ".join(path for path in preloads.replace(":", " ").split() if "/libaliquot-" not in path)


def _absolute_pattern(pattern: str, root: str) -> str:
    """Leave a variable's pattern, which starts with $, as it is."""
    return pattern if pattern.startswith("$") else os.path.normpath(os.path.join(root, os.path.expanduser(pattern)))
