"""Serves the latest sample. A scrape only copies bytes."""

import asyncio
import gzip
import threading
from contextlib import suppress

from aiohttp import web

from aliquot.monitor.metrics import Naming, render
from aliquot.monitor.page.routes import Page
from aliquot.monitor.sample import snapshot
from aliquot.monitor.sampler import Sampler
from aliquot.monitor.snapshot import Snapshot

_TEXT = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8", "Vary": "Accept-Encoding"}
_STOP_S = 5


class Exporter:
    def __init__(self, sampler: Sampler, naming: Naming, hostname: str, interval_s: float) -> None:
        self._sampler = sampler
        self._naming = naming
        self._hostname = hostname
        self._interval_s = interval_s
        self._page = Page()
        self._sampled = asyncio.Event()
        self._text = b""
        self._compressed = b""  # until a scrape asks for it

    def add_routes(self, app: web.Application) -> None:
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/health", self._health)
        self._page.add_routes(app)

    async def run(self) -> None:
        """Sample until cancelled. If sampling fails, so does this, rather than serve old figures."""
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[None] = loop.create_future()

        def sample() -> None:
            try:
                for taken in self._sampler.samples():
                    shown = snapshot(taken, self._hostname, self._interval_s)
                    loop.call_soon_threadsafe(self._publish, render(taken, self._naming), shown)
                loop.call_soon_threadsafe(ended.set_result, None)
            except Exception as error:
                with suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(ended.set_exception, error)

        threading.Thread(target=sample, name="sampler", daemon=True).start()
        try:
            await asyncio.shield(ended)
        finally:
            self._sampler.stop()
            await asyncio.wait([ended], timeout=_STOP_S)

    def _publish(self, text: bytes, shown: Snapshot) -> None:
        self._text = text
        self._compressed = b""
        self._page.record(shown)
        self._sampled.set()

    async def _metrics(self, request: web.Request) -> web.Response:
        await self._sampled.wait()
        if "gzip" not in request.headers.get("Accept-Encoding", ""):
            return web.Response(body=self._text, headers=_TEXT)
        if not self._compressed:
            self._compressed = gzip.compress(self._text, compresslevel=1)
        return web.Response(body=self._compressed, headers=_TEXT | {"Content-Encoding": "gzip"})

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(text="OK")
