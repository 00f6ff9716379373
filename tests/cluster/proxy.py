"""Sits between our scheduler and the API server, to make watches late, and binds and resizes unreliable."""

import asyncio
import contextlib
import json
import ssl
import threading
import time

import aiohttp
from aiohttp import web

from tests.cluster.control_plane import CERT, PORT

URL = "http://127.0.0.1:6444"
_RECORD = "scheduler.aliquot.io/resize"


def _begins_asked_step(request, body):
    if request.method != "PATCH" or _RECORD.encode() not in body:
        return False
    step = json.loads(json.loads(body)["metadata"]["annotations"][_RECORD]).get("step", {})
    return "request" in step or "wish" in step


class Proxy:
    def __init__(self):
        self.reset()
        self._loop = asyncio.new_event_loop()
        self._watches = set()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._run(self._start())

    def reset(self):
        self.watch_delay_s = 0
        self.next_bind = None  # "lose reply", or "hold" to keep the request back and answer with a timeout
        self.held_bind = None
        self.watches_expired = False
        self.stalling = False  # keep every bind back, and never answer
        self.stalled_binds = []
        self.lost_replies = []  # their statuses
        self.on_step = None  # "stall" or "lose reply", for each write that begins a resize which a pod has asked for
        self.stalled_steps = []
        self.lost_step_replies = []
        self.refused_watches = []  # their paths

    def expire_watches(self):
        """End the watches, and answer 410 to new ones until `watches_expired` is cleared."""
        self.watches_expired = True
        for task in list(self._watches):
            self._loop.call_soon_threadsafe(task.cancel)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=CERT))
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 6444).start()

    async def _handle(self, request):
        try:
            return await self._forward(request)
        except aiohttp.ClientError:  # The API server is down, which its own clients see as a broken connection.
            if request.transport:
                request.transport.abort()
            return web.Response(status=502)

    async def _forward(self, request):
        body, fault = await request.read(), None
        if request.path.endswith("/binding"):
            bind = (request.path, request.headers["Authorization"].split()[1], body)
            if self.stalling:
                self.stalled_binds.append(bind)
                await asyncio.Future()
            fault, self.next_bind = self.next_bind, None
        step_fault = self.on_step if self.on_step and _begins_asked_step(request, body) else None
        if step_fault == "stall":
            self.stalled_steps.append((request.path, request.headers["Authorization"].split()[1], body))
            await asyncio.Future()
        if fault == "hold":
            self.held_bind = bind
            return web.Response(status=504)
        if "watch" in request.query and self.watches_expired:
            self.refused_watches.append(request.path)
            return web.json_response({"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}})
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        url = f"https://127.0.0.1:{PORT}{request.path_qs}"
        async with self._session.request(request.method, url, data=body, headers=headers) as upstream:
            if "watch" in request.query:
                return await self._relay(request, upstream)
            reply = web.Response(status=upstream.status, body=await upstream.read(), content_type="application/json")
        if fault == "lose reply":
            self.lost_replies.append(reply.status)
            request.transport.abort()
        if step_fault == "lose reply":
            self.lost_step_replies.append(reply.status)
            request.transport.abort()
        return reply

    async def _relay(self, request, upstream):
        response = web.StreamResponse(status=upstream.status)
        await response.prepare(request)
        chunks = asyncio.Queue()

        async def receive():
            with contextlib.suppress(aiohttp.ClientError):
                async for chunk in upstream.content.iter_any():
                    chunks.put_nowait((time.monotonic() + self.watch_delay_s, chunk))
            chunks.put_nowait(None)

        receiver = asyncio.create_task(receive())
        self._watches.add(asyncio.current_task())
        try:
            while item := await chunks.get():
                await asyncio.sleep(item[0] - time.monotonic())
                await response.write(item[1])
        finally:
            self._watches.discard(asyncio.current_task())
            receiver.cancel()
        return response
