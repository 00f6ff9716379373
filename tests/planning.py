"""`aliquot plan --json` without starting a process."""

import json

from aliquot.cli.plan_report import as_json
from aliquot.config.config import Config
from aliquot.config.hami_config import parse_config
from aliquot.kube.plan.node_file import parse_nodes
from aliquot.kube.plan.planner import Planner
from aliquot.kube.plan.workloads import read_workloads
from aliquot.placement.policy import POLICIES


def config_from(*documents):
    return parse_config((f"config-{n}.yaml", json.dumps(document).encode()) for n, document in enumerate(documents))


def a10(count=1, **fields):
    return {"model": "NVIDIA A10", "memory": 24576, "count": count, **fields}


def chips(chip, count=1, **fields):
    return {"model": f"Ascend{chip}", "count": count, **fields}


def node(*devices, name="n", **fields):
    return {"name": name, "devices": list(devices), **fields}


def plan(pods, *nodes, config=None, policy="hami"):
    config = config or Config()
    planner = Planner(parse_nodes(json.dumps({"nodes": nodes}).encode(), config), config, POLICIES[policy])
    planned = [pod for workload in read_workloads(list(pods)) for pod in planner.plan(workload, "pods.yaml")]
    return as_json(planned, planner.fleet)["pods"]


def where(result):
    """Each placed pod's devices, and any other's status."""
    places = []
    for planned in result:
        ids = [device["id"] for each in planned["containers"] for device in each["devices"]]
        places.append(" ".join(ids) or planned["status"])
    return places
