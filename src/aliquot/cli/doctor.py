"""`aliquot doctor`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli.inputs import FOLDER, config_option, json_option, kubeconfig_option, load_config
from aliquot.cli.text import print_json, printable

if TYPE_CHECKING:
    from aliquot.model.check import Check

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": "white"}
_STATUS_WIDTH = 9
_NAME_WIDTH = 18


@click.command()
@click.option("--node", is_flag=False, flag_value="", metavar="[NAME]", help="Check this machine, and not the cluster.")
@click.option("--host-root", default="/", envvar="ALIQUOT_HOST_ROOT", help="Where the node's / is.", **FOLDER)
@click.option(
    "-r",
    "--remote-hostengine",
    "--remote-hostengine-info",
    "engine",
    metavar="HOST[:PORT]",
    help="The DCGM engine that the exporter uses.",
)
@click.option(
    "-n", "--namespace", default="default", metavar="NAME", help="Where to try a pod on the webhook. None is stored."
)
@config_option
@kubeconfig_option
@json_option
def command(
    node: str | None,
    host_root: Path,
    engine: str | None,
    namespace: str,
    config: tuple[Path, ...],
    kubeconfig: Path | None,
    json: bool,
) -> None:
    """Check what sharing and monitoring need, and say how to fix what is missing. Exits 1 if a check fails.

    \b
    Examples:
      aliquot doctor          # labels, agents, rival plugins, NVIDIA's runtime, the webhook
      aliquot doctor --node   # drivers, vNPU mode, the container runtime, DCGM
    """
    if node is None:
        from aliquot.cli.live import on_cluster
        from aliquot.kube.inspect.doctor.cluster import check_cluster

        checks = on_cluster(kubeconfig, config, lambda api, installed: check_cluster(api, installed.config, namespace))
    else:
        from aliquot.kube.inspect.doctor.node import check_node

        name = node or os.environ.get("NODE_NAME") or os.uname().nodename
        checks = list(check_node(load_config(config), name, host_root, engine))
    if json:
        print_json({"checks": [check._asdict() for check in checks]})
    else:
        for check in checks:
            _show(check)
        if node is None:
            click.echo("\nFor drivers, vNPU mode, the container runtime and DCGM, run aliquot doctor --node on a node.")
    if any(check.status == "failed" for check in checks):
        sys.exit(1)


def _show(check: "Check") -> None:
    status = click.style(check.status.ljust(_STATUS_WIDTH), _COLOURS[check.status])
    click.echo(f"{status}{check.name.ljust(_NAME_WIDTH)}{printable(check.detail)}")
    if check.fix:
        indent = " " * (_STATUS_WIDTH + _NAME_WIDTH)
        click.echo(f"{indent}Fix: {printable(check.fix)}")
