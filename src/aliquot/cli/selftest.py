"""`aliquot selftest`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from aliquot.cli import units
from aliquot.cli.inputs import FILE, STDIN, config_option, json_option, kubeconfig_option, load_config
from aliquot.cli.text import print_json, printable
from aliquot.selftest.names import CHECKS, PARTS
from aliquot.support.errors import InputError

if TYPE_CHECKING:
    from aliquot.config.config import Config
    from aliquot.selftest.node import ClusterNode
    from aliquot.selftest.results import Check

_COLOURS = {"pass": "green", "fail": "red", "skip": "yellow"}
_NOT_FOR_COMPARING = ("out", "only", "duration", "config", "node", "kubeconfig", "pod_resources")


@click.command()
@click.option("--out", type=FILE, metavar="FILE", help="Also record the driver's raw behaviour, for a bug report.")
@click.option(
    "--only",
    type=click.Choice([*CHECKS, *PARTS]),
    multiple=True,
    metavar="NAME",
    help=f"One check ({', '.join(CHECKS)}) or one part of the recording ({', '.join(PARTS)}). May be repeated.",
)
@click.option(
    "--duration",
    type=units.duration("1s", "10m"),
    default="2m",
    metavar="DURATION",
    help="About how long the checks take. A short run is noisy, and may fail for that alone.",
)
@click.option("--compare", type=FILE, metavar="FILE", help="Instead, say where a recording differs from the simulator.")
@click.option("--against", type=FILE, metavar="FILE", help="With --compare: another recording, for the simulator.")
@config_option
@click.option("--node", metavar="NAME", help="This machine's name in its cluster. By default NODE_NAME, or its own.")
@kubeconfig_option
@click.option(
    "--pod-resources",
    type=FILE,
    default="/var/lib/kubelet/pod-resources/kubelet.sock",
    metavar="SOCKET",
    help="Where this exists, the machine is a node, and its cluster is asked which devices are free.",
)
@json_option
@click.pass_context
def command(
    context: click.Context,
    out: Path | None,
    only: tuple[str, ...],
    duration: float,
    compare: Path | None,
    against: Path | None,
    config: tuple[Path, ...],
    node: str | None,
    kubeconfig: Path | None,
    pod_resources: Path,
    json: bool,
) -> None:
    """Check that limits and figures hold on this machine's devices.

    It holds one idle device of each kind. It exits 1 if a check fails, and 2 if no device is idle.

    \b
    Examples:
      aliquot selftest
      aliquot selftest --out driver.jsonl       # for a bug report
      aliquot selftest --compare driver.jsonl   # on any machine
    """
    if compare is not None:
        from aliquot.cli.selftest_compare import compare_recording

        _refuse_options_for_testing(context)
        compare_recording(compare, against, json)
        return
    if against is not None:
        raise InputError("--against names the second of two recordings. Give the first with --compare.")
    if out == STDIN:
        raise InputError("--out: the report goes to stdout. Give a file.")
    checks, parts = _choose(only, is_recording=out is not None)

    import msgspec

    from aliquot.selftest.results import REPORT_VERSION
    from aliquot.selftest.session import Settings, run_selftest

    device_config = load_config(config)
    settings = Settings(
        duration_s=duration,
        checks=checks,
        parts=parts,
        out=out,
        config=device_config,
        node=_cluster_node(node, kubeconfig, pod_resources, device_config),
    )
    outcome = run_selftest(settings, report=lambda check: _show(check, on_stderr=json), say=_say)
    if json:
        report = {"version": REPORT_VERSION, "simulated": outcome.simulated, "checks": outcome.checks}
        print_json(msgspec.to_builtins(report))
    elif outcome.simulated:
        click.echo("\nThese devices are simulated, so this says nothing of real hardware.")
    if any(check.status == "fail" for check in outcome.checks):
        sys.exit(1)
    if outcome.disturbance is not None:
        raise InputError(f"the selftest has stopped: {outcome.disturbance}. Run it again when the device is free.")


def _refuse_options_for_testing(context: click.Context) -> None:
    for name in _NOT_FOR_COMPARING:
        if context.get_parameter_source(name) != ParameterSource.DEFAULT:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"--compare tests no device, so {flag} has no use. Leave it out.")


def _choose(only: tuple[str, ...], is_recording: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the checks to run, and the parts to record."""
    if not only:
        return CHECKS, (PARTS if is_recording else ())
    checks = tuple(check for check in CHECKS if check in only)
    parts = tuple(part for part in PARTS if part in only)
    if parts and not is_recording:
        raise InputError(f"--only: {parts[0]} is a part of the recording. Add --out FILE.")
    return checks, parts


def _cluster_node(
    name: str | None, kubeconfig: Path | None, pod_resources: Path, config: "Config"
) -> "ClusterNode | None":
    if name is None and kubeconfig is None and not _has_kubelet(pod_resources):
        return None
    from aliquot.selftest.node import ClusterNode

    name = name or os.environ.get("NODE_NAME") or os.uname().nodename.lower()
    return ClusterNode(name, kubeconfig, config)


def _has_kubelet(socket: Path) -> bool:
    try:
        socket.stat()
    except PermissionError:  # A kubelet's folders are closed to other users.
        return True
    except OSError:
        return False
    return True


def _show(check: "Check", on_stderr: bool) -> None:
    status = click.style(check.status.ljust(6), _COLOURS[check.status])
    click.echo(f"{status}{check.name:23} {printable(check.detail)}", err=on_stderr)


def _say(text: str) -> None:
    click.echo(f"aliquot: {printable(text)}", err=True)
