"""`aliquot agent`."""

import os
from pathlib import Path

import click

from aliquot.cli import units
from aliquot.cli.inputs import FILE, FOLDER, config_option, kubeconfig_option, load_config, log_format_option


@click.command()
@click.option("--node", envvar="NODE_NAME", metavar="NAME", help="This node's name. By default its host name.")
@config_option
@kubeconfig_option
@click.option(
    "--plugin-dir",
    type=FILE,
    default="/var/lib/kubelet/device-plugins",
    metavar="DIR",
    help="The kubelet's plugin folder.",
)
@click.option(
    "--kubelet-dir",
    type=FILE,
    metavar="DIR",
    help="The kubelet's own folder, for DRA. By default --plugin-dir's parent.",
)
@click.option("--cdi-dir", type=FILE, default="/var/run/cdi", metavar="DIR", help="Where to write CDI specs, for DRA.")
@click.option(
    "--pod-resources",
    type=FILE,
    default="/var/lib/kubelet/pod-resources/kubelet.sock",
    metavar="SOCKET",
    help="The kubelet's pod-resources socket.",
)
@click.option(
    "--interval", type=units.duration("0.1s"), default="5s", metavar="DURATION", help="Between looks at the devices."
)
@click.option("--limiter", type=FILE, metavar="FILE", help="The limiter for GPU pods. By default this package's.")
@click.option("--host-dir", type=FILE, default="/var/lib/aliquot", metavar="DIR", help="For it, and the agent's state.")
@click.option(
    "--host-root", default="/", envvar="ALIQUOT_HOST_ROOT", help="Where the node's / is, to find its runtime.", **FOLDER
)
@click.option(
    "--driver-limits/--no-driver-limits",
    default=True,
    help="Back up the limiter with the driver's own memory limit, where the driver has one.",
)
@click.option("--cgroup-dir", type=FILE, metavar="DIR", help="For that. By default /sys/fs/cgroup under --host-root.")
@log_format_option
def command(
    node: str | None,
    config: tuple[Path, ...],
    kubeconfig: Path | None,
    plugin_dir: Path,
    kubelet_dir: Path | None,
    cdi_dir: Path,
    pod_resources: Path,
    interval: float,
    limiter: Path | None,
    host_dir: Path,
    host_root: Path,
    driver_limits: bool,
    cgroup_dir: Path | None,
    log_format: str,
) -> None:
    """Offer this node's devices to the cluster.

    Run one on each node that has devices, as root.

    \b
    Example:
      aliquot agent --node npu-0 --config hami-scheduler-device.yaml
    """
    from aliquot.cli.serving import serve
    from aliquot.kube.agent.agent import Agent
    from aliquot.kube.agent.resizing.cgroups import cgroup_root
    from aliquot.kube.agent.settings import AgentSettings
    from aliquot.kube.client.api import connect
    from aliquot.support.native import LIMITER, NATIVE_DIR

    device_config = load_config(config)
    settings = AgentSettings(
        node=node or os.uname().nodename.lower(),
        plugin_dir=plugin_dir.absolute(),
        pod_resources=pod_resources.absolute(),
        interval_s=interval,
        limiter=limiter or NATIVE_DIR / LIMITER,
        host_dir=host_dir.absolute(),
        host_root=host_root.absolute(),
        kubelet_dir=(kubelet_dir or plugin_dir.absolute().parent).absolute(),
        cdi_dir=cdi_dir.absolute(),
        cgroup_dir=(cgroup_dir or cgroup_root(host_root)).absolute(),
        driver_limits=driver_limits,
    )

    async def run() -> None:
        async with connect(kubeconfig) as api:
            await Agent(api, device_config, settings).run()

    serve(run(), log_format)
