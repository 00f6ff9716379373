"""Run as a module, this rewrites the table of Kubernetes' keys that `aliquot plan` checks manifests with."""

import re

from kubernetes_asyncio.client import models

from aliquot.kube.plan.kubernetes_keys import TABLE

KINDS = ("CronJob", "DaemonSet", "Deployment", "Job", "Pod", "ReplicaSet", "ReplicationController", "StatefulSet")
WRITTEN_BY_THE_SERVER = ("status", "managedFields", "ownerReferences")


def table_text():
    lines = {"List": "List apiVersion items kind metadata"}
    waiting = list(KINDS)
    while waiting:
        name = waiting.pop()
        if name in lines:
            continue
        model = getattr(models, f"V1{name}")
        entries = []
        for attribute, key in model.attribute_map.items():
            inner = re.fullmatch(r"(?:list\[)?V1(\w+)\]?", model.openapi_types[attribute], re.IGNORECASE)
            if inner and key not in WRITTEN_BY_THE_SERVER:
                entries.append(f"{key}={inner[1]}")
                waiting.append(inner[1])
            else:
                entries.append(key)
        lines[name] = " ".join([name, *entries])
    return "".join(f"{lines[name]}\n" for name in sorted(lines))


if __name__ == "__main__":
    TABLE.write_text(table_text())
