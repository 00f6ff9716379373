"""Asks an HTTP server that a user has named, with the credentials that they gave."""

import base64
import http.client
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from aliquot.support.errors import AliquotError, InputError


class Credentials(NamedTuple):
    login: tuple[str, str] | None = None  # a user and a password
    authority: Path | None = None  # the certificates to trust
    headers: Mapping[str, str] = {}


class RefusedError(AliquotError):
    def __init__(self, url: str, status: int, body: bytes) -> None:
        super().__init__(f"{url}: HTTP {status}.")
        self.status, self.body = status, body


class Remote:
    def __init__(self, url: str, credentials: Credentials, *, flag: str, server: str, port: int) -> None:
        """`flag` and `server` are for messages, and `port` for an address with no scheme."""
        login, authority, headers = credentials
        try:
            parts = urlsplit(url if "://" in url else f"{'https' if authority else 'http'}://{url}")
            host = parts.netloc.rpartition("@")[2] + (f":{port}" if not parts.port and "://" not in url else "")
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError
        except ValueError:
            raise InputError(f"{flag}: that is no HTTP address. Write one such as http://node-1:{port}.") from None
        self.url = f"{parts.scheme}://{host}{parts.path.rstrip('/').removesuffix('/metrics')}"
        self._server, self._headers = server, dict(headers)
        if pair := login or (parts.username and (unquote(parts.username), unquote(parts.password or ""))):
            token = base64.b64encode(":".join(pair).encode(errors="surrogateescape")).decode()
            self._headers["Authorization"] = f"Basic {token}"
        if authority and parts.scheme != "https":
            raise InputError(f"--cacert is for TLS. Start {flag} with https://.")
        try:
            self._tls = ssl.create_default_context(cafile=authority) if parts.scheme == "https" else None
        except OSError as error:
            raise InputError(f"{authority}: {error.strerror}. Give the authority's certificate, in PEM.") from None

    def get(self, path: str, timeout_s: float, most_bytes: int) -> tuple[bytes, http.client.HTTPMessage]:
        request = urllib.request.Request(self.url + path)
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)  # A redirect may lead to another host.
        try:
            with urllib.request.urlopen(request, timeout=timeout_s, context=self._tls) as reply:
                return reply.read(most_bytes), reply.headers
        except urllib.error.HTTPError as error:
            with error:
                raise RefusedError(self.url, error.code, error.read(2**12)) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                text = (
                    f"{cause.verify_message.rstrip('.')}. Check the host's name, and give its authority with --cacert."
                )
            else:
                text = f"{getattr(cause, 'strerror', None) or cause}. Is {self._server} there, and on {request.type}?"
            raise AliquotError(f"{self.url}: {text}") from None
