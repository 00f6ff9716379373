import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli.inputs import (
    FILE,
    STDIN,
    config_option,
    display_name,
    json_option,
    kubeconfig_option,
    load_config,
    policy_option,
    read_file,
)
from aliquot.cli.text import print_json
from aliquot.support.errors import InputError, located

if TYPE_CHECKING:
    from aliquot.kube.plan.planner import Planned, Planner
    from aliquot.kube.plan.workloads import Workload

_SUFFIXES = (".yaml", ".yml", ".json")


@click.command()
@click.argument("manifests", metavar="MANIFEST...", type=FILE, nargs=-1, required=True)
@click.option("--nodes", type=FILE, metavar="FILE", help="The nodes to place them on. By default the live cluster's.")
@config_option
@policy_option
@kubeconfig_option
@json_option
def command(
    manifests: tuple[Path, ...],
    nodes: Path | None,
    config: tuple[Path, ...],
    policy: str | None,
    kubeconfig: Path | None,
    json: bool,
) -> None:
    """Show where pods would land: on described nodes, or beside what the cluster runs now. Nothing is created.

    Manifests are files, folders, or - for stdin. Exits 1 if any pod is pending or refused.

    \b
    Example:
      aliquot plan examples/pods --nodes examples/nodes.yaml
    """
    from aliquot.cli.plan_report import as_json, show
    from aliquot.kube.plan.workloads import MAX_PODS

    others = {path.resolve() for path in (nodes, *config) if path}
    workloads = [(file, workload) for path in manifests for file in _files(path, others) for workload in _read(file)]
    if not 0 < sum(max(1, workload.replicas) for _, workload in workloads) <= MAX_PODS:
        found = "too many pods" if workloads else "no pods"
        names = ", ".join(map(display_name, manifests))
        raise InputError(f"{names}: {found}. Give from 1 to {MAX_PODS:,}, as Pods or workloads such as Deployments.")

    planner, running = (_described(nodes, config, policy), []) if nodes else _live(kubeconfig, config, policy)
    pods = [pod for file, workload in workloads for pod in planner.plan(workload, display_name(file))]
    if json:
        print_json(as_json(pods, planner.fleet))
    else:
        show(pods, planner.fleet, running)
    sys.exit(any(pod.status in ("pending", "refused") for pod in pods))


def _described(nodes: Path, config: tuple[Path, ...], policy: str | None) -> "Planner":
    from aliquot.kube.plan.node_file import parse_nodes
    from aliquot.kube.plan.planner import Planner
    from aliquot.placement.policy import policy_named

    settings, chosen, data = load_config(config), policy_named(policy), read_file(nodes)
    with located(display_name(nodes)):
        return Planner(parse_nodes(data, settings), settings, chosen)


def _live(kubeconfig: Path | None, config: tuple[Path, ...], policy: str | None) -> "tuple[Planner, list[Planned]]":
    from aliquot.cli.live import on_cluster
    from aliquot.kube.client.api import Api
    from aliquot.kube.inspect.live import Installed, look
    from aliquot.kube.objects.hand_off import read_hand_offs
    from aliquot.kube.plan.node_file import DescribedNode
    from aliquot.kube.plan.planner import Planned, Planner
    from aliquot.placement.policy import policy_named

    async def ask(api: Api, installed: Installed) -> tuple[Planner, list[Planned]]:
        nodes, pods, fleet = await look(api, installed.config)
        described = [
            DescribedNode(fleet.state(n.metadata.name).node, n.metadata.labels, n.hard_taints()) for n in nodes
        ]
        running = [Planned(pod.metadata.name, "placed", fleet.allocations.get(pod.metadata.uid)) for pod in pods]
        planner = Planner(described, installed.config, policy_named(policy or installed.policy), fleet)
        planner.learn_from(pods)
        for node in nodes:
            planner.hand_offs.set(node.metadata.name, read_hand_offs(node.metadata.annotations))
        return planner, running

    with located("with no --nodes the cluster is asked"):
        return on_cluster(kubeconfig, config, ask)


def _files(path: Path, others: set[Path]) -> list[Path]:
    """A folder's manifests in name order, without hidden files or this command's other inputs."""
    if path == STDIN or not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
        and file.resolve() not in others
    )


def _read(file: Path) -> list["Workload"]:
    from aliquot.kube.plan.workloads import read_workloads
    from aliquot.support.documents import load_documents

    data = read_file(file)
    with located(display_name(file)):
        return list(read_workloads(load_documents(data)))
