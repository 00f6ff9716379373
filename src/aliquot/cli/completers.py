"""What Tab offers for values. Each function takes the start of a word, and imports what it needs when called."""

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
    """Leave the completion to the shell. `kind` is "file" or "dir"."""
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
    """Complete the last model of a list such as 2xA100-80GB,1xT4."""
    import re

    from aliquot.sim.models import MODELS

    # What is typed up to the last model's name: the earlier entries, and the last one's count.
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


def running_jobs(context: click.Context, parameter: click.Parameter, start: str) -> list["CompletionItem"]:
    """Complete the numbers of the user's own running jobs."""
    from click.shell_completion import CompletionItem

    from aliquot.host.folders.home import Homes
    from aliquot.host.ledger.survey import Survey
    from aliquot.support.errors import AliquotError
    from aliquot.support.text import printable

    try:
        jobs = Survey().take(Homes().own()).jobs
    except AliquotError:
        return []
    names = {str(job.id): printable(job.name) for job in jobs if job.slices}
    return [CompletionItem(number, help=names[number]) for number in _starting(start, sorted(names, key=int))]


def program(context: click.Context, parameter: click.Parameter, start: str) -> list["CompletionItem"]:
    """Complete the command line that `run` or `sim` wraps: a program's name, and then files."""
    from click.shell_completion import CompletionItem, ShellComplete

    typed = context.params.get("program")
    if typed and typed[0] == "aliquot":
        ourselves = ShellComplete(context.find_root().command, ctx_args={}, prog_name="aliquot", complete_var="")
        return ourselves.get_completions(list(typed[1:]), start)
    if not typed and start and "/" not in start:
        return [CompletionItem(name) for name in _programs_on_path(start)]
    return _by_shell("file", start)


def _programs_on_path(start: str) -> list[str]:
    found = set()
    for folder in os.get_exec_path():
        if not (os.path.isdir(folder) and os.access(folder, os.R_OK)):
            continue
        for name in _starting(start, os.listdir(folder)):
            if os.access(os.path.join(folder, name), os.X_OK):
                found.add(name)
    return sorted(found)
