"""A research project's settings: the table [tool.aliquot] of its pyproject.toml."""

import re
from typing import Any

from msgspec import Struct

from aliquot.support.errors import InputError, closest, located

# In a prepared environment:
PREBUILT_KERNELS = "share/aliquot/kernels"
PREPARED_SETTINGS = "share/aliquot/pyproject.toml"
# Beside prebuilt kernels, whose targets may change while the environment stays:
KERNEL_SETTINGS = "settings.toml"

_CUDA_VERSION = r"1[23](\.\d{1,2})?"
_PYTHON_VERSION = r"3\.(1[1-9]|[2-9]\d)(\.\d+)?"


class Project(Struct, frozen=True, forbid_unknown_fields=True):
    cuda: str | None = None  # the pinned version, such as 12.9
    gpus: tuple[str, ...] = ()  # architectures to compile for
    cpu: str | None = None  # the level to compile for
    kernels: tuple[str, ...] = ()  # the files or modules that hold them
    store: str | None = None  # the folder for environments, which every node must see
    python: str | None = None  # a version, or an interpreter's path
    julia: str | None = None  # the program's path


def parse_project(name: str, data: bytes) -> Project:
    from aliquot.support.documents import convert, load_toml

    with located(name):
        table = settings_table(load_toml(data))
        if table is None:
            return Project()
        with located("[tool.aliquot]"):
            _check_versions_are_quoted(table)
            project = convert(table, Project)
            _check_values(project)
    return project


def settings_table(pyproject: dict[str, Any]) -> Any:
    """Return [tool.aliquot], or None. Raise InputError if it is there under a slightly wrong name."""
    for outer, content in pyproject.items():
        if _resembles(outer, "aliquot"):
            raise InputError(f"[{outer}] is not read. Did you mean [tool.aliquot]?")
        if not (_resembles(outer, "tool") and isinstance(content, dict)):
            continue
        for inner in content:
            if (outer, inner) != ("tool", "aliquot") and _resembles(inner, "aliquot"):
                raise InputError(f"[{outer}.{inner}] is not read. Did you mean [tool.aliquot]?")
    tools = pyproject.get("tool")
    return tools.get("aliquot") if isinstance(tools, dict) else None


def _resembles(name: str, right: str) -> bool:
    # Close enough for a slip of one letter, and not for another tool's name, such as aliquot-extras.
    return name == right or closest(name, [right], likeness=0.85) is not None


def _check_versions_are_quoted(table: Any) -> None:
    for key in ("cuda", "python"):
        if isinstance(table, dict) and isinstance(table.get(key), int | float):
            raise InputError(f'put the version in quotes, as in {key} = "{table[key]}".')


def _check_values(project: Project) -> None:
    if project.cuda is not None and not re.fullmatch(_CUDA_VERSION, project.cuda):
        raise InputError(f'cuda is {project.cuda[:20]!r}. Write a version of CUDA 12 or 13, such as "12.9".')
    python = project.python
    if python is not None and "/" not in python and not re.fullmatch(_PYTHON_VERSION, python):
        raise InputError(f'python is {python[:20]!r}. Write a version from 3.11 on, such as "3.12", or a path.')
    for gpu in project.gpus:
        architecture_number(gpu)


def architecture_number(name: str) -> int:
    """Return 90 for sm_90."""
    match = re.fullmatch(r"sm_([1-9]\d{1,2})", name.strip())
    if not match:
        raise InputError(
            f"{name[:40]!r} is no GPU architecture. Write sm_70 for a V100, sm_80 for an A100, or sm_90 for an H100."
        )
    return int(match[1])
