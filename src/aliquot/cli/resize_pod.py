"""The part of `aliquot resize` that talks to a cluster."""

import asyncio
from pathlib import Path

from aliquot.kube.client.api import connect
from aliquot.kube.resize import PodResize
from aliquot.model.resize import Outcome, Size


def resize_pod(
    name: str, size: Size, *, namespace: str | None, container: str | None, kubeconfig: Path | None, timeout_s: float
) -> Outcome:
    async def run() -> Outcome:
        async with connect(kubeconfig) as api:
            return await PodResize(api, namespace or api.namespace, name).run(container or "", size, timeout_s)

    return asyncio.run(run())
