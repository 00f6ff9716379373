"""Runs one question against the cluster that kubectl would use."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from aliquot.cli.inputs import load_config, print_warnings
from aliquot.kube.client.api import Api, connect
from aliquot.kube.inspect.live import Installed, installed_settings

T = TypeVar("T")


def on_cluster(kubeconfig: Path | None, config: tuple[Path, ...], ask: Callable[[Api, Installed], Awaitable[T]]) -> T:
    """Connect, and return what `ask` answers. It is given `config`, or by default the cluster's own."""

    async def run() -> T:
        async with connect(kubeconfig) as api:
            installed = await installed_settings(api)
            if config:
                installed = installed._replace(config=load_config(config))
            elif installed.warning:
                print(f"aliquot: {installed.warning}", file=sys.stderr)
            else:
                print_warnings(installed.config)
            return await ask(api, installed)

    return asyncio.run(run())
