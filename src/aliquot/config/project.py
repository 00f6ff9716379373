"""A research project's settings: the table [tool.aliquot] of its pyproject.toml."""

import re

from msgspec import Struct

from aliquot.support.errors import InputError, located

# In a prepared environment:
PREBUILT_KERNELS = "share/aliquot/kernels"
PREPARED_SETTINGS = "share/aliquot/pyproject.toml"
# Beside prebuilt kernels, whose targets may change while the environment stays:
KERNEL_SETTINGS = "settings.toml"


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
        tools = load_toml(data).get("tool")
        with located("[tool.aliquot]"):
            table = tools.get("aliquot", {}) if isinstance(tools, dict) else {}
            for key in ("cuda", "python"):
                if isinstance(table, dict) and isinstance(table.get(key), int | float):
                    raise InputError(f'put the version in quotes, as in {key} = "{table[key]}".')
            project = convert(table, Project)
            if project.cuda is not None and not re.fullmatch(r"1[23](\.\d{1,2})?", project.cuda):
                raise InputError(f'cuda is {project.cuda[:20]!r}. Write a version of CUDA 12 or 13, such as "12.9".')
            if project.python is not None and not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)(\.\d+)?|.*/.*", project.python):
                raise InputError(
                    f'python is {project.python[:20]!r}. Write a version from 3.11 on, such as "3.12", or a path.'
                )
            for gpu in project.gpus:
                architecture_number(gpu)
            return project


def architecture_number(name: str) -> int:
    if not (match := re.fullmatch(r"sm_([1-9]\d{1,2})", name.strip())):
        raise InputError(
            f"{name[:40]!r} is no GPU architecture. Write sm_70 for a V100, sm_80 for an A100, or sm_90 for an H100."
        )
    return int(match[1])
