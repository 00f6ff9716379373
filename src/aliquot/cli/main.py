"""The `aliquot` command."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

import click

from aliquot.cli.groups import Group
from aliquot.support.errors import AliquotError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# The summaries are here so that help and Tab import no command.
_SECTIONS = {
    "Sharing a machine": {
        "run": "Run a program on a slice of this machine's GPUs.",
        "jobs": "List who holds and who waits.",
        "cancel": "End your own jobs.",
        "devices": "List this machine's GPUs and NPUs.",
        "selftest": "Check that limits and figures hold on this machine's devices.",
    },
    "Sharing a cluster": {
        "plan": "Show where pods would land.",
        "replay": "Compare placement policies on a trace.",
        "status": "Show nodes, devices and slices, and why each pod waits.",
        "doctor": "Check a cluster or a node, and say what to fix.",
        "scheduler": "Serve the webhook and the scheduler extender.",
        "agent": "Offer this node's devices to the cluster.",
        "manifest": "Print what connects a cluster to Aliquot, without Helm.",
    },
    "Monitoring": {
        "top": "Watch each device and its slices.",
        "advise": "Say what to resize, and what that would free.",
        "exporter": "Serve metrics and a live page.",
        "dashboard": "Print a dashboard, or alert rules.",
        "load": "Drive each unit of a GPU, to see its metric move.",
        "profiling": "Leave the profiling counters to Nsight.",
    },
    "Workflows and kernels": {
        "flow": "Run workflows here, on Slurm or on Kubernetes.",
        "env": "Prepare environments for nodes that have no network.",
        "kernels": "Compile kernels ahead of time.",
        "info": "Show the CUDA driver, libraries and toolchain.",
    },
    "Getting started": {
        "sim": "Run a program on simulated accelerators.",
        "completion": "Set up Tab completion for bash, zsh or fish.",
    },
}
_COMMANDS = {name: summary for section in _SECTIONS.values() for name, summary in section.items()}


class _Commands(Group):
    """Each is `command` in the module of that name, which is imported only when needed."""

    def summaries(self, ctx: click.Context) -> dict[str, dict[str, str]]:
        return _SECTIONS

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"aliquot.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        commands = [CompletionItem(name, help=text) for name, text in _COMMANDS.items() if name.startswith(incomplete)]
        return commands + click.Command.shell_complete(self, ctx, incomplete)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.version_option(package_name="aliquot", message="%(prog)s %(version)s")
def aliquot() -> None:
    """Measured slices of Ascend NPUs and NVIDIA GPUs.

    \b
    Examples:
      aliquot run --memory 8Gi --cores 30 -- python train.py
      aliquot sim -- aliquot devices   # with no accelerator
    """


def main() -> None:
    try:
        sys.exit(aliquot.main(prog_name="aliquot", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        _fail(_worded(error), 2)
    except click.Abort:
        sys.exit(130)
    except AliquotError as error:
        _fail(str(error), error.exit_status)


def _worded(error: click.UsageError) -> str:
    """What the parser refuses reads like any other bad input: the place, the problem and the fix, on one line."""
    if type(error) is click.BadParameter and isinstance(error.param, click.Option):
        return f"{max(error.param.opts, key=len)}: {error.message}"
    text = " ".join(error.format_message().split())
    stop = "." * (not text.rstrip(")").endswith((".", "?")))
    return f"{text[:1].lower()}{text[1:]}{stop}" + (f" See {error.ctx.command_path} --help." if error.ctx else "")


def _fail(message: str, status: int) -> NoReturn:
    from aliquot.cli.text import printable

    print(f"aliquot: {printable(message)}", file=sys.stderr)
    sys.exit(status)
