"""`aliquot flow run`."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import click

from aliquot.cli import completers
from aliquot.cli.inputs import FILE, json_option
from aliquot.cli.text import print_json, printable
from aliquot.support.errors import InputError

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Modules and calls last for the whole run, so looking sooner frees nothing.
_LONGEST_RESULT = 2000  # characters
_EXIT_STATUSES = {"succeeded": 0, "cancelled": 130, "interrupted": 143}


class _SharedOption(click.Option):
    """An option whose name a workflow's parameter may have too. It is listed in the help, and left among the words."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        pass


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("file", type=FILE)
@click.argument("words", metavar="[--NAME VALUE]...", nargs=-1, type=click.UNPROCESSED, shell_complete=completers.files)
@click.option(
    "--profile",
    metavar="NAME",
    shell_complete=completers.profiles,
    help="From aliquot.toml. By default ALIQUOT_PROFILE, or local.",
)
@click.option("--workflow", metavar="NAME", help="If the file has several. By default main.")
@click.option(
    "--params",
    cls=_SharedOption,
    expose_value=False,
    multiple=True,
    metavar="FILE",
    shell_complete=completers.files,
    help="The workflow's parameters, in YAML, TOML or JSON. Later files and the command line override it.",
)
@click.option(
    "--force",
    cls=_SharedOption,
    expose_value=False,
    multiple=True,
    metavar="[TASK]",
    help="Run this task again whatever the cache holds, or alone every task. May be repeated.",
)
@click.option("--dry-run", is_flag=True, help="Run only the first combination of each grid.")
@click.option("--no-wait", is_flag=True, help="Exit 75 if another run is using this folder.")
@json_option
def run(
    file: Path,
    words: tuple[str, ...],
    profile: str | None,
    workflow: str | None,
    dry_run: bool,
    no_wait: bool,
    json: bool,
) -> None:
    """Run a workflow, reusing every result that still holds.

    Other options are the workflow's parameters. Put them after -- if one has the name of one of these. A
    parameter named force or params gets that option when it follows FILE.

    \b
    Example:
      aliquot flow run sweep.py --profile cluster --particles 4096
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from contextlib import redirect_stdout

    from aliquot.flow.engine.driver import Request, run_workflow
    from aliquot.flow.engine.startup import enter_environment
    from aliquot.flow.output.console import Console
    from aliquot.flow.settings.profiles import load_profile

    if str(file) == "-h":  # As an option it would also be found inside a parameter's value.
        print(click.get_current_context().get_help())
        return
    line = _split_at_file([str(file), *words])
    file = line.file
    if not file.is_file():
        raise InputError(f"{file} is no file. Give a workflow's, before its parameters.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A parameter may have letters that the locale lacks.
    chosen = load_profile(profile, file.parent)
    console = Console(sys.stderr if json else None)
    environment = enter_environment(file.parent, chosen, console, again=["aliquot", *sys.argv[1:]])
    request = Request(
        file, workflow, line.words, chosen, dry_run=dry_run, wait=not no_wait, force=line.force, params=line.params
    )
    with redirect_stdout(sys.stderr if json else sys.stdout):
        info, counts, value = run_workflow(request, environment, console)
    if json:
        from aliquot.flow.output.plain import as_json

        tasks = {status: count for status, count in counts.items() if count > 0}
        print_json(as_json({"run": info.number, "outcome": info.outcome, "tasks": tasks, "result": value}))
    elif value is not None:
        text = printable(_brief(value))
        if len(text) > _LONGEST_RESULT:
            text = text[:_LONGEST_RESULT] + "... (--json prints it all)"
        console.line(f"Result: {text}")
    console.flush()
    gc.freeze()  # Python would go through them all again as it ends.
    sys.exit(_EXIT_STATUSES.get(info.outcome, 1))


class _Line(NamedTuple):
    force: list[str]  # These two are from before FILE, where they can't be the workflow's.
    params: list[Path]
    file: Path
    words: list[str]


def _split_at_file(words: list[str]) -> _Line:
    from aliquot.flow.tasks import ALL_TASKS

    force: list[str] = []
    params: list[Path] = []
    while words:
        word = words.pop(0)
        flag, equals, text = word.partition("=")
        if flag == "--params":
            if words and not equals:
                text = words.pop(0)
            params.append(Path(text))
        elif flag != "--force":
            return _Line(force, params, Path(word), words)
        elif equals:
            force.append(text)
        elif _starts_with_task(words):
            force.append(words.pop(0))
        else:
            force.append(ALL_TASKS)
    raise InputError("no workflow's file is given. Write aliquot flow run FILE.")


def _starts_with_task(words: list[str]) -> bool:
    """Return whether the words after --force start with its TASK, and not with FILE or an option."""
    if not words or words[0].startswith("--") or words[0].endswith(".py"):
        return False
    return not os.path.isfile(words[0]) or any(word.endswith(".py") for word in words)


def _brief(value: object) -> str:
    if isinstance(value, list | tuple):
        items = [_brief(item) for item in value[:1000]]  # No more would fit in what is shown.
        return f"[{', '.join(items)}]"
    return os.path.relpath(value) if isinstance(value, Path) else str(value)
