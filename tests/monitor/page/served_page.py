"""The live page on loopback, showing whatever a test records."""

import asyncio
import itertools
import threading
from types import SimpleNamespace

from aiohttp import web

from aliquot.drivers.meter import DeviceReading
from aliquot.model.holding import Holding, Owner, OwnerReport
from aliquot.monitor import sample
from aliquot.monitor.owners import Owners
from aliquot.monitor.page.routes import Page
from aliquot.monitor.snapshot import DeviceUse, NamedSlice, Snapshot

GIB = 2**30
_clock = itertools.count(1_800_000_000)


def piece(pod, used_gib=1, busy=0.25, **fields):
    owner = Owner(namespace="ml", pod=pod, container="main")
    return NamedSlice(owner, None if used_gib is None else int(used_gib * GIB), 8 * GIB, busy, 0.5, **fields)


def snapshot(*slices, hostname="node-1", model="A100", trouble="", problems=None):
    device = DeviceUse("GPU-1", "GPU 0", model, 20 * GIB, 80 * GIB, 0.75, 60, 250, slices, trouble=trouble)
    return Snapshot(hostname, next(_clock), 1, (device,), problems or {})


def named_jobs(*names):
    """Returns the snapshot that the exporter makes when a source of owners reports jobs with these names."""
    owners = [Owner(user="ops", job_id=str(number)) for number in range(1, len(names) + 1)]
    holdings = [Holding(owner, "GPU-1", memory_mib=8192, cores=10, used_bytes=GIB) for owner in owners]
    report = OwnerReport(holdings, {}, names={owner: name for owner, name in zip(owners, names, strict=True) if name})
    source = SimpleNamespace(report=lambda pids: report)
    ownership = Owners({"ledger": source}, patience_s=60).ask(set(), {})
    device = sample.sample_device(DeviceReading(uuid="GPU-1", name="GPU 0", model="A100"), ownership)
    taken = sample.Sample(1, next(_clock), (), False, [device], [], ownership, {})
    return sample.snapshot(taken, "node-1", 1)


class ServedPage:
    def __init__(self, tls=None, authorization=None):
        self.page, self.failing = Page(), False

        @web.middleware
        async def gate(request, handler):
            if request.headers.get("Authorization") != authorization:
                raise web.HTTPUnauthorized
            if self.failing:
                raise web.HTTPBadGateway
            return await handler(request)

        app = web.Application(middlewares=[gate])
        self.page.add_routes(app)
        self._loop, self._runner = asyncio.new_event_loop(), web.AppRunner(app, shutdown_timeout=0.1)
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self._run(self._runner.setup())
        self._run(web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start())
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"

    def _run(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    def record(self, snapshot, age_s=0):
        async def record():
            self.page.record(snapshot)
            self.page._recorded_at -= age_s

        self._run(record())

    def close(self):
        if not self._loop.is_closed():
            self._run(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
