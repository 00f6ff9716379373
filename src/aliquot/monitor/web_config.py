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
_MAX_REMEMBERED = 1000  # right passwords that need no second check
_BCRYPT_MAX_BYTES = 72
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
        documents = load_documents(data) or [{}]
        if len(documents) > 1:
            _log.warning("only the first document of the web configuration is read. Remove the --- after it.")
        self._settings = convert(documents[0], _Settings)
        self._folder = folder
        self._accepted: set[bytes] = set()  # digests of credentials that were right
        self._one_hash_at_a_time = asyncio.Lock()
        self._unchecked = asyncio.Semaphore(_MAX_UNCHECKED)
        for user, hashed in _users_as_written(data).items():
            if not _BCRYPT.fullmatch(hashed or ""):
                raise InputError(f"basic_auth_users.{user[:80]} is not a bcrypt hash. Make one with htpasswd -nB.")
        tls = self._settings.tls_server_config
        if tls and bool(tls.client_ca_file) != (tls.client_auth_type in _CLIENT_CHECKS):
            raise InputError("tls_server_config: client_ca_file and a client_auth_type that verifies go together.")
        self.tls = self._renewing_context(tls) if tls else None

    def _renewing_context(self, tls: _Tls) -> ssl.SSLContext:
        """Return a context that takes up renewed certificates at the next handshake."""
        loaded_times = self._modification_times(tls)
        latest = self._context(tls)

        def renew(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
            nonlocal loaded_times, latest
            times = self._modification_times(tls)
            if times != loaded_times:
                loaded_times = times
                try:
                    latest = self._context(tls)
                except InputError as error:
                    _log.warning("%s", error)
            connection.context = latest

        latest.sni_callback = renew
        return latest

    def _modification_times(self, tls: _Tls) -> list[float]:
        paths = [self._folder / name for name in (tls.cert_file, tls.key_file, tls.client_ca_file) if name]
        return [path.stat().st_mtime if path.exists() else 0 for path in paths]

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
        credentials = _basic_credentials(header)
        digest = hashlib.sha256(credentials).digest()
        if digest in self._accepted:
            return True
        user, colon, password = credentials.partition(b":")
        if not colon:
            return False
        is_right = await self._check_password(user.decode(errors="surrogateescape"), password)
        if is_right and len(self._accepted) < _MAX_REMEMBERED:
            self._accepted.add(digest)
        return is_right

    async def _check_password(self, user: str, password: bytes) -> bool:
        import bcrypt

        if self._unchecked.locked():
            raise web.HTTPTooManyRequests(headers={"Retry-After": "1"})
        hashes = self._settings.basic_auth_users
        # An unknown user's password is checked against some hash too, so that the answer takes as long.
        hashed = hashes.get(user) or next(iter(hashes.values()))
        async with self._unchecked, self._one_hash_at_a_time:
            matches = await asyncio.to_thread(bcrypt.checkpw, password[:_BCRYPT_MAX_BYTES], hashed.encode())
        return matches and user in hashes


def _users_as_written(data: bytes) -> dict[str, str | None]:
    """Include users who have no hash. If the only user were left out, no password would be asked for."""
    documents = load_documents(data, keep_nulls=True) or [{}]
    users = documents[0].get("basic_auth_users") or {}
    return convert(users, dict[str, str | None])


def _basic_credentials(header: str) -> bytes:
    """Return the `user:password` in an Authorization header, or nothing if it has none."""
    scheme, _, encoded = header.partition(" ")
    if scheme.lower() != "basic":
        return b""
    try:
        return base64.b64decode(encoded, validate=True)
    except ValueError:
        return b""
