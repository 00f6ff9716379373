"""A device plugin that offers the IDs it is given: python -m tests.cluster.other_plugin RESOURCE ID..."""

import asyncio
import sys
from pathlib import Path
from types import SimpleNamespace

from aliquot.kube.agent.plugin import Plugin


async def main(resource, *ids):
    kind = SimpleNamespace(name="other", vendor="nvidia", resources=SimpleNamespace(count=resource))
    plugin = Plugin(kind, Path("/var/lib/kubelet/device-plugins"))
    plugin.tokens = list(ids)
    await plugin.run()


asyncio.run(main(*sys.argv[1:]))
