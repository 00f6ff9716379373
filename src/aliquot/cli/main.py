"""The `aliquot` command."""

import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

import click

from aliquot.cli.groups import Group
from aliquot.support.errors import AliquotError
from aliquot.support.streams import OutputError, drop_unwritable_text

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# The summaries are here so that help and Tab import no command.
_SECTIONS = {
    "Sharing a machine": {
        "run": "Run a program on a slice of this machine's GPUs.",
        "jobs": "List who holds and who waits.",
        "logs": "Print a detached job's output.",
        "wait": "Wait for a job, and exit with its status.",
        "resize": "Change a running job's or pod's memory and compute.",
        "cancel": "End your own jobs.",
        "forget": "Remove your jobs that have ended, and their output.",
        "devices": "List this machine's GPUs and NPUs.",
        "selftest": "Check that limits and figures hold on this machine's devices.",
        "service": "Give the ledger to a service, with limits for each user.",
    },
    "Sharing a cluster": {
        "plan": "Show where pods would land.",
        "replay": "Compare placement policies on a trace.",
        "status": "Show nodes, devices and slices, and why each pod waits.",
        "defrag": "Move the fewest pods to free a node, or to make room for a pod.",
        "rightsize": "Apply advice to the workloads that opt in.",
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
_SUMMARIES = {name: summary for section in _SECTIONS.values() for name, summary in section.items()}

_FAILURE_STATUS = 1
_USAGE_STATUS = 2
_INTERRUPTED_STATUS = 130  # 128 + SIGINT


class _Commands(Group):
    """The top-level commands. Each is `command` in the module of its name, which is imported only when needed."""

    def summaries(self, ctx: click.Context) -> dict[str, dict[str, str]]:
        return _SECTIONS

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUMMARIES:
            return None
        command: click.Command = import_module(f"aliquot.cli.{cmd_name}").command
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [name for name in _SUMMARIES if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=_SUMMARIES[name]) for name in names]
        # A group's own method would import every command to learn its summary.
        options = click.Command.shell_complete(self, ctx, incomplete)
        return commands + options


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
        sys.exit(_run_command())
    except click.exceptions.NoArgsIsHelpError as error:
        with suppress(OSError):
            error.show()
        sys.exit(_USAGE_STATUS)
    except click.UsageError as error:
        _fail(_usage_message(error), _USAGE_STATUS)
    except click.Abort:
        sys.exit(_INTERRUPTED_STATUS)
    except AliquotError as error:
        _fail(str(error), error.exit_status)
    except OutputError as error:
        _fail(f"the output can't be written: {error.strerror}. Send it elsewhere.", _FAILURE_STATUS)
    finally:
        drop_unwritable_text()


def _run_command() -> str | int | None:
    """Return the exit status, once all the output has been written."""
    status: str | int | None
    try:
        status = aliquot.main(prog_name="aliquot", standalone_mode=False)
    except SystemExit as leaving:
        status = leaving.code
    try:
        sys.stdout.flush()
    except BrokenPipeError:  # A reader such as `head` has left, which needs no message.
        return status or _FAILURE_STATUS
    return status


def _usage_message(error: click.UsageError) -> str:
    """Word the parser's refusal like any other bad input: the place, the problem and the fix, on one line."""
    if type(error) is click.BadParameter and isinstance(error.param, click.Option):
        longest_name = max(error.param.opts, key=len)
        return f"{longest_name}: {error.message}"
    message = " ".join(error.format_message().split())
    message = message[:1].lower() + message[1:]
    if not message.rstrip(")").endswith((".", "?")):
        message += "."
    if error.ctx:
        message += f" See {error.ctx.command_path} --help."
    return message


def _fail(message: str, status: int) -> NoReturn:
    from aliquot.cli.text import printable

    with suppress(OSError):
        print(f"aliquot: {printable(message)}", file=sys.stderr)
    sys.exit(status)
