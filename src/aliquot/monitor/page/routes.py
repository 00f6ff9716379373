"""The live page on the exporter's port, and the JSON behind it and `aliquot top`."""

import base64
import hashlib
import time
from importlib.resources import files

import msgspec
from aiohttp import web

from aliquot.monitor.page.history import History
from aliquot.monitor.snapshot import Snapshot

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}


class Page:
    def __init__(self) -> None:
        self._history = History()
        self._snapshot: Snapshot | None = None
        self._recorded_at = 0.0
        self._html, self._policy = _assemble()

    def record(self, snapshot: Snapshot) -> None:
        self._history.add(snapshot)
        self._snapshot = snapshot
        self._recorded_at = time.monotonic()

    def add_routes(self, app: web.Application) -> None:
        app.router.add_get("/", self._index)
        app.router.add_get("/api/v1/snapshot", self._latest)
        app.router.add_get("/api/v1/history", self._recent)

    async def _index(self, request: web.Request) -> web.Response:
        headers = _HEADERS | {"Content-Security-Policy": self._policy}
        return web.Response(text=self._html, content_type="text/html", headers=headers)

    async def _latest(self, request: web.Request) -> web.Response:
        return self._json(self._sampled())

    async def _recent(self, request: web.Request) -> web.Response:
        return self._json(self._history.of(self._sampled()))

    def _sampled(self) -> Snapshot:
        if self._snapshot is None:
            raise web.HTTPServiceUnavailable(text="No sample yet.\n", headers=_HEADERS | {"Retry-After": "1"})
        return self._snapshot

    def _json(self, value: object) -> web.Response:
        # A client can't tell from the snapshot's time that sampling has stalled, since its own clock may be off.
        age = {"X-Sample-Age-Seconds": f"{time.monotonic() - self._recorded_at:.1f}"}
        return web.Response(body=msgspec.json.encode(value), content_type="application/json", headers=_HEADERS | age)


def _assemble() -> tuple[str, str]:
    """Return the page as one document, which loads under any proxy path, and a policy that allows only its own code."""
    folder = files(__package__) / "assets"
    html = (folder / "page.html").read_text("utf-8")
    policy = ["default-src 'none'", "connect-src 'self'", "img-src data:", "base-uri 'none'", "form-action 'none'"]
    for tag, name in (("style", "page.css"), ("script", "page.js")):
        text = (folder / name).read_text("utf-8")
        html = html.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        digest = hashlib.sha256(text.encode()).digest()
        policy.append(f"{tag}-src 'sha256-{base64.b64encode(digest).decode()}'")
    return html, "; ".join([*policy, "require-trusted-types-for 'script'"])
