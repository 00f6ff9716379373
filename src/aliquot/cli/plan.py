"""`aliquot plan`."""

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
_MAX_TEXT_MIB = 128  # of names, reasons and warnings, which each replica repeats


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

    other_inputs = {path.resolve() for path in (nodes, *config) if path}
    workloads = _read_manifests(manifests, other_inputs)
    running: list[Planned] = []
    if nodes:
        planner = _planner_for_file(nodes, config, policy)
    else:
        planner, running = _planner_for_cluster(kubeconfig, config, policy)
    pods = _plan(planner, workloads)
    if json:
        print_json(as_json(pods, planner.fleet))
    else:
        show(pods, planner.fleet, running)
    if any(pod.status in ("pending", "refused") for pod in pods):
        sys.exit(1)


def _plan(planner: "Planner", workloads: list[tuple[Path, "Workload"]]) -> list["Planned"]:
    from aliquot.kube.plan.workloads import MAX_PODS

    pod_count = 0
    for file, workload in workloads:
        pod_count += planner.pod_count(workload)
        if pod_count > MAX_PODS:
            raise InputError(
                f'{display_name(file)}: {workload.kind} "{workload.name}": too many pods, since a DaemonSet has one on '
                f"each node. A plan takes {MAX_PODS:,}. Plan fewer workloads or nodes."
            )

    pods = []
    characters = 0
    for file, workload in workloads:
        for pod in planner.plan(workload, display_name(file)):
            pods.append(pod)
            characters += pod.text_length()
            if characters > _MAX_TEXT_MIB * 2**20:
                raise InputError(
                    f'{display_name(file)}: {workload.kind} "{workload.name}": the names, reasons and warnings of the '
                    f"pods come to more than {_MAX_TEXT_MIB} MiB. Plan one replica first, and correct what it warns of."
                )
    return pods


def _read_manifests(manifests: tuple[Path, ...], other_inputs: set[Path]) -> list[tuple[Path, "Workload"]]:
    """Return each workload with the file that it is in."""
    from aliquot.kube.plan.workloads import MAX_PODS

    workloads = []
    for path in manifests:
        for file in _manifest_files(path, other_inputs):
            workloads += [(file, workload) for workload in _read_workloads(file)]
    pod_count = sum(max(1, workload.replicas) for _, workload in workloads)
    if not 0 < pod_count <= MAX_PODS:
        found = "too many pods" if workloads else "no pods"
        names = ", ".join(map(display_name, manifests))
        raise InputError(f"{names}: {found}. Give from 1 to {MAX_PODS:,}, as Pods or workloads such as Deployments.")
    return workloads


def _planner_for_file(nodes: Path, config: tuple[Path, ...], policy: str | None) -> "Planner":
    from aliquot.kube.plan.node_file import parse_nodes
    from aliquot.kube.plan.planner import Planner
    from aliquot.placement.policy import policy_named

    settings = load_config(config)
    chosen = policy_named(policy)
    data = read_file(nodes)
    with located(display_name(nodes)):
        return Planner(parse_nodes(data, settings), settings, chosen)


def _planner_for_cluster(
    kubeconfig: Path | None, config: tuple[Path, ...], policy: str | None
) -> "tuple[Planner, list[Planned]]":
    """Return a planner that starts from the live cluster, and the pods that run there."""
    from aliquot.cli.live import on_cluster
    from aliquot.kube.client.api import Api
    from aliquot.kube.inspect.live import Installed, look
    from aliquot.kube.objects.hand_off import read_hand_offs
    from aliquot.kube.plan.node_file import DescribedNode
    from aliquot.kube.plan.planner import Planned, Planner
    from aliquot.placement.policy import policy_named

    async def ask(api: Api, installed: Installed) -> tuple[Planner, list[Planned]]:
        nodes, pods, fleet = await look(api, installed.config)
        described = []
        for node in nodes:
            state = fleet.state(node.metadata.name)
            described.append(DescribedNode(state.node, node.metadata.labels, node.hard_taints()))
        running = [Planned(pod.metadata.name, "placed", fleet.allocations.get(pod.metadata.uid)) for pod in pods]
        planner = Planner(described, installed.config, policy_named(policy or installed.policy), fleet)
        planner.learn_from(pods)
        for node in nodes:
            planner.hand_offs.set(node.metadata.name, read_hand_offs(node.metadata.annotations))
        return planner, running

    with located("with no --nodes the cluster is asked"):
        return on_cluster(kubeconfig, config, ask)


def _manifest_files(path: Path, other_inputs: set[Path]) -> list[Path]:
    """Return the file itself, or a folder's manifests in name order, less hidden files and `other_inputs`."""
    if path == STDIN or not path.is_dir():
        return [path]
    files = []
    for file in path.rglob("*"):
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if is_hidden or file.suffix.lower() not in _SUFFIXES:
            continue
        if file.is_file() and file.resolve() not in other_inputs:
            files.append(file)
    return sorted(files)


def _read_workloads(file: Path) -> list["Workload"]:
    from aliquot.kube.plan.workloads import read_workloads
    from aliquot.support.documents import load_documents

    data = read_file(file)
    with located(display_name(file)):
        return list(read_workloads(load_documents(data)))
