"""Prometheus's web configuration file, which gives an exporter TLS and passwords."""

import asyncio
import base64
import hashlib
import logging
import re
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

from aiohttp import web
from msgspec import Struct

from aliquot.support.documents import convert, load_documents
from aliquot.support.errors import InputError

_VERSIONS = {"TLS13": ssl.TLSVersion.TLSv1_3}
_CLIENT_CHECKS = {"VerifyClientCertIfGiven": ssl.CERT_OPTIONAL, "RequireAndVerifyClientCert": ssl.CERT_REQUIRED}
_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|[12]\d|3[01])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")
_MAX_UNCHECKED = 16  # passwords that wait their turn at bcrypt
_log = logging.getLogger(__name__)


# A setting that we would not enforce is refused.
class _Tls(Struct, forbid_unknown_fields=True):
    cert_file: str
    key_file: str
    client_auth_type: Literal["", "NoClientCert", "VerifyClientCertIfGiven", "RequireAndVerifyClientCert"] = ""
    client_ca_file: str = ""
    min_version: Literal["TLS10", "TLS11", "TLS12", "TLS13"] = "TLS12"


class _Http(Struct, forbid_unknown_fields=True):
    http2: bool = False
    headers: dict[str, str] = {}


class _Settings(Struct, forbid_unknown_fields=True):
    tls_server_config: _Tls | None = None
    http_server_config: _Http | None = None
    basic_auth_users: dict[str, str] = {}


class WebConfig:
    def __init__(self, data: bytes, folder: Path) -> None:
        self._settings = convert(next(iter(load_documents(data)), {}), _Settings)
        self._folder = folder
        self._accepted: set[bytes] = set()
        self._one_hash_at_a_time = asyncio.Lock()
        self._unchecked = asyncio.Semaphore(_MAX_UNCHECKED)
        for user, hashed in self._settings.basic_auth_users.items():
            if not _BCRYPT.fullmatch(hashed):
                raise InputError(f"basic_auth_users.{user[:80]} is not a bcrypt hash. Make one with htpasswd -nB.")
        tls = self._settings.tls_server_config
        if tls and bool(tls.client_ca_file) != (tls.client_auth_type in _CLIENT_CHECKS):
            raise InputError("tls_server_config: client_ca_file and a client_auth_type that verifies go together.")
        self.tls = self._renewing_context(tls) if tls else None

    def _renewing_context(self, tls: _Tls) -> ssl.SSLContext:
        def stamp() -> list[float]:
            paths = [self._folder / name for name in (tls.cert_file, tls.key_file, tls.client_ca_file) if name]
            return [path.stat().st_mtime if path.exists() else 0 for path in paths]

        loaded, latest = stamp(), self._context(tls)

        def renew(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
            nonlocal loaded, latest
            if loaded != stamp():
                loaded = stamp()
                try:
                    latest = self._context(tls)
                except InputError as error:
                    _log.warning("%s", error)
            connection.context = latest

        latest.sni_callback = renew
        return latest

    def _context(self, tls: _Tls) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = _VERSIONS.get(tls.min_version, ssl.TLSVersion.TLSv1_2)
        context.verify_mode = _CLIENT_CHECKS.get(tls.client_auth_type, ssl.CERT_NONE)
        try:
            context.load_cert_chain(self._folder / tls.cert_file, self._folder / tls.key_file)
            if tls.client_ca_file:
                context.load_verify_locations(self._folder / tls.client_ca_file)
        except OSError as error:
            raise InputError(f"tls_server_config: {error.strerror}. Check that its files exist and are PEM.") from None
        return context

    @web.middleware
    async def guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        # The kubelet's probes have no password, and /health tells nothing.
        needed = self._settings.basic_auth_users and request.path != "/health"
        if needed and not await self._admits(request.headers.get("Authorization", "")):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="aliquot"'})
        response = await handler(request)
        if self._settings.http_server_config:
            response.headers.update(self._settings.http_server_config.headers)
        return response

    async def _admits(self, header: str) -> bool:
        import bcrypt

        scheme, _, encoded = header.partition(" ")
        try:
            pair = base64.b64decode(encoded, validate=True) if scheme.lower() == "basic" else b""
        except ValueError:
            return False
        if (digest := hashlib.sha256(pair).digest()) in self._accepted:
            return True
        user, colon, password = pair.partition(b":")
        users = self._settings.basic_auth_users
        hashed = users.get(user.decode(errors="replace"))
        if not colon:
            return False
        if self._unchecked.locked():
            raise web.HTTPTooManyRequests(headers={"Retry-After": "1"})
        async with self._unchecked, self._one_hash_at_a_time:
            # An unknown user takes as long as a known one. bcrypt reads no more than 72 bytes.
            against = (hashed or next(iter(users.values()))).encode()
            right = await asyncio.to_thread(bcrypt.checkpw, password[:72], against) and hashed is not None
        if right and len(self._accepted) < 1000:
            self._accepted.add(digest)
        return right
