"""What Tab offers for values. Each imports only when it is asked."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


def _starting(start: str, words: Iterable[str]) -> list[str]:
    return [word for word in words if word.startswith(start)]


def _by_shell(kind: str, start: str) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    return [CompletionItem(start, type=kind)]


def files(context: click.Context, parameter: click.Parameter, start: str) -> list["CompletionItem"]:
    return _by_shell("file", start)


def folders(context: click.Context, parameter: click.Parameter, start: str) -> list["CompletionItem"]:
    return _by_shell("dir", start)


def policies(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from aliquot.placement.policy import POLICIES

    return _starting(start, POLICIES)


def loads(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from aliquot.monitor.load.catalog import LOADS

    return _starting(start, (load.name for load in LOADS))


def models(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    """The last model of a list such as 2xA100-80GB,1xT4."""
    import re

    from aliquot.sim.models import MODELS

    before = re.sub(r"^((?:.*,)?(?:\d+x)?).*", r"\1", start)
    return _starting(start, (before + model for model in MODELS))


def profiles(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from aliquot.support.documents import load_toml
    from aliquot.support.errors import InputError

    nearby = (folder / "aliquot.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    try:
        path = next(filter(os.path.exists, nearby))
        names = list(load_toml(path.read_bytes())["profiles"].keys())
    except (StopIteration, OSError, InputError, KeyError, AttributeError):
        names = []
    return _starting(start, dict.fromkeys(["local", *names]))


def program(context: click.Context, parameter: click.Parameter, start: str) -> list["CompletionItem"]:
    """Of a command that runs another: first a program's name, and then files, or our own words for ourselves."""
    from click.shell_completion import CompletionItem, ShellComplete

    name, *words = context.params.get("program") or [None]
    if name == "aliquot":
        return ShellComplete(context.find_root().command, {}, name, "").get_completions(words, start)
    if name is None and start and "/" not in start:
        found = {each for folder in os.get_exec_path() if os.path.isdir(folder) for each in _programs(folder, start)}
        return [CompletionItem(each) for each in sorted(found)]
    return _by_shell("file", start)


def _programs(folder: str, start: str) -> list[str]:
    names = _starting(start, os.listdir(folder)) if os.access(folder, os.R_OK) else []
    return [name for name in names if os.access(os.path.join(folder, name), os.X_OK)]
